"""The passes through actor and critic, and the one gradient kernel that serves the losses of PPO and A2C."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from gambol.algorithms.actor_critic import samples as columns
from gambol.algorithms.actor_critic.samples import ADVANTAGE_EPSILON, Samples
from gambol.explore.discrete import MASKED_LOGIT
from gambol.learn.compiled import dense, heads
from gambol.learn.compiled.heads import ENTROPY, LOG_PROB
from gambol.learn.compiled.model import Model
from gambol.nets.compiled.activations import ONE, ZERO
from gambol.nets.compiled.aligned import empty, plain_int
from gambol.nets.compiled.elementary import exp
from gambol.nets.jit import concurrent_entry_point, entry_point, helper

# A batch passes through the networks in blocks, whose activations stay in the cache. This is a multiple of every tile.
_BLOCK_ROWS = 480


class Loss(NamedTuple):
    """Σ sample_weight · (policy loss − ent_coef · H) + vf_coef · Σ error_weight · (V − target)².

    The policy loss is −min(r·A, clip(r)·A) with the likelihood ratio r, or else −log π · A. V is first clipped to
    within `clip_range_vf` of its value before the update.
    """

    vf_coef: float
    ent_coef: float
    sample_weight: float
    error_weight: float
    uses_ratio: bool = False
    clip_range: float = math.inf
    clip_range_vf: float = math.inf


class Likelihoods(NamedTuple):
    """A block's log-probabilities and entropies, stacked along the first axis, with their derivatives."""

    totals: np.ndarray  # (2, batch)
    by_output: np.ndarray  # (2, the actor's outputs, batch)
    by_std: np.ndarray  # (2, dims, batch)
    free_factor: np.ndarray  # of σ, as `heads.std_parts` gives them
    state_factor: np.ndarray


@helper
def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, which as a loop compiles much sooner."""
    taken = empty(len(rows), table.shape[1])
    for index in range(len(rows)):
        row = rows[index]
        for column in range(table.shape[1]):
            taken[index, column] = table[row, column]
    return taken


@helper
def transposed(matrix: np.ndarray, first_column: int) -> np.ndarray:
    """A contiguous copy of `matrix[:, first_column:].T`."""
    copy = empty(matrix.shape[1] - first_column, len(matrix))
    for column in range(len(copy)):
        for row in range(len(matrix)):
            copy[column, row] = matrix[row, first_column + column]
    return copy


@helper
def likelihoods_of(
    weights: np.ndarray, model: Model, actor: list[np.ndarray], actions: np.ndarray, masks: np.ndarray, rows: np.ndarray
) -> Likelihoods:
    """The likelihoods of these rows of the actions, from the `actor`'s activations for them."""
    count = len(rows)
    all_columns = plain_int(0)
    outputs = transposed(actor[-1], all_columns)
    for choice in range(masks.shape[1]):
        for index in range(count):
            if not masks[rows[index], choice]:  # Its probability is then 0, and so is its logit's gradient.
                outputs[model.dims + choice, index] = MASKED_LOGIT
    taken = transposed(take_rows(actions, rows), all_columns)
    prior_means = transposed(actor[0], actor[0].shape[1] - (model.dims if model.has_prior else 0))
    free_factor, state_factor = heads.std_parts(weights, model, actor[-2])
    totals = np.zeros((2, count), float32)
    by_output = np.zeros((2, len(outputs), count), float32)
    by_std = np.zeros((2, model.dims, count), float32)
    heads.gaussian_terms(model, outputs, prior_means, free_factor, state_factor, taken, totals, by_output, by_std)
    heads.categorical_terms(model, outputs, taken, totals, by_output)
    return Likelihoods(totals, by_output, by_std, free_factor, state_factor)


@helper
def policy_loss(
    totals: np.ndarray, samples: Samples, rows: np.ndarray, loss: Loss, mean: float, std: float, log: np.ndarray
) -> np.ndarray:
    """Add the policy's terms to `log`, and return the loss's slope by each log-probability."""
    count = len(rows)
    advantages = np.empty(count, float32)
    log_ratios = np.empty(count, float32)
    ratios = np.empty(count, float32)
    gains = np.empty(count, float32)
    slopes = np.empty(count, float32)
    scale = 1 / std
    for index in range(count):  # In a loop of their own, the reads from scattered rows overlap.
        advantages[index] = (samples.advantages[rows[index]] - mean) * scale
        log_ratios[index] = totals[LOG_PROB, index] - samples.log_probs[rows[index]]
    weight = float32(loss.sample_weight)
    low = float32(1 - loss.clip_range)
    high = float32(1 + loss.clip_range)
    for index in range(count):
        advantage = advantages[index]
        if loss.uses_ratio:
            ratios[index] = exp(log_ratios[index])
            gain = ratios[index] * advantage
            clipped_gain = min(max(ratios[index], low), high) * advantage
            gains[index] = min(gain, clipped_gain)
            slopes[index] = -weight * gain if gain <= clipped_gain else ZERO
        else:
            gains[index] = totals[LOG_PROB, index] * advantage
            slopes[index] = -weight * advantage

    total_gain = 0.0
    entropy = 0.0
    kl = 0.0
    clips = 0
    for index in range(count):
        total_gain += gains[index]
        entropy += totals[ENTROPY, index]
        if loss.uses_ratio:
            kl += ratios[index] - ONE - log_ratios[index]
            clips += (ratios[index] < low) | (ratios[index] > high)
    log[columns.LOSS] -= loss.sample_weight * (total_gain + loss.ent_coef * entropy)
    log[columns.POLICY_LOSS] -= loss.sample_weight * total_gain
    log[columns.ENTROPY] += loss.sample_weight * entropy
    log[columns.APPROX_KL] += loss.sample_weight * kl
    log[columns.CLIP_FRACTION] += loss.sample_weight * clips
    return slopes


@helper
def chain(derivatives: np.ndarray, d_log_probs: np.ndarray, d_entropy: float32) -> np.ndarray:
    """The loss's slopes (columns, batch), from the likelihoods' `derivatives` and its slopes by the likelihoods."""
    slopes = empty(derivatives.shape[1], derivatives.shape[2])
    for column in range(len(slopes)):
        for row in range(slopes.shape[1]):
            through_entropy = d_entropy * derivatives[ENTROPY, column, row]
            slopes[column, row] = d_log_probs[row] * derivatives[LOG_PROB, column, row] + through_entropy
    return slopes


@helper
def value_loss(values: np.ndarray, samples: Samples, rows: np.ndarray, loss: Loss, log: np.ndarray) -> np.ndarray:
    """Add the critic's terms to `log`, and return the loss's slopes by the values."""
    d_values = empty(len(values), values.shape[1])
    total = 0.0
    for signal in range(values.shape[1]):
        for index in range(len(rows)):
            value = np.float64(values[index, signal])
            slope = 2 * loss.error_weight * loss.vf_coef
            if loss.clip_range_vf != math.inf:
                before = samples.values[rows[index], signal]
                if abs(value - before) > loss.clip_range_vf:
                    value = before + math.copysign(loss.clip_range_vf, value - before)
                    slope = 0.0
            error = value - samples.targets[rows[index], signal]
            total += loss.error_weight * error * error
            d_values[index, signal] = slope * error
    log[columns.LOSS] += loss.vf_coef * total
    log[columns.VALUE_LOSS] += total
    return d_values


@entry_point
def advantage_moments(advantages: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation that standardise these rows. A single row stays as it is."""
    count = len(rows)
    if count == 1:
        return 0.0, 1.0
    mean = 0.0
    for index in range(count):
        mean += advantages[rows[index]]
    mean /= count
    squares = 0.0
    for index in range(count):
        deviation = advantages[rows[index]] - mean
        squares += deviation * deviation
    return mean, math.sqrt(squares / (count - 1)) + ADVANTAGE_EPSILON


@concurrent_entry_point
def add_gradient(
    weights: np.ndarray,
    model: Model,
    samples: Samples,
    rows: np.ndarray,
    input_rows: np.ndarray,
    loss: Loss,
    advantage_mean: float,
    advantage_std: float,
    d_inputs: np.ndarray,
    gradient: np.ndarray,
    log: np.ndarray,
) -> None:
    """Add the loss on these rows of the samples to `log`, and its gradient to `gradient`.

    `input_rows` are the same samples' rows in `samples.inputs`, which may be what a trunk made of just these. The
    gradient of the first inputs is added to `d_inputs` (rows, columns), for as many columns as that has.
    """
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        d_block = d_inputs[start : start + _BLOCK_ROWS]
        inputs = take_rows(samples.inputs, input_rows[start : start + _BLOCK_ROWS])

        actor = dense.forward(weights, model.actor, model.activation, inputs)
        likelihoods = likelihoods_of(weights, model, actor, samples.actions, samples.masks, block)
        d_log_probs = policy_loss(likelihoods.totals, samples, block, loss, advantage_mean, advantage_std, log)
        d_entropy = float32(-loss.ent_coef * loss.sample_weight)
        d_outputs = transposed(chain(likelihoods.by_output, d_log_probs, d_entropy), plain_int(0))
        d_std = chain(likelihoods.by_std, d_log_probs, d_entropy)
        d_raw = heads.std_backward(model, likelihoods.free_factor, likelihoods.state_factor, d_std, gradient)
        dense.backward(
            weights, model.actor, model.activation, actor, d_outputs, model.std_layer, d_raw, d_block, gradient
        )

        critic = dense.forward(weights, model.critic, model.activation, inputs)
        d_values = value_loss(critic[-1], samples, block, loss, log)
        no_head = empty(len(block), plain_int(0))
        dense.backward(
            weights, model.critic, model.activation, critic, d_values, model.std_layer, no_head, d_block, gradient
        )


@concurrent_entry_point
def evaluate(
    weights: np.ndarray,
    model: Model,
    inputs: np.ndarray,
    actions: np.ndarray,
    masks: np.ndarray,
    values: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Write the `values` of all inputs, and the `log_probs` of the first ones, for as many as there are actions."""
    rows = np.arange(len(inputs))
    for start in range(0, len(inputs), _BLOCK_ROWS):
        outputs = dense.forward(weights, model.critic, model.activation, inputs[start : start + _BLOCK_ROWS])[-1]
        for signal in range(outputs.shape[1]):
            for index in range(len(outputs)):
                values[start + index, signal] = outputs[index, signal]
        end = min(start + _BLOCK_ROWS, len(actions))
        if start < end:
            actor = dense.forward(weights, model.actor, model.activation, inputs[start:end])
            totals = likelihoods_of(weights, model, actor, actions, masks, rows[start:end]).totals
            for index in range(end - start):
                log_probs[start + index] = totals[LOG_PROB, index]
