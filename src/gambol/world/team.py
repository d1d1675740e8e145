"""The processes that learn one model together."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

Rows = TypeVar("Rows", np.ndarray, Tensor)


class Team:
    """This one is a single process. All members draw the same numbers for one large batch, and keep their part."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        """The leader alone validates, evaluates, prints and writes."""
        return self.rank == 0

    def part(self, rows: Rows) -> Rows:
        count = len(rows) // self.size
        return rows[self.rank * count : (self.rank + 1) * count]

    def integers(self, random: np.random.Generator, low: int, high: int, count: int) -> np.ndarray:
        return self.part(random.integers(low, high, count * self.size))

    def own(self, random: np.random.Generator) -> np.random.Generator:
        """A generator that no other member has."""
        return random.spawn(self.size)[self.rank]

    def device(self, name: str) -> str:
        return name

    def average(self, tensor: Tensor) -> None:
        """In place."""

    def means(self, numbers: Sequence[float]) -> list[float]:
        return list(numbers)

    def follow(self, module: nn.Module) -> None:
        """Give every member the leader's weights."""


ALONE = Team()
