"""Choosing digits from their logits, which are (..., levels, digits).

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gambol.world.fsq import LEVELS
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup

ZERO_LEVEL = max(LEVELS) // 2  # the index of the level that stands for the digit 0
SEED_LIMIT = 2**62  # seeds for torch's generators are drawn below this


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Draws each digit with a temperature and top-k. A temperature of 0 is greedy, and needs no generator."""

    temperature: float = 0.0
    top_k: int | None = None
    takes_mean: bool = False  # whether a greedy digit is the mean of its levels, which is seldom a whole number
    generator: torch.Generator | None = None
    process_group: ProcessGroup = SINGLE_PROCESS

    @classmethod
    def seeded(
        cls,
        seed: int,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        """A sampler with a generator of its own."""
        return cls(
            temperature=temperature,
            top_k=top_k,
            generator=torch.Generator().manual_seed(seed),
            process_group=process_group,
        )

    def __call__(self, logits: Tensor) -> Tensor:
        if self.temperature == 0 and self.takes_mean:
            levels = torch.arange(-ZERO_LEVEL, ZERO_LEVEL + 1, device=logits.device)[:, None]
            return (logits.softmax(dim=-2) * levels).sum(dim=-2)
        if self.temperature == 0:
            return (logits.max(dim=-2).indices - ZERO_LEVEL).float()
        if self.top_k is not None:
            lowest_kept = logits.topk(self.top_k, dim=-2).values[..., -1:, :]
            logits = logits.masked_fill(logits < lowest_kept, -torch.inf)
        cumulative = (logits / self.temperature).softmax(dim=-2).cumsum(dim=-2)
        total = cumulative[..., -1:, :]
        # The draws are made on the CPU, so that a seed means the same on every device.
        uniform = torch.rand(len(total) * self.process_group.size, *total.shape[1:], generator=self.generator)
        draws = 1 - self.process_group.shard(uniform).to(total.device)
        return ((cumulative < draws * total).sum(dim=-2) - ZERO_LEVEL).float()


GREEDY = Sampler()
MEAN = Sampler(takes_mean=True)


def log_likelihood(log_probabilities: Tensor, digits: Tensor) -> Tensor:
    """The log-likelihood of each token, which is the sum over its rounded digits: (..., tokens)."""
    chosen = log_probabilities.gather(-2, (digits.round().long() + ZERO_LEVEL).unsqueeze(-2)).squeeze(-2)
    return chosen.unflatten(-1, (-1, len(LEVELS))).sum(dim=-1)
