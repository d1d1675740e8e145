"""The processes that train one model together, with data parallelism."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

Rows = TypeVar("Rows", np.ndarray, Tensor)


class ProcessGroup:
    """A group of a single process. `distributed/ranks.py` has the subclass for the ranks of `torchrun`.

    All ranks draw the same random numbers for one large batch, and each keeps its own shard. So N ranks compute the
    same gradient as one process with N times the batch.
    """

    rank = 0
    size = 1

    @property
    def is_main(self) -> bool:
        """Only the main rank validates, evaluates, prints and writes files."""
        return self.rank == 0

    def shard(self, rows: Rows) -> Rows:
        """This rank's part of rows that were drawn for all ranks."""
        count = len(rows) // self.size
        return rows[self.rank * count : (self.rank + 1) * count]

    def integers(self, random: np.random.Generator, low: int, high: int, count: int) -> np.ndarray:
        """This rank's `count` random integers from `low` up to, and without, `high`."""
        return self.shard(random.integers(low, high, count * self.size))

    def spawn(self, random: np.random.Generator) -> np.random.Generator:
        """A child generator that no other rank has."""
        return random.spawn(self.size)[self.rank]

    def device(self, name: str) -> str:
        """The device that `name` means on this rank."""
        return name

    def average(self, tensor: Tensor) -> None:
        """Replace the tensor, in place, by its mean over all ranks."""

    def means(self, numbers: Sequence[float]) -> list[float]:
        """The mean of each number over all ranks."""
        return list(numbers)

    def broadcast_weights(self, module: nn.Module) -> None:
        """Give every rank the main rank's weights."""

    def barrier(self) -> None:
        """Wait until all ranks have got here."""
        self.means([0.0])


SINGLE_PROCESS = ProcessGroup()
