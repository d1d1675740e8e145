"""Discrete choices driven by Gaussian noise, so that they persist in time."""

import torch
from torch import Tensor


def choose(logits: Tensor, eps: Tensor) -> Tensor:
    """Sample from softmax(logits), given one standard normal ε per logit. Both are (..., choices).

    −log(−log Φ(ε)) is a Gumbel variable, so each step's choice has exactly the softmax's law.
    """
    return (logits - (-torch.special.log_ndtr(eps)).log()).argmax(-1)
