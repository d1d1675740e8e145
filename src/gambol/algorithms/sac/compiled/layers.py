"""What lies between the matrix products of a network, forward and backward.

Activations are float32 (units, batch), so that every inner loop runs along the batch, on SIMD lanes. A name that
starts with `d_` is the loss's gradient with respect to the rest of the name.
"""

import numpy as np
from numpy import float32

from gambol.algorithms.sac.networks import NORM_EPSILON
from gambol.nets.compiled.sums import row_dot, row_sum
from gambol.nets.jit import entry_point, helper

_EPSILON = float32(NORM_EPSILON)
_ZERO = float32(0)
_ONE = float32(1)


@helper
def _relu(value: float32) -> float32:
    return _ZERO if value < _ZERO else value


@helper
def _inverse_std(variance: float32) -> float32:
    return _ONE / np.sqrt(variance + _EPSILON)


@entry_point
def add_bias(values: np.ndarray, bias: np.ndarray) -> None:
    """Add each unit's bias, in place."""
    for unit in range(len(values)):
        shift = bias[unit]
        for sample in range(values.shape[1]):
            values[unit, sample] += shift


@entry_point
def bias_gradient(d_values: np.ndarray, d_bias: np.ndarray) -> None:
    """Sum each unit's gradient over the batch."""
    for unit in range(len(d_values)):
        d_bias[unit] = row_sum(d_values, unit)


@entry_point
def frozen_norm(values: np.ndarray, gain: np.ndarray, bias: np.ndarray, statistics: np.ndarray) -> None:
    """Normalise by the running statistics and apply the ReLU, in place."""
    for unit in range(len(values)):
        scale = gain[unit] * _inverse_std(statistics[1, unit])
        shift = bias[unit] - statistics[0, unit] * scale
        for sample in range(values.shape[1]):
            values[unit, sample] = _relu(values[unit, sample] * scale + shift)


@entry_point
def frozen_norm_backward(d_values: np.ndarray, outputs: np.ndarray, gain: np.ndarray, statistics: np.ndarray) -> None:
    """Carry the gradient back through `frozen_norm`, in place."""
    for unit in range(len(d_values)):
        scale = gain[unit] * _inverse_std(statistics[1, unit])
        for sample in range(d_values.shape[1]):
            scaled = d_values[unit, sample] * scale
            d_values[unit, sample] = scaled if outputs[unit, sample] > _ZERO else _ZERO


@entry_point
def batch_renorm(
    values: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    statistics: np.ndarray,
    statistics_rate: float,
    batch_statistics: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Move the running statistics towards the batch's, normalise by them, and apply the ReLU.

    For the backward pass, `values` is left centred, and `batch_statistics` (2, units) holds its mean and variance.
    """
    units, batch = values.shape
    share = float32(1 / batch)
    rate = float32(statistics_rate)
    for unit in range(units):
        batch_statistics[0, unit] = row_sum(values, unit) * share
    for unit in range(units):
        mean = batch_statistics[0, unit]
        for sample in range(batch):
            values[unit, sample] -= mean
        batch_statistics[1, unit] = row_dot(values, values, unit) * share
    for moment in range(2):
        for unit in range(units):
            statistics[moment, unit] += rate * (batch_statistics[moment, unit] - statistics[moment, unit])
    for unit in range(units):
        scale = gain[unit] * _inverse_std(statistics[1, unit])
        shift = bias[unit] + (batch_statistics[0, unit] - statistics[0, unit]) * scale
        for sample in range(batch):
            outputs[unit, sample] = _relu(values[unit, sample] * scale + shift)


@entry_point
def batch_renorm_backward(
    d_values: np.ndarray,
    centered: np.ndarray,
    outputs: np.ndarray,
    gain: np.ndarray,
    statistics: np.ndarray,
    batch_statistics: np.ndarray,
    d_gain: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    """Carry the gradient back through `batch_renorm`, in place, and write those of the gain and the bias."""
    units, batch = d_values.shape
    share = float32(1 / batch)
    for unit in range(units):
        for sample in range(batch):
            d_value = d_values[unit, sample]
            d_values[unit, sample] = d_value if outputs[unit, sample] > _ZERO else _ZERO
        d_bias[unit] = row_sum(d_values, unit)
        d_gain[unit] = row_dot(d_values, centered, unit)
    for unit in range(units):
        inverse_std = _inverse_std(statistics[1, unit])
        scale = gain[unit] * inverse_std
        # The gradient loses its parts that would only shift or stretch the batch.
        shift = d_bias[unit] * share
        stretch = d_gain[unit] * share / (batch_statistics[1, unit] + _EPSILON)
        for sample in range(batch):
            d_values[unit, sample] = scale * (d_values[unit, sample] - shift - stretch * centered[unit, sample])
        d_gain[unit] = (d_gain[unit] + (batch_statistics[0, unit] - statistics[0, unit]) * d_bias[unit]) * inverse_std


@entry_point
def layer_norm(values: np.ndarray, bias: np.ndarray, inverse_stds: np.ndarray, outputs: np.ndarray) -> None:
    """Add the bias, normalise each sample over its units, and apply the ReLU.

    For the backward pass, `values` is left normalised, and `inverse_stds` (batch,) holds each sample's factor.
    """
    units, batch = values.shape
    share = float32(1 / units)
    sums = inverse_stds
    for sample in range(batch):
        sums[sample] = _ZERO
    for unit in range(units):
        shift = bias[unit]
        for sample in range(batch):
            sums[sample] += values[unit, sample] + shift
    for unit in range(units):
        shift = bias[unit]
        for sample in range(batch):
            values[unit, sample] += shift - sums[sample] * share
    for sample in range(batch):
        sums[sample] = _ZERO
    for unit in range(units):
        for sample in range(batch):
            sums[sample] += values[unit, sample] * values[unit, sample]
    for sample in range(batch):
        inverse_stds[sample] = _inverse_std(inverse_stds[sample] * share)
    for unit in range(units):
        for sample in range(batch):
            normalized = values[unit, sample] * inverse_stds[sample]
            values[unit, sample] = normalized
            outputs[unit, sample] = _relu(normalized)


@entry_point
def layer_norm_backward(
    d_values: np.ndarray, normalized: np.ndarray, inverse_stds: np.ndarray, scratch: np.ndarray, d_bias: np.ndarray
) -> None:
    """Carry the gradient back through `layer_norm`, in place, and write the bias's. `scratch` is (2, batch)."""
    units, batch = d_values.shape
    share = float32(1 / units)
    shifts = scratch[0]
    stretches = scratch[1]
    for sample in range(batch):
        shifts[sample] = _ZERO
        stretches[sample] = _ZERO
    for unit in range(units):
        for sample in range(batch):
            d_value = d_values[unit, sample]
            value = normalized[unit, sample]
            d_value = d_value if value > _ZERO else _ZERO
            d_values[unit, sample] = d_value
            shifts[sample] += d_value
            stretches[sample] += d_value * value
    for unit in range(units):
        for sample in range(batch):
            removed = (shifts[sample] + stretches[sample] * normalized[unit, sample]) * share
            d_values[unit, sample] = (d_values[unit, sample] - removed) * inverse_stds[sample]
        d_bias[unit] = row_sum(d_values, unit)
