"""Kernels on the tanh-Gaussian policy. Arrays are float32 (dims, batch), and σ = exp(raw) + min_std.

`prior_precision` is one over the prior's variance. Without a prior it is 0, and `prior_means` has no effect.
"""

import math

import numpy as np

from gambol.nets.jit import entry_point

# The constant terms of a dimension's log-likelihood: the Gaussian's, and the 4 in 1 − tanh²u = 4e / (1 + e)².
_LOG_CONSTANT = 0.5 * math.log(math.tau) + math.log(4)


@entry_point
def squashed_sample(
    means: np.ndarray,
    raw_stds: np.ndarray,
    min_std: float,
    prior_means: np.ndarray,
    prior_precision: float,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Write the actions for `noise` (batch, dims), and their log-likelihoods (batch,)."""
    dims, batch = means.shape
    for sample in range(batch):
        log_probs[sample] = -dims * _LOG_CONSTANT
    for dim in range(dims):
        for sample in range(batch):
            mean = means[dim, sample]
            std = math.exp(raw_stds[dim, sample]) + min_std
            if prior_precision:
                own_weight = 1 / (1 + std * std * prior_precision)
                mean += (1 - own_weight) * (prior_means[dim, sample] - mean)
                std *= math.sqrt(own_weight)
            eps = noise[sample, dim]
            unsquashed = mean + std * eps
            decay = math.exp(-2 * abs(unsquashed))
            actions[dim, sample] = math.copysign((1 - decay) / (1 + decay), unsquashed)
            log_probs[sample] += 2 * abs(unsquashed) - 0.5 * eps * eps + math.log((1 + decay) ** 2 / std)


@entry_point
def squashed_sample_backward(
    means: np.ndarray,
    raw_stds: np.ndarray,
    min_std: float,
    prior_means: np.ndarray,
    prior_precision: float,
    noise: np.ndarray,
    actions: np.ndarray,
    d_actions: np.ndarray,
    temperature: float,
    d_means: np.ndarray,
    d_raw_stds: np.ndarray,
) -> None:
    """Write the gradients of a loss that has the term α·Σ log π, and whose other terms give `d_actions`."""
    dims, batch = means.shape
    for dim in range(dims):
        for sample in range(batch):
            action = actions[dim, sample]
            d_unsquashed = d_actions[dim, sample] * (1 - action * action) + 2 * temperature * action
            exponential = math.exp(raw_stds[dim, sample])
            std = exponential + min_std
            own_weight = 1 / (1 + std * std * prior_precision)
            fused_std = std * math.sqrt(own_weight)
            d_log_std = own_weight * (d_unsquashed * noise[sample, dim] * fused_std - temperature)
            if prior_precision:
                pull = prior_means[dim, sample] - means[dim, sample]
                d_log_std += d_unsquashed * pull * 2 * own_weight * (1 - own_weight)
            d_means[dim, sample] = d_unsquashed * own_weight
            d_raw_stds[dim, sample] = d_log_std * exponential / std
