"""Choosing digits from their logits, which are (..., levels, digits)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gambol.world.fsq import LEVELS
from gambol.world.team import ALONE, Team

MIDDLE = max(LEVELS) // 2  # the level of the digit 0


@dataclass(frozen=True)
class Sampler:
    """A temperature of 0 is greedy, and needs no generator."""

    temperature: float = 0.0
    top_k: int | None = None
    generator: torch.Generator | None = None
    team: Team = ALONE

    def __call__(self, logits: Tensor) -> Tensor:
        if self.temperature == 0:
            return (logits.max(dim=-2).indices - MIDDLE).float()
        if self.top_k is not None:
            least = logits.topk(self.top_k, dim=-2).values[..., -1:, :]
            logits = logits.masked_fill(logits < least, -torch.inf)
        totals = (logits / self.temperature).softmax(dim=-2).cumsum(dim=-2)
        # Drawn on the CPU, so that a seed means the same on every device.
        rows, *shape = totals[..., :1, :].shape
        draws = 1 - self.team.part(torch.rand(rows * self.team.size, *shape, generator=self.generator)).to(
            totals.device
        )
        return ((totals < draws * totals[..., -1:, :]).sum(dim=-2) - MIDDLE).float()


def log_likelihood(log_probabilities: Tensor, digits: Tensor) -> Tensor:
    """Of each token, as the sum over its digits: (..., tokens)."""
    chosen = log_probabilities.gather(-2, (digits.long() + MIDDLE).unsqueeze(-2)).squeeze(-2)
    return chosen.unflatten(-1, (-1, len(LEVELS))).sum(dim=-1)
