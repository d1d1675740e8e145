"""The passes through actor and critic that the kernels of PPO and A2C are made of."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from gambol.algorithms.actor_critic.samples import Samples
from gambol.explore.discrete import MASKED_LOGIT
from gambol.learn.compiled import dense, heads
from gambol.learn.compiled.heads import ENTROPY, LOG_PROB
from gambol.learn.compiled.model import Model
from gambol.nets.jit import helper


class Likelihoods(NamedTuple):
    """A minibatch's log-probabilities and entropies, stacked along the first axis, with their derivatives."""

    totals: np.ndarray  # (2, batch)
    by_output: np.ndarray  # (2, batch, the actor's outputs)
    by_std: np.ndarray  # (2, batch, dims)
    free_factor: np.ndarray  # of σ, as `heads.std_parts` gives them
    state_factor: np.ndarray


@helper
def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, which as a loop compiles much sooner."""
    taken = np.empty((len(rows), table.shape[1]), table.dtype)
    for row in range(len(rows)):
        for column in range(table.shape[1]):
            taken[row, column] = table[rows[row], column]
    return taken


@helper
def take_minibatch(samples: Samples, rows: np.ndarray) -> Samples:
    count = len(samples.inputs)
    return Samples(
        take_rows(samples.inputs, rows),
        take_rows(samples.actions, rows),
        take_rows(samples.log_probs.reshape(count, 1), rows).reshape(-1),
        take_rows(samples.advantages.reshape(count, 1), rows).reshape(-1),
        take_rows(samples.values, rows),
        take_rows(samples.targets, rows),
        take_rows(samples.masks, rows),
    )


@helper
def actor_forward(weights: np.ndarray, model: Model, batch: Samples) -> tuple[list[np.ndarray], Likelihoods]:
    """The actor's activations, and the likelihoods of the batch's actions."""
    count = len(batch.inputs)
    activations = dense.forward(weights, model.actor, model.activation, batch.inputs)
    outputs = activations[-1]
    for row in range(count):
        for choice in range(batch.masks.shape[1]):
            if not batch.masks[row, choice]:  # Its probability is then 0, and so is its logit's gradient.
                outputs[row, model.dims + choice] = MASKED_LOGIT
    free_factor, state_factor = heads.std_parts(weights, model, activations[-2])
    totals = np.zeros((2, count))
    by_output = np.zeros((2, count, outputs.shape[1]))
    by_std = np.zeros((2, count, model.dims))
    heads.gaussian_terms(
        model, batch.inputs, outputs, free_factor, state_factor, batch.actions, totals, by_output, by_std
    )
    heads.categorical_terms(model, outputs, batch.actions, totals, by_output)
    return activations, Likelihoods(totals, by_output, by_std, free_factor, state_factor)


@helper
def actor_backward(
    weights: np.ndarray,
    model: Model,
    activations: list[np.ndarray],
    likelihoods: Likelihoods,
    d_log_probs: np.ndarray,
    d_entropy: float,
    gradient: np.ndarray,
) -> None:
    """Write the gradient of the actor and the std head, from the loss's slopes by each log-probability and entropy."""
    _, by_output, by_std, free_factor, state_factor = likelihoods
    d_outputs = np.empty(activations[-1].shape, float32)
    d_std = np.empty((len(d_outputs), model.dims))
    for row in range(len(d_outputs)):
        slope = d_log_probs[row]
        for column in range(by_output.shape[2]):
            through_entropy = d_entropy * by_output[ENTROPY, row, column]
            d_outputs[row, column] = slope * by_output[LOG_PROB, row, column] + through_entropy
        for dim in range(model.dims):
            d_std[row, dim] = slope * by_std[LOG_PROB, row, dim] + d_entropy * by_std[ENTROPY, row, dim]
    d_features = heads.std_backward(weights, model, activations[-2], free_factor, state_factor, d_std, gradient)
    dense.backward(weights, model.actor, model.activation, activations, d_outputs, d_features, gradient)


@helper
def weighted_entropy(likelihoods: Likelihoods, weight: float) -> float:
    """The sum of the batch's entropies, each times `weight`."""
    total = 0.0
    for row in range(likelihoods.totals.shape[1]):
        total += weight * likelihoods.totals[ENTROPY, row]
    return total


@helper
def critic_pass(
    weights: np.ndarray,
    model: Model,
    batch: Samples,
    error_weight: float,
    vf_coef: float,
    clip_range: float,
    gradient: np.ndarray,
) -> float:
    """Return error_weight · Σ (V − target)², and write the critic's gradient of `vf_coef` times that.

    V is first clipped to within `clip_range` of its value before the update.
    """
    activations = dense.forward(weights, model.critic, model.activation, batch.inputs)
    values = activations[-1]
    d_values = np.empty(values.shape, float32)
    loss = 0.0
    for row in range(values.shape[0]):
        for signal in range(values.shape[1]):
            value = np.float64(values[row, signal])
            slope = 2 * error_weight * vf_coef
            change = value - batch.values[row, signal]
            if abs(change) > clip_range:
                value = batch.values[row, signal] + math.copysign(clip_range, change)
                slope = 0.0
            error = value - batch.targets[row, signal]
            loss += error_weight * error * error
            d_values[row, signal] = slope * error
    no_second_head = np.empty((0, 0), float32)
    dense.backward(weights, model.critic, model.activation, activations, d_values, no_second_head, gradient)
    return loss
