"""Actions of any space as rows of numbers, as a data set stores them, and as the features that a model reads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import describe, rebuild
from gambol.spaces.tree import assemble, leaf_name, leaves, pick
from gambol.storage import Tree

MAX_CHOICES, MAX_FEATURES, LAGS = 256, 4096, 32


@dataclass(frozen=True)
class Spread:
    """Of each column. A constant one has a `std` of 1."""

    mean: np.ndarray
    std: np.ndarray
    change: np.ndarray  # the root mean square of a step's change, in units of `std`
    memory: np.ndarray  # (LAGS, columns): the correlation with the value 1, 2, … steps before
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def measure(cls, episodes: Iterable[np.ndarray], width: int) -> Self:
        count, mean, squares = 0, np.zeros(width), np.zeros(width)
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        pairs, gaps = np.zeros((LAGS, 1)), np.zeros((LAGS, width))
        for rows in (rows.astype(np.float64) for rows in episodes):
            shift, count = rows.mean(axis=0) - mean, count + len(rows)
            squares += len(rows) * (rows.var(axis=0) + shift**2 * (count - len(rows)) / count)
            mean += shift * len(rows) / count
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
            for lag in range(1, min(LAGS + 1, len(rows))):
                pairs[lag - 1] += len(rows) - lag
                gaps[lag - 1] += np.square(rows[lag:] - rows[:-lag]).sum(axis=0)
        std = np.where(high > low, np.sqrt(squares / count), 1.0)
        gaps = np.where(pairs > 0, gaps / np.maximum(pairs, 1) / std**2, 2.0)
        change = np.where(gaps[0] > 0, np.sqrt(gaps[0]), 1.0)
        return cls(*(x.astype(np.float32) for x in (mean, std, change, (1 - gaps / 2).clip(0, 1), low, high)))

    def standardize(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) / self.std).astype(np.float32)

    def restore(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.std + self.mean


@dataclass(frozen=True)
class ActionCoding:
    """Features are the continuous values of a row, and then its discrete values one-hot, all standardised."""

    space: Space | None  # of one step of the model; None without actions
    choices: np.ndarray  # for each value of a row how many it can take, or 0 if it is continuous
    starts: np.ndarray  # the first of those
    spread: Spread  # of the features

    @classmethod
    def measure(cls, episodes: Any, is_whole: Sequence[bool], recorded: Space | None, stride: int) -> Self:
        """`episodes` gives the rows of each episode each time it is called. `recorded` is the env's space, if known."""
        raw = Spread.measure(episodes(), len(is_whole))
        low, high, whole = raw.low, raw.high, np.array(is_whole, bool)
        if recorded is not None:
            known = [
                np.tile(np.concatenate(side), stride) for side in zip(*map(_range, _leaves(recorded)), strict=True)
            ]
            whole = known[2].astype(bool)
            low, high = np.where(whole, known[0], low), np.where(whole, known[1], high)
        choices = np.where(whole & (high - low < MAX_CHOICES), high - low + 1, 0).astype(np.int64)
        if (features := int(np.maximum(choices, 1).sum())) > MAX_FEATURES:
            raise InputError(f"the actions have {features:,} values and choices; the limit is {MAX_FEATURES:,}")
        starts = np.where(choices > 0, low, 0).astype(np.int64)
        space = recorded if recorded is not None and stride == 1 else _space(choices, starts, low, high)
        coding = cls(space, choices, starts, raw)
        return cls(space, choices, starts, Spread.measure(map(coding._expand, episodes()), features))

    @property
    def width(self) -> int:
        return len(self.choices)

    @property
    def features(self) -> int:
        return len(self.spread.mean)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self.spread.standardize(self._expand(rows))

    def decode(self, features: np.ndarray) -> np.ndarray:
        """The nearest rows that lie within the range of the training data."""
        values = self.spread.restore(features)
        rows, at = np.empty((*features.shape[:-1], self.width), np.float32), int((self.choices == 0).sum())
        rows[..., self.choices == 0] = values[..., :at].clip(self.spread.low[:at], self.spread.high[:at])
        for column in np.flatnonzero(self.choices):
            part = slice(at, at := at + self.choices[column])
            scores = np.where(self.spread.high[part] > 0, values[..., part], -np.inf)
            rows[..., column] = self.starts[column] + scores.argmax(axis=-1)
        return rows

    def _expand(self, rows: np.ndarray) -> np.ndarray:
        parts = [rows[..., self.choices == 0]]
        for column in np.flatnonzero(self.choices):
            levels = self.starts[column] + np.arange(self.choices[column])
            parts.append(rows[..., column, None] == levels)
            if not (is_known := parts[-1].any(axis=-1)).all():
                raise InputError(
                    f"value {column} of an action is {rows[..., column][~is_known][0]:g}, and the model knows only the "
                    f"whole numbers from {levels[0]} to {levels[-1]}"
                )
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def state_dict(self) -> Tree:
        space = None if self.space is None else describe(self.space)
        return {"space": space, "choices": self.choices, "starts": self.starts, "spread": vars(self.spread)}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        space = None if state["space"] is None else rebuild(state["space"])
        return cls(space, state["choices"], state["starts"], Spread(**state["spread"]))


def to_row(space: Space, action: Any) -> np.ndarray:
    """An action's values, in the order of a recording's."""
    parts = []
    for path, leaf in leaves(space):
        try:
            parts.append(np.asarray(pick(action, path), np.float32).reshape(math.prod(leaf.shape or ())))
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"{leaf_name('action', path)} does not fit {leaf}; got {action!r}") from None
    return np.concatenate(parts)


def from_row(space: Space, row: np.ndarray) -> Any:
    parts, at = [], 0
    for leaf in _leaves(space):
        low, high, _ = _range(leaf)
        values = row[at : (at := at + len(low))].clip(low, high)
        values = (values if np.dtype(leaf.dtype).kind == "f" else values.round()).astype(leaf.dtype)
        parts.append(values[0] if isinstance(leaf, spaces.Discrete) else values.reshape(leaf.shape or ()))
    return assemble(space, iter(parts))


def row_width(space: Space) -> int:
    return sum(math.prod(leaf.shape or ()) for leaf in _leaves(space))


def _leaves(space: Space) -> list[Space]:
    return [leaf for _, leaf in leaves(space)]


def _range(leaf: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each value its least, its largest, and whether it is a choice."""
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel(), leaf.high.ravel(), np.zeros(leaf.low.size)
    counts = np.full(leaf.shape, 2) if isinstance(leaf, spaces.MultiBinary) else getattr(leaf, "nvec", None)
    counts = np.ravel(leaf.n if counts is None else counts)
    starts = np.ravel(getattr(leaf, "start", 0)) + 0 * counts
    return starts, starts + counts - 1, np.ones(len(counts))


def _space(choices: np.ndarray, starts: np.ndarray, low: np.ndarray, high: np.ndarray) -> Space | None:
    """For data that names none: what its values span."""
    if not len(choices):
        return None
    if not choices.any():
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if choices.all() and len(choices) > 1:
        return spaces.MultiDiscrete(choices, start=starts)
    parts = [
        spaces.Discrete(count, start=start) if count else spaces.Box(float(least), float(most), (1,))
        for count, start, least, most in zip(choices, starts, low, high, strict=True)
    ]
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)
