"""The passes through actor and critic, and the one gradient kernel that serves the losses of PPO and A2C."""

import math
from typing import NamedTuple

import numpy as np

from gambol.algorithms.actor_critic import samples as columns
from gambol.algorithms.actor_critic.samples import ADVANTAGE_EPSILON, Samples
from gambol.explore.discrete import MASKED_LOGIT
from gambol.learn.compiled import dense, heads
from gambol.learn.compiled.heads import ENTROPY, LOG_PROB
from gambol.learn.compiled.model import Model
from gambol.nets.jit import concurrent_entry_point, entry_point, helper

# A batch passes through the networks in blocks, whose activations stay in the cache. This is a multiple of every tile.
_BLOCK_ROWS = 120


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
    by_output: np.ndarray  # (2, batch, the actor's outputs)
    by_std: np.ndarray  # (2, batch, dims)
    free_factor: np.ndarray  # of σ, as `heads.std_parts` gives them
    state_factor: np.ndarray


@helper
def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, which as a loop compiles much sooner."""
    taken = dense.empty(len(rows), table.shape[1])
    for index in range(len(rows)):
        row = rows[index]
        for column in range(table.shape[1]):
            taken[index, column] = table[row, column]
    return taken


@helper
def mask_logits(outputs: np.ndarray, dims: int, masks: np.ndarray, rows: np.ndarray) -> None:
    """An illegal choice then has the probability 0, and so does its logit's gradient."""
    for choice in range(masks.shape[1]):
        for index in range(len(rows)):
            if not masks[rows[index], choice]:
                outputs[index, dims + choice] = MASKED_LOGIT


@helper
def likelihoods_of(
    weights: np.ndarray, model: Model, activations: list[np.ndarray], actions: np.ndarray
) -> Likelihoods:
    """The likelihoods of the actions, from the actor's activations."""
    count = len(actions)
    outputs = activations[-1]
    free_factor, state_factor = heads.std_parts(weights, model, activations[-2])
    totals = np.zeros((2, count))
    by_output = np.zeros((2, count, outputs.shape[1]))
    by_std = np.zeros((2, count, model.dims))
    heads.gaussian_terms(model, activations[0], outputs, free_factor, state_factor, actions, totals, by_output, by_std)
    heads.categorical_terms(model, outputs, actions, totals, by_output)
    return Likelihoods(totals, by_output, by_std, free_factor, state_factor)


@helper
def policy_loss(
    likelihoods: Likelihoods, samples: Samples, rows: np.ndarray, loss: Loss, mean: float, std: float, log: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the policy's terms to `log`, and return the loss's slopes by the actor's outputs and by σ."""
    totals, by_output, by_std, _, _ = likelihoods
    count = len(rows)
    advantages = np.empty(count)
    old_log_probs = np.empty(count)
    for index in range(count):  # In a loop of their own, the reads from scattered rows overlap.
        advantages[index] = (samples.advantages[rows[index]] - mean) / std
        old_log_probs[index] = samples.log_probs[rows[index]]
    d_outputs = dense.empty(count, by_output.shape[2])
    d_std = np.empty((count, by_std.shape[2]))
    weight = loss.sample_weight
    d_entropy = -loss.ent_coef * weight
    for index in range(count):
        advantage = advantages[index]
        gain = totals[LOG_PROB, index] * advantage
        slope = -weight * advantage
        if loss.uses_ratio:
            log_ratio = totals[LOG_PROB, index] - old_log_probs[index]
            ratio = math.exp(log_ratio)
            clipped = min(max(ratio, 1 - loss.clip_range), 1 + loss.clip_range)
            gain = min(ratio * advantage, clipped * advantage)
            slope = slope * ratio if ratio * advantage <= clipped * advantage else 0.0
            log[columns.APPROX_KL] += weight * (ratio - 1 - log_ratio)
            log[columns.CLIP_FRACTION] += weight * (ratio != clipped)
        log[columns.LOSS] += d_entropy * totals[ENTROPY, index] - weight * gain
        log[columns.POLICY_LOSS] -= weight * gain
        log[columns.ENTROPY] += weight * totals[ENTROPY, index]
        for column in range(by_output.shape[2]):
            through_entropy = d_entropy * by_output[ENTROPY, index, column]
            d_outputs[index, column] = slope * by_output[LOG_PROB, index, column] + through_entropy
        for dim in range(by_std.shape[2]):
            d_std[index, dim] = slope * by_std[LOG_PROB, index, dim] + d_entropy * by_std[ENTROPY, index, dim]
    return d_outputs, d_std


@helper
def value_loss(values: np.ndarray, samples: Samples, rows: np.ndarray, loss: Loss, log: np.ndarray) -> np.ndarray:
    """Add the critic's terms to `log`, and return the loss's slopes by the values."""
    d_values = dense.empty(len(values), values.shape[1])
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
        mask_logits(actor[-1], model.dims, samples.masks, block)
        likelihoods = likelihoods_of(weights, model, actor, take_rows(samples.actions, block))
        d_outputs, d_std = policy_loss(likelihoods, samples, block, loss, advantage_mean, advantage_std, log)
        d_raw = heads.std_backward(model, likelihoods.free_factor, likelihoods.state_factor, d_std, gradient)
        dense.backward(
            weights, model.actor, model.activation, actor, d_outputs, model.std_layer, d_raw, d_block, gradient
        )

        critic = dense.forward(weights, model.critic, model.activation, inputs)
        d_values = value_loss(critic[-1], samples, block, loss, log)
        no_head = dense.empty(len(block), np.intp(0))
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
            mask_logits(actor[-1], model.dims, masks, rows[start:end])
            totals = likelihoods_of(weights, model, actor, actions[start:end]).totals
            for index in range(end - start):
                log_probs[start + index] = totals[LOG_PROB, index]
