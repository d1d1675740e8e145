"""The symmetric square root of a covariance."""

from typing import Any

import torch
from torch import Tensor


class _MatrixSqrt(torch.autograd.Function):
    # Autograd through eigh divides by differences of eigenvalues, which are 0 at the first Σ = σ²I.
    # Solving S·dS + dS·S = dΣ in the eigenbasis divides by their roots' sums instead.

    @staticmethod
    def forward(ctx: Any, covariance: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(covariance)
        roots = values.clamp_min(0).sqrt()
        ctx.save_for_backward(roots, vectors)
        return (vectors * roots.unsqueeze(-2)) @ vectors.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        roots, vectors = ctx.saved_tensors
        sums = (roots.unsqueeze(-1) + roots.unsqueeze(-2)).clamp_min(torch.finfo(roots.dtype).eps)
        return vectors @ (vectors.mT @ gradient @ vectors / sums) @ vectors.mT


def matrix_sqrt(covariance: Tensor) -> Tensor:
    """The symmetric S with S·S = Σ, for (..., dims, dims). Its gradient is finite where eigenvalues repeat."""
    return _MatrixSqrt.apply((covariance + covariance.mT) / 2)


def symmetrize(root: Tensor) -> Tensor:
    """The symmetric root of the covariance root·rootᵀ."""
    # Squaring squares the condition number, which float32 cannot spare. Apple's GPUs have no float64.
    wide = root if root.device.type == "mps" else root.double()
    return matrix_sqrt(wide @ wide.mT).to(root.dtype)
