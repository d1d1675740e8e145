"""The action distribution: σ, the product with the prior, likelihoods, and their derivatives.

The arrays here are float32 with the batch last, so that each inner loop runs along it, on SIMD lanes.
"""

import math

import numpy as np
from numpy import float32

from gambol.learn.compiled.dense import linear
from gambol.learn.compiled.model import ABS, EXP, OUTPUTS, SOFTPLUS, Model
from gambol.nets.compiled.activations import HALF, ONE, ZERO
from gambol.nets.compiled.aligned import empty, plain_int
from gambol.nets.compiled.elementary import exp, log
from gambol.nets.jit import helper

VALUE = 0  # the two entries of a factor of σ
SLOPE = 1
LOG_PROB = 0  # the two rows of the totals, and of their derivatives
ENTROPY = 1
_HALF_LOG_TAU = float32(0.5 * math.log(math.tau))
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
    """σ's free factor (2, dims) and the state's factor (2, dims, batch), as value and slope. An absent one is 1."""
    free_factor = empty(plain_int(2), model.dims)
    state_factor = np.zeros((2, model.dims, len(features)), float32)
    for dim in range(model.dims):
        value = 1.0
        slope = 0.0
        if model.std_count:
            number = np.float64(weights[model.std_offset + min(dim, model.std_count - 1)])
            value, slope = positive(number, model.std_map, model.softplus_beta)
        free_factor[VALUE, dim] = value
        free_factor[SLOPE, dim] = slope
        for row in range(len(features)):
            state_factor[VALUE, dim, row] = ONE
    if model.std_layer[OUTPUTS]:
        raw = linear(weights, model.std_layer, features)
        for row in range(len(features)):
            for dim in range(model.dims):
                if dim < raw.shape[1]:
                    value, slope = positive(np.float64(raw[row, dim]), model.std_map, model.softplus_beta)
                state_factor[VALUE, dim, row] = value
                state_factor[SLOPE, dim, row] = slope
    return free_factor, state_factor


@helper
def std_backward(
    model: Model, free_factor: np.ndarray, state_factor: np.ndarray, d_std: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Add the gradient of σ's free numbers, and return that of its layer's outputs, (batch, outputs)."""
    count = model.std_layer[OUTPUTS]
    d_raw = np.zeros((d_std.shape[1], count), float32)
    for dim in range(model.dims):
        d_free = 0.0
        for row in range(len(d_raw)):
            d_free += d_std[dim, row] * state_factor[VALUE, dim, row]
            if count:
                d_state = d_std[dim, row] * free_factor[VALUE, dim]
                d_raw[row, min(dim, count - 1)] += d_state * state_factor[SLOPE, dim, row]
        if model.std_count:
            gradient[model.std_offset + min(dim, model.std_count - 1)] += d_free * free_factor[SLOPE, dim]
    return d_raw


@helper
def fuse(mean: float32, std: float32, prior_mean: float32, prior_variance: float32) -> tuple[float32, float32, float32]:
    """ρ's mean and σ, and the share 1 − g that the policy keeps beside the prior's weight g."""
    share = prior_variance / (std * std + prior_variance)
    return prior_mean + share * (mean - prior_mean), std * np.sqrt(share), share


@helper
def gaussian_terms(
    model: Model,
    outputs: np.ndarray,
    prior_means: np.ndarray,
    free_factor: np.ndarray,
    state_factor: np.ndarray,
    actions: np.ndarray,
    totals: np.ndarray,
    by_output: np.ndarray,
    by_std: np.ndarray,
) -> None:
    """Add the log-probability and the entropy to `totals` (2, batch), and write their derivatives, stacked alike.

    With z = (a − mean)/s: log p = −z²/2 − log s − c. Through the prior, ∂mean/∂μ = 1 − g,
    ∂log s/∂σ = (1 − g)/σ, and ∂mean/∂σ = 2g(m − μ)(1 − g)/σ.
    """
    is_fused = model.has_prior and model.learns_rho
    factor = float32(model.f_sigma if model.learns_rho else 1.0)
    min_std = float32(model.min_std)
    for dim in range(model.dims):
        free = free_factor[VALUE, dim]
        for row in range(outputs.shape[1]):
            mu = outputs[dim, row]
            std = min_std + free * state_factor[VALUE, dim, row]
            mean = mu
            scale = std
            share = ONE
            if is_fused:
                mean, scale, share = fuse(mu, std, prior_means[dim, row], float32(model.prior_variance))
            scale *= factor
            log_scale = log(scale) + _HALF_LOG_TAU
            z = (actions[dim, row] - mean) / scale
            totals[LOG_PROB, row] -= HALF * z * z + log_scale
            totals[ENTROPY, row] += HALF + log_scale
            d_mean = z / scale
            d_log_scale = share / std
            by_output[LOG_PROB, dim, row] = d_mean * share
            by_std[LOG_PROB, dim, row] = (z * z - ONE + (d_mean + d_mean) * (mean - mu)) * d_log_scale
            by_std[ENTROPY, dim, row] = d_log_scale


@helper
def categorical_terms(
    model: Model, outputs: np.ndarray, actions: np.ndarray, totals: np.ndarray, by_output: np.ndarray
) -> None:
    """As `gaussian_terms`, for each branch: ∂log p/∂logit = [chosen] − p, and ∂H/∂logit = −p·(log p + H).

    The logits in `outputs` are overwritten.
    """
    count = outputs.shape[1]
    start = model.dims
    for branch in range(len(model.branches)):
        stop = start + model.branches[branch]
        top = np.full(count, -np.inf, float32)
        total = np.zeros(count, float32)
        entropy = np.zeros(count, float32)
        for column in range(start, stop):
            for row in range(count):
                top[row] = max(top[row], outputs[column, row])
        for column in range(start, stop):
            for row in range(count):
                total[row] += exp(outputs[column, row] - top[row])
        for column in range(start, stop):
            for row in range(count):
                log_prob = outputs[column, row] - top[row] - log(total[row])
                outputs[column, row] = log_prob
                entropy[row] -= exp(log_prob) * log_prob
        for column in range(start, stop):
            choice = float32(column - start)
            for row in range(count):
                log_prob = outputs[column, row]
                probability = exp(log_prob)
                is_chosen = actions[model.dims + branch, row] == choice
                by_output[LOG_PROB, column, row] = (ONE if is_chosen else ZERO) - probability
                by_output[ENTROPY, column, row] = -probability * (log_prob + entropy[row])
                totals[LOG_PROB, row] += log_prob if is_chosen else ZERO
                totals[ENTROPY, row] -= probability * log_prob
        start = stop
