"""The action distribution: σ, the product with the prior, likelihoods, and their derivatives."""

import math

import numpy as np

from gambol.learn.compiled.dense import input_gradient, linear, linear_backward
from gambol.learn.compiled.model import ABS, EXP, SOFTPLUS, Model
from gambol.nets.jit import helper

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


@helper
def positive(raw: float, kind: int, beta: float) -> tuple[float, float]:
    """A positivity map's value and slope."""
    if kind == SOFTPLUS:
        if beta * raw > 20:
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
    free, mapped = np.empty((model.dims, 2)), np.empty((len(features), model.dims, 2))
    for dim in range(model.dims):
        value, slope = 1.0, 0.0
        if model.std_count:
            number = np.float64(weights[model.std_offset + min(dim, model.std_count - 1)])
            value, slope = positive(number, model.std_map, model.softplus_beta)
        free[dim, 0], free[dim, 1] = value, slope
    for row in range(len(features)):
        value, slope = 1.0, 0.0
        for dim in range(model.dims):
            if dim < raw.shape[1]:
                value, slope = positive(np.float64(raw[row, dim]), model.std_map, model.softplus_beta)
            mapped[row, dim, 0], mapped[row, dim, 1] = value, slope
    return free, mapped


@helper
def std_backward(
    weights: np.ndarray,
    model: Model,
    features: np.ndarray,
    free: np.ndarray,
    mapped: np.ndarray,
    d_std: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Write the gradient of the std head. Returns that of the features, which is empty if σ ignores them."""
    count = model.std_layer[3]
    d_raw = np.zeros((len(features), count), np.float32)
    for index in range(model.std_count):
        gradient[model.std_offset + index] = 0
    for dim in range(model.dims):
        d_free = 0.0
        for row in range(len(features)):
            d_free += d_std[row, dim] * mapped[row, dim, 0]
            if count:
                d_raw[row, min(dim, count - 1)] += d_std[row, dim] * free[dim, 0] * mapped[row, dim, 1]
        if model.std_count:
            gradient[model.std_offset + min(dim, model.std_count - 1)] += d_free * free[dim, 1]
    if count == 0:
        return d_raw
    linear_backward(model.std_layer, features, d_raw, gradient)
    return input_gradient(weights, model.std_layer, d_raw)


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
    free: np.ndarray,
    mapped: np.ndarray,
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
    log_scale, logged = 0.0, 1.0
    for dim in range(model.dims):
        for row in range(len(outputs)):
            mu, std = np.float64(outputs[row, dim]), model.min_std + free[dim, 0] * mapped[row, dim, 0]
            if model.has_prior and model.learns_rho:
                mean, scale, weight = fuse(mu, std, np.float64(inputs[row, first_prior + dim]), model.prior_variance)
            else:
                mean, scale, weight = mu, std, 0.0
            scale *= factor
            if scale != logged:  # most heads give every row the same
                log_scale, logged = math.log(scale), scale
            z = (actions[row, dim] - mean) / scale
            totals[0, row] -= 0.5 * z * z + log_scale + _HALF_LOG_TAU
            totals[1, row] += 0.5 + log_scale + _HALF_LOG_TAU
            d_mean, d_log_scale = z / scale, (1 - weight) / std
            d_outputs[0, row, dim] = d_mean * (1 - weight)
            d_std[0, row, dim] = (z * z - 1 + 2 * d_mean * (mean - mu)) * d_log_scale
            d_std[1, row, dim] = d_log_scale


@helper
def categorical_terms(
    model: Model, outputs: np.ndarray, actions: np.ndarray, totals: np.ndarray, d_outputs: np.ndarray
) -> None:
    """As `gaussian_terms`, for each branch: ∂log p/∂logit = [chosen] − p, and ∂H/∂logit = −p·(log p + H)."""
    start = model.dims
    for branch in range(len(model.branches)):
        stop = start + model.branches[branch]
        for row in range(len(outputs)):
            top, total, entropy = -np.inf, 0.0, 0.0
            for column in range(start, stop):
                top = max(top, np.float64(outputs[row, column]))
            for column in range(start, stop):
                d_outputs[0, row, column] = math.exp(outputs[row, column] - top)
                total += d_outputs[0, row, column]
            log_total = top + math.log(total)
            for column in range(start, stop):
                d_outputs[0, row, column] /= -total
                entropy += d_outputs[0, row, column] * (outputs[row, column] - log_total)
            for column in range(start, stop):
                d_outputs[1, row, column] = d_outputs[0, row, column] * (outputs[row, column] - log_total + entropy)
            chosen = start + int(actions[row, model.dims + branch])
            d_outputs[0, row, chosen] += 1
            totals[0, row] += outputs[row, chosen] - log_total
            totals[1, row] += entropy
        start = stop
