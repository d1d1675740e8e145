"""What a format's reader gives: episodes that are named columns of rows, not yet read or lined up."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.files import file_stamp
from gambol.errors import InputError, unknown_name

# The parts of a nested action or observation are named "action/KEY" and "observation/KEY".
ACTION = "action"
OBSERVATION = "observation"
NUMBER_KINDS = "fiub"  # numpy's codes for floats, integers and truth values

# Row t of a column belongs to the step that leads FROM frame t, or to the step that led TO it.
FROM = "from"
TO = "to"

_GIGABYTE = 2**30
_SHARE_READ_AT_ONCE = 1 / 16  # of the limit on an array that is streamed


class Column(NamedTuple):
    """The shape and type of one row."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


class Convention(NamedTuple):
    """How a format lines up a column that has as many rows as there are frames: `FROM` or `TO`.

    None means that the format does not say. Then actions are judged by their padding, rewards follow the actions, and
    ends follow the rewards. `alignment.py` applies this.
    """

    actions: str | None = None
    rewards: str | None = None
    ends: str | None = None


class Limits(NamedTuple):
    """The largest frame and array that a file may declare."""

    pixels: int
    gigabytes: float

    def check_frame(self, path: Path, height: int, width: int) -> None:
        if height * width > self.pixels:
            raise InputError(
                f"{path} has frames of {height:,}×{width:,}, past the limit of {self.pixels:,} pixels. "
                "--max-pixels raises it."
            )

    def check_array(
        self, path: Path, name: str, shape: Sequence[int], itemsize: int, *, streamed: bool = False
    ) -> None:
        """Refuse an array that is too large. One that is read at once has a lower limit than one that is streamed."""
        size = math.prod(shape) * itemsize / _GIGABYTE
        limit = self.gigabytes if streamed else self.gigabytes * _SHARE_READ_AT_ONCE
        if size > limit:
            raise InputError(
                f"{path}: {name} declares {size:,.3g} GB, past the limit of {limit:g} GB. --max-gb raises it."
            )


class StoredEpisode:
    """One episode as its format stores it. A subclass defines `counts` and `rows`."""

    path: Path  # the file to name in errors
    starts_at_reset = True  # False where the file begins in the middle of the episode

    def counts(self, names: Sequence[str]) -> list[int]:
        """Return the number of rows in each of these columns, without reading them."""
        raise NotImplementedError

    def rows(self, name: str) -> Iterator[np.ndarray]:
        """Yield a column's rows one at a time. Images are decoded, and keep their own type and range."""
        raise NotImplementedError

    def array(self, name: str) -> np.ndarray:
        """Read a whole column of vectors."""
        return np.array(list(self.rows(name)))

    def files(self, names: Sequence[str]) -> list[Path]:
        """Return the files that hold these columns. They need not exist."""
        return [self.path]

    def stamp(self, names: Sequence[str]) -> str:
        """Return text that tells this episode from all others, and changes when these columns may have changed.

        The cache reads an episode again only if its stamp is new. Episodes that share a file add their place in it.
        """
        return ";".join(file_stamp(path) for path in self.files(names))

    def seed(self) -> int | None:
        """Return the seed that the env was reset with, if the format keeps it."""
        return None


@dataclass
class Source:
    """A data set as its format stores it, and which of its columns play which part."""

    format: str
    episodes: list[StoredEpisode]
    cameras: list[str]  # the first is the default
    columns: dict[str, Column] = field(default_factory=dict)  # a camera of encoded images may be absent
    actions: list[str] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    rewards: str | None = None
    terminations: str | None = None
    truncations: str | None = None  # only if `terminations` marks time limits too: these are taken out of it
    discounts: str | None = None  # in place of `terminations`: a discount of 0 is an end
    convention: Convention = field(default_factory=Convention)
    fps: float | None = None
    env_steps_per_row: int = 1  # above 1, each action holds that many of the env's side by side
    action_space: dict[str, Any] | None = None  # a recording's, as `spaces.describe` gives it
    observation_space: dict[str, Any] | None = None
    camera_aliases: dict[str, str] = field(default_factory=dict)  # other names by which a camera may be asked for
    value_names: dict[str, list[str]] = field(default_factory=dict)  # of the vectors whose format names each value

    def width(self, names: Iterable[str]) -> int:
        """Return the number of values in these columns, side by side."""
        return sum(self.columns[name].width for name in names)

    def outcomes(self) -> list[str]:
        """Return the columns from which rewards and ends are read."""
        return [name for name in (self.rewards, self.terminations, self.truncations, self.discounts) if name]

    def vector_names(self) -> list[str]:
        return [name for name in self.columns if name not in self.cameras]


def parts_of(root: str, names: Iterable[str]) -> list[str]:
    """Return the name `root`, or the names of its nested parts."""
    return [name for name in names if name == root or name.startswith(f"{root}/")]


def first_of(candidates: Iterable[str], names: Collection[str]) -> str | None:
    """Return the first candidate that is among the names."""
    return next((name for name in candidates if name in names), None)


def find_columns(kind: str, wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Find each by its whole name, or by a last part that only one has, such as "top" for "observation.images.top"."""
    found = []
    for name in wanted:
        if not names:
            raise InputError(f"the data has no {kind}")
        matches = [name] if name in names else [full for full in names if full.endswith((f".{name}", f"/{name}"))]
        if len(matches) != 1:
            raise unknown_name(kind, name, names)
        found += matches
    return list(dict.fromkeys(found))
