"""Discrete choices driven by Gaussian noise, so that they persist in time."""

import torch
from torch import Tensor

from gambol.explore.devices import off_mps

MASKED_LOGIT = -1e30  # Its probability is exactly 0, and unlike −∞ it leaves entropies and gradients finite.
LARGEST_EPS = 10.0  # Further out, ε could make a Gumbel variable infinite, which would outweigh a mask.


def choose(logits: Tensor, eps: Tensor) -> Tensor:
    """Sample from softmax(logits), given one standard normal ε per logit. Both are (..., choices).

    −log(−log Φ(ε)) is a Gumbel variable, so each step's choice has exactly the softmax's law.
    """
    log_uniform = torch.special.log_ndtr(off_mps(eps)).to(eps.device)
    return (logits - (-log_uniform).log()).argmax(-1)


def mask_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Give no probability to the choices whose flag in `mask` is false."""
    return logits if mask is None else torch.where(mask, logits, MASKED_LOGIT)


def choose_legal(logits: Tensor, eps: Tensor, mask: Tensor | None) -> Tensor:
    """As `choose`, among the choices whose flag in `mask` is true, however large ε is."""
    if mask is None:
        return choose(logits, eps)
    return choose(mask_logits(logits, mask), eps.clamp(-LARGEST_EPS, LARGEST_EPS))
