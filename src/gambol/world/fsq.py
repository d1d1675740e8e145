"""Finite scalar quantisation (FSQ, Mentzer et al. 2023).

FSQ rounds each channel of a latent vector to one of a few levels, which are whole numbers around 0. A token has five
such quantised channels. They are called its digits, because together they spell its code, which is its index in the
codebook, as a number in the mixed radix `LEVELS`.
"""

import math

import torch
from torch import Tensor

from gambol.errors import InputError

LEVELS = (7, 5, 5, 5, 5)
CODES = math.prod(LEVELS)
_PLACE_VALUES = tuple(math.prod(LEVELS[:index]) for index in range(len(LEVELS)))
_ROUNDING_MARGIN = 0.45  # just under a half, so that the outermost levels are about as wide as the others


def largest_digits(like: Tensor) -> Tensor:
    """The largest value of each digit along the last axis of `like`, which holds whole tokens."""
    tokens = like.shape[-1] // len(LEVELS)
    return like.new_tensor([levels // 2 for levels in LEVELS] * tokens)


def quantize(latents: Tensor) -> Tensor:
    """Bound the latents and round them to digits. The gradient passes straight through the rounding."""
    bounded = latents.float().tanh() * (largest_digits(latents.float()) + _ROUNDING_MARGIN)
    return bounded.detach().round() + (bounded - bounded.detach())


def to_codes(digits: Tensor) -> Tensor:
    """Turn (..., 5 · tokens) digits into (..., tokens) codes from 0 to 4,374."""
    largest = largest_digits(digits)
    if not ((digits.abs() <= largest) & (digits == digits.round())).all():
        raise InputError(f"a token's digits are whole numbers with {LEVELS} levels around 0")
    indices = (digits + largest).long().unflatten(-1, (-1, len(LEVELS)))
    return (indices * indices.new_tensor(_PLACE_VALUES)).sum(dim=-1)


def to_digits(codes: Tensor) -> Tensor:
    """The inverse of `to_codes`."""
    if codes.is_floating_point() or ((codes < 0) | (codes >= CODES)).any():
        found = codes.dtype if codes.is_floating_point() else f"{codes.min()} to {codes.max()}"
        raise InputError(f"codes are whole numbers from 0 to {CODES - 1:,}, got {found}")
    place_values = torch.tensor(_PLACE_VALUES, device=codes.device)
    levels = torch.tensor(LEVELS, device=codes.device)
    return (codes[..., None] // place_values % levels - levels // 2).flatten(-2).float()
