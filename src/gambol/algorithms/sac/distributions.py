"""The policy's distribution over actions and the critics' over returns, as pure functions."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from gambol.explore import gaussian


def squashed_sample(mean: Tensor, std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return a = tanh(u) for u = μ + σ·ε, and log π(a) = log N(u) − Σ log(1 − a²).

    `mean` and `noise` are (batch, dims). `std` has that shape too, or is a root (batch, dims, dims) of the covariance.
    """
    unsquashed = mean + gaussian.color(std, noise)
    log_det = torch.linalg.slogdet(std).logabsdet if gaussian.is_full(mean, std) else std.log().sum(-1)
    log_density = -0.5 * (noise.square() + math.log(math.tau)).sum(-1) - log_det
    # This form of log(1 − tanh²u) stays finite where the tanh rounds to ±1.
    log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
    return unsquashed.tanh(), log_density - log_slope.sum(-1)


def target_entropy(dims: int, std: float, prior_variance: float | None) -> float:
    """The entropy of a Gaussian with this σ. A prior narrows it as it narrows the policy, to keep it within reach."""
    variance = std**2
    if prior_variance is not None:
        variance *= prior_variance / (variance + prior_variance)
    return 0.5 * dims * math.log(math.tau * math.e * variance)


def pessimistic_mixture(probabilities: Tensor, support: Tensor, pessimism: Tensor) -> Tensor:
    """Mix two critics' distributions (2, batch, bins). The one with the lower mean weighs (1 + pessimism) / 2."""
    first, second = probabilities
    first_is_lower = (first @ support <= second @ support)[:, None]
    lower = torch.where(first_is_lower, first, second)
    higher = torch.where(first_is_lower, second, first)
    return torch.lerp(higher, lower, (1 + pessimism) / 2)


def project(probabilities: Tensor, returns: Tensor, max_value: float) -> Tensor:
    """Move a distribution onto the bins, by sharing each return's probability between the two bins around it.

    Both tensors are (batch, bins). The bins are evenly spaced over ±max_value, and returns beyond them are clipped.
    """
    last = probabilities.shape[1] - 1
    position = ((returns + max_value) * (last / (2 * max_value))).clamp(0, last)
    # A return that is not a number must spoil the loss, where it is noticed, and not the index.
    below = position.nan_to_num().long().clamp(max=last - 1)
    upper_share = probabilities * (position - below)
    projected = torch.zeros_like(probabilities)
    projected.scatter_add_(1, below, probabilities - upper_share)
    projected.scatter_add_(1, below + 1, upper_share)
    return projected
