"""A whole update: minibatches, gradients, clipping and Adam."""

import math

import numpy as np
from numpy import float32

from gambol.learn.compiled import dense, heads, losses
from gambol.learn.compiled.model import Model
from gambol.learn.losses import Objective, Samples
from gambol.nets.adam import BETA1, BETA2, EPSILON
from gambol.nets.jit import entry_point, helper


@helper
def write_gradient(
    weights: np.ndarray, model: Model, batch: Samples, objective: Objective, gradient: np.ndarray, terms: np.ndarray
) -> None:
    """Fill `gradient`, and `terms` in the order of `Terms`."""
    count = len(batch.inputs)
    trail = dense.forward(weights, model.actor, model.activation, batch.inputs)
    features, outputs = trail[-2], trail[-1]
    free, mapped = heads.std_parts(weights, model, features)

    # Along the first axis: the log-probability, then the entropy.
    totals, by_std = np.zeros((2, count)), np.zeros((2, count, model.dims))
    by_output = np.zeros((2, count, outputs.shape[1]))
    heads.gaussian_terms(model, batch.inputs, outputs, free, mapped, batch.actions, totals, by_output, by_std)
    heads.categorical_terms(model, outputs, batch.actions, totals, by_output)

    d_log_probs = np.empty(count)
    if objective.is_ppo:
        policy_loss, kl, clip_fraction = losses.ppo_policy_loss(totals[0], batch, objective, d_log_probs)
    else:
        policy_loss, kl, clip_fraction = losses.a2c_policy_loss(totals[0], batch, d_log_probs)
    share = 1 / count if objective.is_ppo else 1.0
    entropy, d_entropy = 0.0, -objective.ent_coef * share
    d_outputs, d_std = np.empty(outputs.shape, float32), np.empty((count, model.dims))
    for row in range(count):
        entropy += share * totals[1, row]
        for column in range(outputs.shape[1]):
            d_outputs[row, column] = (
                d_log_probs[row] * by_output[0, row, column] + d_entropy * by_output[1, row, column]
            )
        for dim in range(model.dims):
            d_std[row, dim] = d_log_probs[row] * by_std[0, row, dim] + d_entropy * by_std[1, row, dim]
    d_features = heads.std_backward(weights, model, features, free, mapped, d_std, gradient)
    dense.backward(weights, model.actor, model.activation, trail, d_outputs, d_features, gradient)

    trail = dense.forward(weights, model.critic, model.activation, batch.inputs)
    d_values = np.empty(trail[-1].shape, float32)
    value_loss = losses.value_loss(trail[-1], batch, objective, d_values)
    dense.backward(weights, model.critic, model.activation, trail, d_values, np.empty((0, 0), float32), gradient)

    terms[0] = policy_loss + objective.vf_coef * value_loss - objective.ent_coef * entropy
    terms[1], terms[2], terms[3], terms[4], terms[5] = policy_loss, value_loss, entropy, kl, clip_fraction


@helper
def adam_step(
    weights: np.ndarray, mean: np.ndarray, square: np.ndarray, gradient: np.ndarray, clip: float, rate: float, step: int
) -> None:
    step_size = float32(rate / (1 - BETA1 ** float(step)))
    correction, scale = float32(1 / math.sqrt(1 - BETA2 ** float(step))), float32(clip)
    for i in range(len(weights)):
        slope = gradient[i] * scale
        mean[i] += float32(1 - BETA1) * (slope - mean[i])
        square[i] = float32(BETA2) * square[i] + float32(1 - BETA2) * slope * slope
        weights[i] -= step_size * mean[i] / (np.sqrt(square[i]) * correction + float32(EPSILON))


@helper
def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty((len(rows), table.shape[1]), float32)
    for row in range(len(rows)):
        for column in range(table.shape[1]):
            taken[row, column] = table[rows[row], column]
    return taken


@helper
def take_numbers(numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return take_rows(numbers.reshape(len(numbers), 1), rows).reshape(-1)


@entry_point
def update(
    weights: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    gradient: np.ndarray,
    steps: int,
    model: Model,
    samples: Samples,
    orders: np.ndarray,
    objective: Objective,
) -> tuple[np.ndarray, int]:
    """As `Backend.update`, with Adam's new count of `steps`. `gradient` is left holding the last one, unclipped."""
    size, done = objective.batch_size, 0
    log = np.empty((len(orders) * ((orders.shape[1] + size - 1) // size), 7))
    for epoch in range(len(orders)):
        for start in range(0, orders.shape[1], size):
            rows = orders[epoch, start : start + size]
            batch = Samples(
                take_rows(samples.inputs, rows),
                take_rows(samples.actions, rows),
                take_numbers(samples.log_probs, rows),
                take_numbers(samples.advantages, rows),
                take_rows(samples.values, rows),
                take_rows(samples.targets, rows),
            )
            write_gradient(weights, model, batch, objective, gradient, log[done])
            norm = log[done, 6] = math.sqrt(np.float64(np.dot(gradient, gradient)))
            done += 1
            if log[done - 1, 4] > objective.stop_kl:
                return log[:done], steps
            steps += 1
            clip = min(1.0, objective.max_grad_norm / (norm + 1e-6))
            adam_step(weights, mean, square, gradient, clip, objective.learning_rate, steps)
    return log[:done], steps
