"""Finite scalar quantisation (Mentzer et al. 2023). A token is five digits, each a whole number around 0."""

import math

import torch
from torch import Tensor

from gambol.errors import InputError

LEVELS = (7, 5, 5, 5, 5)
CODES = math.prod(LEVELS)
_PLACES = tuple(math.prod(LEVELS[:at]) for at in range(len(LEVELS)))


def reach(like: Tensor) -> Tensor:
    """The largest value of each digit along the last axis, which holds whole tokens."""
    return like.new_tensor([levels // 2 for levels in LEVELS] * (like.shape[-1] // len(LEVELS)))


def quantize(latents: Tensor) -> Tensor:
    """Bound and round, with the gradient of the bounded value."""
    bounded = latents.float().tanh() * (reach(latents.float()) + 0.45)
    return bounded.detach().round() + (bounded - bounded.detach())


def to_codes(digits: Tensor) -> Tensor:
    """(..., 5 · tokens) digits to (..., tokens) codes from 0 to 4,374."""
    if not ((digits.abs() <= reach(digits)) & (digits == digits.round())).all():
        raise InputError(f"a token's digits are whole numbers with {LEVELS} levels around 0")
    indices = (digits + reach(digits)).long().unflatten(-1, (-1, len(LEVELS)))
    return (indices * indices.new_tensor(_PLACES)).sum(dim=-1)


def to_digits(codes: Tensor) -> Tensor:
    if codes.is_floating_point() or ((codes < 0) | (codes >= CODES)).any():
        found = codes.dtype if codes.is_floating_point() else f"{codes.min()} to {codes.max()}"
        raise InputError(f"codes are whole numbers from 0 to {CODES - 1:,}, got {found}")
    places, levels = (torch.tensor(row, device=codes.device) for row in (_PLACES, LEVELS))
    return (codes[..., None] // places % levels - levels // 2).flatten(-2).float()
