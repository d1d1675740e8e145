"""Gaussians as pure functions.

A `mean` is (..., dims). Its `std` is either the same shape, or (..., dims, dims): a root R of the covariance R·Rᵀ.
"""

import math

import torch
from torch import Tensor

from gambol.explore.devices import off_mps

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def is_full(mean: Tensor, std: Tensor) -> bool:
    """Say whether `std` is the root of a full covariance, and not one number for each dimension."""
    return std.ndim > mean.ndim


def color(std: Tensor, eps: Tensor) -> Tensor:
    """Give standard normal values ε the covariance: σ·ε, or R·ε."""
    return (std @ eps.unsqueeze(-1)).squeeze(-1) if is_full(eps, std) else std * eps


def whiten(std: Tensor, offset: Tensor) -> Tensor:
    """Invert `color`: return the ε that gives this offset from the mean."""
    if not is_full(offset, std):
        return offset / std
    return torch.linalg.solve(off_mps(std), off_mps(offset).unsqueeze(-1)).squeeze(-1).to(std.device)


def marginal_std(mean: Tensor, std: Tensor) -> Tensor:
    """Return each dimension's own standard deviation, (..., dims)."""
    return torch.linalg.vector_norm(std, dim=-1) if is_full(mean, std) else std


def log_prob_and_entropy(mean: Tensor, std: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-density of `value` and the entropy, each (...). They share the log-determinant."""
    dims = mean.shape[-1]
    log_det = torch.linalg.slogdet(off_mps(std)).logabsdet.to(std.device) if is_full(mean, std) else std.log().sum(-1)
    log_normalizer = log_det + dims * _HALF_LOG_TAU
    log_prob = -0.5 * whiten(std, value - mean).square().sum(-1) - log_normalizer
    return log_prob, log_normalizer + dims / 2


def fuse(mean: Tensor, std: Tensor, prior_mean: Tensor, prior_var: float | Tensor) -> tuple[Tensor, Tensor]:
    """Multiply the policy's Gaussian by the prior's, N(m, v·I), and return the product's mean and std.

    The prior's weight is G = Σ(Σ + vI)⁻¹, so it fades as the policy grows sure: ρ = N(μ + G(m − μ), v·G).
    A Cholesky factor comes back as a Cholesky factor.
    """
    if not is_full(mean, std):
        variance = std.square()
        weight = variance / (variance + prior_var)
        return torch.lerp(mean, prior_mean, weight), (weight * prior_var).sqrt()
    # v·G = R(I + RᵀR/v)⁻¹Rᵀ, whose middle factor is well conditioned even where Σ is nearly singular.
    # Factoring it as upper times lower keeps a lower-triangular R lower-triangular.
    middle = torch.eye(mean.shape[-1], dtype=std.dtype, device=std.device) + std.mT @ std / prior_var
    upper = torch.linalg.cholesky(middle.flip(-1, -2)).flip(-1, -2)
    root = torch.linalg.solve_triangular(upper, std.mT, upper=True).mT
    return mean + color(root @ root.mT, prior_mean - mean) / prior_var, root


def fused_mean(mean: Tensor, std: Tensor, prior_mean: Tensor, prior_var: Tensor) -> Tensor:
    """Return the mean of `fuse`, by operations that ONNX has.

    ONNX has no solver, so (Σ + vI)·x = m − μ is solved by Gauss–Jordan elimination. The mean is then μ + Σ·x.
    """
    if not is_full(mean, std):
        return fuse(mean, std, prior_mean, prior_var)[0]
    covariance = std @ std.mT
    eye = torch.eye(mean.shape[-1], dtype=std.dtype, device=std.device)
    system = torch.cat([covariance + prior_var * eye, (prior_mean - mean)[..., None]], dim=-1)
    for index in range(len(eye)):
        pivot = slice(index, index + 1)
        row = system[..., pivot, :] / system[..., pivot, pivot]
        system = system - (system[..., pivot] - eye[:, pivot]) * row
    return mean + (covariance @ system[..., -1:]).squeeze(-1)
