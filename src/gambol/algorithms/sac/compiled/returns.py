"""Kernels on the critics' distributions over returns, which are float32 (bins, batch) for each critic."""

import numpy as np
from numpy import float32, int32

from gambol.nets.compiled.sums import row_dot
from gambol.nets.jit import entry_point, helper

_ZERO = float32(0)
_ONE = float32(1)
_LOG2_E = float32(np.log2(np.e))
# Smaller probabilities are rounded up, because their products would be subnormal floats, which some CPUs are slow on.
_LOWEST_EXPONENT = float32(-40)
_EXPONENT_BIAS = 127
_MANTISSA_BITS = 23
# Taylor's series of 2^x, highest power first. It is within 2e-7 for |x| ≤ 1/2.
_EXP2_SERIES = (np.log(2) ** np.arange(7) / np.cumprod([1, *range(1, 7)]))[::-1].astype(float32)


@helper
def _exp_of_negative(value: float32) -> float32:
    """e^value for value ≤ 0. Unlike libm's, it runs on SIMD lanes."""
    exponent = value * _LOG2_E
    exponent = _LOWEST_EXPONENT if exponent < _LOWEST_EXPONENT else exponent
    whole = np.rint(exponent)
    fraction = exponent - whole
    series = _EXP2_SERIES[0]
    for index in range(1, len(_EXP2_SERIES)):
        series = series * fraction + _EXP2_SERIES[index]
    return series * int32((int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(float32)


@entry_point
def softmax(
    logits: np.ndarray, support: np.ndarray, probabilities: np.ndarray, totals: np.ndarray, means: np.ndarray
) -> None:
    """Write each sample's probabilities and mean return. Afterwards, `logits` − log(`totals`) is their logarithm."""
    bins, batch = logits.shape
    for sample in range(batch):
        totals[sample] = logits[0, sample]
    for index in range(1, bins):
        for sample in range(batch):
            logit = logits[index, sample]
            highest = totals[sample]
            totals[sample] = logit if logit > highest else highest
    for index in range(bins):
        for sample in range(batch):
            logits[index, sample] -= totals[sample]
    for sample in range(batch):
        totals[sample] = _ZERO
        means[sample] = _ZERO
    for index in range(bins):
        for sample in range(batch):
            weight = _exp_of_negative(logits[index, sample])
            probabilities[index, sample] = weight
            totals[sample] += weight
    for index in range(bins):
        value = support[index]
        for sample in range(batch):
            probability = probabilities[index, sample] / totals[sample]
            probabilities[index, sample] = probability
            means[sample] += probability * value


@entry_point
def weigh_critics(first: np.ndarray, second: np.ndarray, pessimism: float, weights: np.ndarray) -> float:
    """From two critics' mean returns, write their `weights` (2, batch) in the mixture, and return its mean value."""
    lower_weight = float32((1 + pessimism) / 2)
    total = 0.0
    for sample in range(len(first)):
        weight = lower_weight if first[sample] <= second[sample] else _ONE - lower_weight
        weights[0, sample] = weight
        weights[1, sample] = _ONE - weight
        total += weight * first[sample] + (_ONE - weight) * second[sample]
    return total / len(first)


@entry_point
def project_target(
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    log_probs: np.ndarray,
    temperature: float,
    support: np.ndarray,
    scratch: np.ndarray,
    target: np.ndarray,
) -> None:
    """Write the distribution of r + γⁿ·(Z − α·log π) on the bins, where Z mixes the two distributions.

    `scratch` is (3, batch). It lets the arithmetic run on SIMD lanes, apart from the scattered additions.
    """
    bins, batch = target.shape
    last = float32(bins - 1)
    bins_per_unit = last / (support[-1] - support[0])
    lowest = support[0]
    alpha = float32(temperature)
    floors = scratch[0]
    lower_shares = scratch[1]
    upper_shares = scratch[2]
    for index in range(bins):
        for sample in range(batch):
            target[index, sample] = _ZERO
    for index in range(bins):
        value = support[index]
        for sample in range(batch):
            soft_return = rewards[sample] + discounts[sample] * (value - alpha * log_probs[sample])
            position = (soft_return - lowest) * bins_per_unit
            position = _ZERO if position < _ZERO else position
            upper_shares[sample] = last if position > last else position
        for sample in range(batch):
            position = upper_shares[sample]
            # A position that is not a number fails this comparison, and so still gives an index in range.
            floor = np.floor(position) if position < last - _ONE else last - _ONE
            probability = weights[0, sample] * first[index, sample] + weights[1, sample] * second[index, sample]
            upper_share = probability * (position - floor)
            floors[sample] = floor
            lower_shares[sample] = probability - upper_share
            upper_shares[sample] = upper_share
        for sample in range(batch):
            below = np.uint32(floors[sample])
            target[below, sample] += lower_shares[sample]
            target[below + np.uint32(1), sample] += upper_shares[sample]


@entry_point
def cross_entropy(
    logits: np.ndarray, probabilities: np.ndarray, totals: np.ndarray, target: np.ndarray, d_logits: np.ndarray
) -> float:
    """Write the gradient of the summed cross-entropy, and return its mean. The first three come from `softmax`."""
    bins, batch = logits.shape
    loss = 0.0
    for sample in range(batch):
        loss += np.log(totals[sample])
    for index in range(bins):
        loss -= row_dot(target, logits, index)
        for sample in range(batch):
            d_logits[index, sample] = probabilities[index, sample] - target[index, sample]
    return loss / batch


@entry_point
def negative_value_gradient(
    probabilities: np.ndarray, means: np.ndarray, weights: np.ndarray, support: np.ndarray, d_logits: np.ndarray
) -> None:
    """Write the gradient of −Σ weight·Q, where Q is the mean of a sample's distribution."""
    for index in range(len(support)):
        value = support[index]
        for sample in range(len(means)):
            d_logits[index, sample] = weights[sample] * probabilities[index, sample] * (means[sample] - value)
