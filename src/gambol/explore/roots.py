"""The symmetric square root of a covariance."""

from typing import Any

import torch
from torch import Tensor

from gambol.explore.devices import off_mps


class _MatrixSqrt(torch.autograd.Function):
    """The symmetric root S of Σ, with a gradient of its own.

    Autograd through `eigh` divides by differences of eigenvalues, which are 0 at the initial Σ = σ²I.
    Solving S·dS + dS·S = dΣ in the eigenbasis divides by the sums of their roots instead.
    """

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
    """Return the symmetric S with S·S = Σ, for (..., dims, dims). Its gradient is finite where eigenvalues repeat."""
    symmetric = off_mps((covariance + covariance.mT) / 2)
    return _MatrixSqrt.apply(symmetric).to(covariance.device)


def symmetrize(root: Tensor) -> Tensor:
    """Return the symmetric root of the covariance root·rootᵀ."""
    wide = off_mps(root).double()  # Squaring squares the condition number, which is too much for float32.
    return matrix_sqrt(wide @ wide.mT).to(root.dtype).to(root.device)
