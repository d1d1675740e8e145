"""The action distribution: σ, the product with the prior, likelihoods, and their derivatives."""

import math

import numpy as np

from gambol.learn.compiled.dense import linear
from gambol.learn.compiled.model import ABS, EXP, OUTPUTS, SOFTPLUS, Model
from gambol.nets.jit import helper

VALUE = 0  # the two entries of a factor of σ
SLOPE = 1
LOG_PROB = 0  # the two rows of the totals, and of their derivatives
ENTROPY = 1
_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_SOFTPLUS_LINEAR_FROM = 20  # as in torch


@helper
def positive(raw: float, kind: int, beta: float) -> tuple[float, float]:
    """A positivity map's value and slope."""
    if kind == SOFTPLUS:
        if beta * raw > _SOFTPLUS_LINEAR_FROM:
            return raw, 1.0
        power = math.exp(beta * raw)
        return math.log1p(power) / beta, power / (1 + power)
    if kind == EXP:
        return math.exp(raw), math.exp(raw)
    if raw < 0 and kind == ABS:
        return -raw, -1.0
    return (raw, 1.0) if raw > 0 else (0.0, 0.0)


@helper
def std_parts(weights: np.ndarray, model: Model, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """σ's free factor (dims, 2) and the state's factor (batch, dims, 2), as value and slope. An absent one is 1."""
    raw = linear(weights, model.std_layer, features)
    free_factor = np.empty((model.dims, 2))
    state_factor = np.empty((len(features), model.dims, 2))
    for dim in range(model.dims):
        value = 1.0
        slope = 0.0
        if model.std_count:
            number = np.float64(weights[model.std_offset + min(dim, model.std_count - 1)])
            value, slope = positive(number, model.std_map, model.softplus_beta)
        free_factor[dim, VALUE] = value
        free_factor[dim, SLOPE] = slope
    for row in range(len(features)):
        value = 1.0
        slope = 0.0
        for dim in range(model.dims):
            if dim < raw.shape[1]:
                value, slope = positive(np.float64(raw[row, dim]), model.std_map, model.softplus_beta)
            state_factor[row, dim, VALUE] = value
            state_factor[row, dim, SLOPE] = slope
    return free_factor, state_factor


@helper
def std_backward(
    model: Model, free_factor: np.ndarray, state_factor: np.ndarray, d_std: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Add the gradient of σ's free numbers, and return that of the outputs of its layer."""
    count = model.std_layer[OUTPUTS]
    d_raw = np.zeros((len(d_std), count), np.float32)
    for dim in range(model.dims):
        d_free = 0.0
        for row in range(len(d_std)):
            d_free += d_std[row, dim] * state_factor[row, dim, VALUE]
            if count:
                d_state = d_std[row, dim] * free_factor[dim, VALUE]
                d_raw[row, min(dim, count - 1)] += d_state * state_factor[row, dim, SLOPE]
        if model.std_count:
            gradient[model.std_offset + min(dim, model.std_count - 1)] += d_free * free_factor[dim, SLOPE]
    return d_raw


@helper
def fuse(mean: float, std: float, prior_mean: float, prior_variance: float) -> tuple[float, float, float]:
    """ρ's mean and σ, and the prior's weight g."""
    weight = std * std / (std * std + prior_variance)
    return mean + weight * (prior_mean - mean), math.sqrt(weight * prior_variance), weight


@helper
def gaussian_terms(
    model: Model,
    inputs: np.ndarray,
    outputs: np.ndarray,
    free_factor: np.ndarray,
    state_factor: np.ndarray,
    actions: np.ndarray,
    totals: np.ndarray,
    d_outputs: np.ndarray,
    d_std: np.ndarray,
) -> None:
    """Add the log-probability and the entropy to `totals` (2, batch), and write their derivatives, stacked alike.

    With z = (a − mean)/s: log p = −z²/2 − log s − c. Through the prior, ∂mean/∂μ = 1 − g,
    ∂log s/∂σ = (1 − g)/σ, and ∂mean/∂σ = 2g(m − μ)(1 − g)/σ.
    """
    first_prior = inputs.shape[1] - model.dims
    factor = model.f_sigma if model.learns_rho else 1.0
    last_scale = 1.0
    log_scale = 0.0
    for dim in range(model.dims):
        for row in range(len(outputs)):
            mu = np.float64(outputs[row, dim])
            std = model.min_std + free_factor[dim, VALUE] * state_factor[row, dim, VALUE]
            if model.has_prior and model.learns_rho:
                mean, scale, weight = fuse(mu, std, np.float64(inputs[row, first_prior + dim]), model.prior_variance)
            else:
                mean = mu
                scale = std
                weight = 0.0
            scale *= factor
            if scale != last_scale:  # most heads give every row the same
                last_scale = scale
                log_scale = math.log(scale)
            z = (actions[row, dim] - mean) / scale
            totals[LOG_PROB, row] -= 0.5 * z * z + log_scale + _HALF_LOG_TAU
            totals[ENTROPY, row] += 0.5 + log_scale + _HALF_LOG_TAU
            d_mean = z / scale
            d_log_scale = (1 - weight) / std
            d_outputs[LOG_PROB, row, dim] = d_mean * (1 - weight)
            d_std[LOG_PROB, row, dim] = (z * z - 1 + 2 * d_mean * (mean - mu)) * d_log_scale
            d_std[ENTROPY, row, dim] = d_log_scale


@helper
def categorical_terms(
    model: Model, outputs: np.ndarray, actions: np.ndarray, totals: np.ndarray, d_outputs: np.ndarray
) -> None:
    """As `gaussian_terms`, for each branch: ∂log p/∂logit = [chosen] − p, and ∂H/∂logit = −p·(log p + H)."""
    start = model.dims
    for branch in range(len(model.branches)):
        stop = start + model.branches[branch]
        for row in range(len(outputs)):
            top = -np.inf
            total = 0.0
            entropy = 0.0
            for column in range(start, stop):
                top = max(top, np.float64(outputs[row, column]))
            for column in range(start, stop):
                d_outputs[LOG_PROB, row, column] = math.exp(outputs[row, column] - top)
                total += d_outputs[LOG_PROB, row, column]
            log_total = top + math.log(total)
            for column in range(start, stop):
                d_outputs[LOG_PROB, row, column] /= -total
                entropy += d_outputs[LOG_PROB, row, column] * (outputs[row, column] - log_total)
            for column in range(start, stop):
                log_prob = outputs[row, column] - log_total
                d_outputs[ENTROPY, row, column] = d_outputs[LOG_PROB, row, column] * (log_prob + entropy)
            chosen = start + int(actions[row, model.dims + branch])
            d_outputs[LOG_PROB, row, chosen] += 1
            totals[LOG_PROB, row] += outputs[row, chosen] - log_total
            totals[ENTROPY, row] += entropy
        start = stop
