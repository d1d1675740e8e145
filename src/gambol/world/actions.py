"""The features that a model reads for an action: the encoding of `spaces/`, standardised on the training data.

A row is one action's values as a data set stores them. With a stride, it holds the actions of all skipped frames.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import describe, rebuild
from gambol.spaces.flat import one_hot, spanned_space, value_ranges
from gambol.spaces.tree import map_leaves
from gambol.storage import Tree
from gambol.world.statistics import ColumnStats

MAX_CHOICES = 256  # whole numbers with a wider range count as continuous
MAX_FEATURES = 4096

EpisodeRows = Callable[[], Iterable[np.ndarray]]  # gives each episode's rows anew at each call


@dataclass(frozen=True, kw_only=True)
class ActionFeatures:
    """Turns rows into features and back. Features are the continuous values, and then the discrete ones one-hot."""

    space: Space | None  # of one step of the model; None without actions
    choices: np.ndarray  # for each value of a row how many it can take, or 0 if it is continuous
    starts: np.ndarray  # the first of those choices
    stats: ColumnStats  # of the features

    @classmethod
    def measure(cls, episodes: EpisodeRows, is_whole: Sequence[bool], recorded: Space | None, *, stride: int) -> Self:
        """`is_whole` marks the values that are stored as integers, and `recorded` is the env's space, if known."""
        observed = ColumnStats.measure(episodes(), len(is_whole))
        low = observed.low
        high = observed.high
        is_choice = np.array(is_whole, bool)
        if recorded is not None:
            known_low, known_high, is_choice = (np.tile(side, stride) for side in value_ranges(recorded))
            low = np.where(is_choice, known_low, low)
            high = np.where(is_choice, known_high, high)
        choices = np.where(is_choice & (high - low < MAX_CHOICES), high - low + 1, 0).astype(np.int64)
        starts = np.where(choices > 0, low, 0).astype(np.int64)
        space = recorded if recorded is not None and stride == 1 else spanned_space(choices, starts, low, high)
        return cls(space=space, choices=choices, starts=starts, stats=_feature_stats(episodes, choices, starts))

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return len(self.choices)

    @property
    def features(self) -> int:
        return len(self.stats.mean)

    @property
    def one_hot_parts(self) -> list[slice]:
        """For each discrete value of a row, the features that hold it."""
        return list(_one_hot_parts(self.choices).values())

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self.stats.standardize(one_hot(rows, self.choices, self.starts))

    def decode(self, features: np.ndarray) -> np.ndarray:
        """The nearest rows that lie within the range of the training data."""
        values = self.stats.restore(features)
        rows = np.empty((*features.shape[:-1], self.width), np.float32)
        is_continuous = self.choices == 0
        continuous = slice(is_continuous.sum())
        rows[..., is_continuous] = values[..., continuous].clip(self.stats.low[continuous], self.stats.high[continuous])
        for column, part in _one_hot_parts(self.choices).items():
            was_taken = self.stats.high[part] > 0
            rows[..., column] = self.starts[column] + np.where(was_taken, values[..., part], -np.inf).argmax(axis=-1)
        return rows

    def widened(self, other: "ActionFeatures", episodes: EpisodeRows) -> "ActionFeatures":
        """These features, with bounds and choices that also cover other data, which `other` was measured on.

        Every present feature keeps its standardisation, so a model's weights keep their meaning.
        """
        if self.space is None or other.space is None:
            return self
        low, high, _ = value_ranges(self.space)
        other_low, other_high, _ = value_ranges(other.space)
        low = np.minimum(low, other_low)
        high = np.maximum(high, other_high)
        is_choice = self.choices > 0
        if (high - low >= MAX_CHOICES)[is_choice].any():
            raise InputError(
                f"the model's actions are choices, and with this data one would have more than {MAX_CHOICES}. "
                "Train a new model, without --init."
            )
        choices = np.where(is_choice, high - low + 1, 0).astype(np.int64)
        starts = np.where(is_choice, low, 0).astype(np.int64)
        new_stats = _feature_stats(episodes, choices, starts)
        stats = self.stats.spread_over(self.positions_among(choices, starts), len(new_stats.mean)).widened(new_stats)
        return ActionFeatures(space=_with_bounds(self.space, low, high), choices=choices, starts=starts, stats=stats)

    def positions_among(self, choices: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Where each present feature lies among those of an encoding with more choices."""
        positions = [np.arange((self.choices == 0).sum())]
        for column, part in _one_hot_parts(choices).items():
            positions.append(part.start + self.starts[column] - starts[column] + np.arange(self.choices[column]))
        return np.concatenate(positions)

    def state_dict(self) -> Tree:
        space = None if self.space is None else describe(self.space)
        return {"space": space, "choices": self.choices, "starts": self.starts, "spread": self.stats.state_dict()}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(
            space=None if state["space"] is None else rebuild(state["space"]),
            choices=state["choices"],
            starts=state["starts"],
            stats=ColumnStats.from_state(state["spread"]),
        )


def _feature_stats(episodes: EpisodeRows, choices: np.ndarray, starts: np.ndarray) -> ColumnStats:
    features = int(np.maximum(choices, 1).sum())
    if features > MAX_FEATURES:
        raise InputError(f"the actions have {features:,} values and choices; the limit is {MAX_FEATURES:,}")
    return ColumnStats.measure((one_hot(rows, choices, starts) for rows in episodes()), features)


def _one_hot_parts(choices: np.ndarray) -> dict[int, slice]:
    """For each discrete column of a row, the features that hold it."""
    ends = (choices == 0).sum() + np.cumsum(choices)
    return {int(column): slice(ends[column] - choices[column], ends[column]) for column in np.flatnonzero(choices)}


def _with_bounds(space: Space, low: np.ndarray, high: np.ndarray) -> Space:
    """A space of the same structure, whose values in the order of a row have these bounds."""
    first = 0

    def rebound(leaf: Any) -> Space:
        """Give a leaf the next bounds of the row. The leaves must come in their order."""
        nonlocal first
        part = slice(first, first + math.prod(leaf.shape))
        first = part.stop
        own_low, own_high, _ = value_ranges(leaf)
        if np.array_equal(own_low, low[part]) and np.array_equal(own_high, high[part]):
            return leaf
        least = low[part].reshape(leaf.shape)
        most = high[part].reshape(leaf.shape)
        if isinstance(leaf, spaces.Box):
            dtype = leaf.low.dtype if leaf.low.dtype.kind == "f" else np.dtype(np.float32)
            return spaces.Box(least.astype(dtype), most.astype(dtype), dtype=dtype.type)
        if isinstance(leaf, spaces.Discrete):
            return spaces.Discrete(int(most - least + 1), start=int(least))
        return spaces.MultiDiscrete((most - least + 1).astype(np.int64), start=least.astype(np.int64))

    return map_leaves(space, rebound)
