"""Discrete choices driven by Gaussian noise, so that they persist in time."""

import torch
from torch import Tensor

from gambol.explore.devices import off_mps


def choose(logits: Tensor, eps: Tensor) -> Tensor:
    """Sample from softmax(logits), given one standard normal ε per logit. Both are (..., choices).

    −log(−log Φ(ε)) is a Gumbel variable, so each step's choice has exactly the softmax's law.
    """
    log_uniform = torch.special.log_ndtr(off_mps(eps)).to(eps.device)
    return (logits - (-log_uniform).log()).argmax(-1)
