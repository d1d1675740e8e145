"""What a format's reader gives: episodes that are named sequences of rows, not yet read or lined up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.errors import InputError

ACTION, OBSERVATION = "action", "observation"  # the parts of a nested one are named "action/KEY"


class Column(NamedTuple):
    """One row's shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Limits(NamedTuple):
    pixels: int
    gigabytes: float

    def check_frame(self, path: Path, height: int, width: int) -> None:
        if height * width > self.pixels:
            raise InputError(
                f"{path} has frames of {height:,}×{width:,}, past the limit of {self.pixels:,} pixels. "
                "--max-pixels raises it."
            )

    def check_array(self, path: Path, name: str, shape: Sequence[int], itemsize: int, streamed: bool = False) -> None:
        size, limit = math.prod(shape) * itemsize / 2**30, self.gigabytes / (1 if streamed else 16)
        if size > limit:
            raise InputError(
                f"{path}: {name} declares {size:,.3g} GB, past the limit of {limit:g} GB. --max-gb raises it."
            )


class StoredEpisode:
    """A subclass defines `counts` and `rows`."""

    path: Path  # the file to name in errors

    def files(self, names: Sequence[str]) -> list[Path]:
        """Those that hold these columns. They need not exist."""
        return [self.path]

    def counts(self, names: Sequence[str]) -> list[int]:
        """The rows of each column, without reading them."""
        raise NotImplementedError

    def rows(self, name: str) -> Iterator[np.ndarray]:
        """One at a time, as stored or decoded."""
        raise NotImplementedError

    def array(self, name: str) -> np.ndarray:
        return np.array(list(self.rows(name)))

    def seed(self) -> int | None:
        return None


@dataclass
class Source:
    format: str
    episodes: list[StoredEpisode]
    cameras: list[str]
    columns: dict[str, Column] = field(default_factory=dict)  # a camera of encoded pictures may be absent
    actions: list[str] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    rewards: str | None = None
    terminations: str | None = None
    fps: float | None = None
    actions_lead: str | None = None  # where the format says
    action_space: dict[str, Any] | None = None  # a recording's, as `spaces.describe` gives it
    metadata: list[Path] = field(default_factory=list)


def parts_of(root: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if name == root or name.startswith(f"{root}/")]
