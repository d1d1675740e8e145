"""The seven heads that give a Gaussian policy its standard deviation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.options import OPTIONS
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.explore.roots import symmetrize

SOFTPLUS_BETA = 10.0


class PositiveMap(NamedTuple):
    """Maps a learnt number to a positive one. `invert` gives the number that starts a head at a wanted σ."""

    apply: Callable[[Tensor], Tensor]
    invert: Callable[[float], float]


def _softplus(raw: Tensor) -> Tensor:
    return functional.softplus(raw, beta=SOFTPLUS_BETA)


def _inverse_softplus(std: float) -> float:
    return std + math.log(-math.expm1(-SOFTPLUS_BETA * std)) / SOFTPLUS_BETA


POSITIVE_MAPS = {
    "softplus": PositiveMap(_softplus, _inverse_softplus),
    "exp": PositiveMap(torch.exp, math.log),
    "abs": PositiveMap(torch.abs, float),
    "relu": PositiveMap(torch.relu, float),
}


class StdHead(nn.Module):
    """Maps features (..., features) to σ (..., dims), or for a full head to a root (..., dims, dims) of Σ.

    SCALAR, DIAG and FULL learn `free` numbers. The CONT_ heads learn a linear map of the features, and CONT_HYBRID
    multiplies a free vector by one such number. Each starts at `init_std` for every state. A full head gives
    the Cholesky factor, or with `msqrt_induces_full` the symmetric root.
    """

    def __init__(
        self,
        kind: str,
        features: int,
        dims: int,
        *,
        init_std: float = 1.0,
        min_std: float = 1e-6,
        std_map: str = "softplus",
        msqrt_induces_full: bool = False,
    ) -> None:
        super().__init__()
        self.kind: str = parse_value(OPTIONS["std"].parse, kind, "std")
        self.std_map: str = parse_value(OPTIONS["std_map"].parse, std_map, "std_map")
        self.dims = dims
        self.min_std = min_std
        self.full = self.kind.endswith("FULL")
        self._symmetric = msqrt_induces_full
        if not 0 <= min_std < init_std:
            raise InputError(f"init_std ({init_std:g}) must be above min_std ({min_std:g}), which must be 0 or more")
        if msqrt_induces_full and not self.full:
            raise InputError(f"msqrt_induces_full needs the head FULL or CONT_FULL, not {self.kind}")
        self._init_raw = POSITIVE_MAPS[self.std_map].invert(init_std - min_std)

        free, mapped = self._count_numbers()
        self.free = nn.Parameter(torch.zeros(free)) if free else None
        self.weight = nn.Parameter(torch.zeros(mapped, features)) if mapped else None
        self.bias = nn.Parameter(torch.zeros(mapped)) if mapped else None
        self.reset_parameters()

    def _count_numbers(self) -> tuple[int, int]:
        """Return how many numbers are learnt freely, and how many are mapped from the features."""
        if self.kind == "CONT_HYBRID":
            return self.dims, 1
        if self.kind.endswith("SCALAR"):
            size = 1
        elif self.full:  # The diagonal comes first, and then the entries below it.
            size = self.dims * (self.dims + 1) // 2
        else:
            size = self.dims
        return (0, size) if self.kind.startswith("CONT") else (size, 0)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Make σ equal `init_std` in every state."""
        for parameter in self.parameters():
            parameter.zero_()
        if self.bias is not None:
            self.bias[: self.dims] = self._init_raw if self.free is None else POSITIVE_MAPS[self.std_map].invert(1.0)
        if self.free is not None:
            self.free[: self.dims] = self._init_raw

    def forward(self, features: Tensor) -> Tensor:
        positive = POSITIVE_MAPS[self.std_map].apply
        dims = self.dims
        raw = self.free if self.weight is None else functional.linear(features, self.weight, self.bias)
        assert raw is not None
        if not self.full:
            std = positive(raw)
            if self.kind == "CONT_HYBRID" and self.free is not None:
                std = std * positive(self.free)
            return (std + self.min_std).expand(*features.shape[:-1], dims)
        root = torch.diag_embed(positive(raw[..., :dims]) + self.min_std)
        rows, columns = torch.tril_indices(dims, dims, offset=-1, device=raw.device)
        root[..., rows, columns] = raw[..., dims:]
        if self._symmetric:
            root = symmetrize(root)
        return root.expand(*features.shape[:-1], dims, dims)
