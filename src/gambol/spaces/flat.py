"""An action of any space as one flat vector, in the env's own units and in the order of the space's leaves.

This is how data sets store actions. A policy's rows (`actions.py`) and a world model's features both derive from it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.tree import KeyPath, assemble, leaf_name, leaves, pick

MAX_ACTION_VALUES = 2**16


@dataclass(frozen=True)
class ActionPart:
    """One leaf of an action space. `low` and `high` hold the inclusive range of each of its values, flattened."""

    path: KeyPath
    space: Space
    shape: tuple[int, ...]
    dtype: np.dtype
    is_choice: bool  # False for a Box, even one of whole numbers
    low: np.ndarray
    high: np.ndarray

    @property
    def name(self) -> str:
        return leaf_name("action", self.path)

    @property
    def size(self) -> int:
        return len(self.low)


class ValueRanges(NamedTuple):
    """For each value of a flat action: its least, its largest, and whether it is a categorical choice."""

    low: np.ndarray
    high: np.ndarray
    is_choice: np.ndarray


def action_parts(space: Space) -> list[ActionPart]:
    """Describe each leaf of an action space, and refuse those that hold no fixed number of values."""
    return [_part(path, leaf) for path, leaf in leaves(space)]


def value_ranges(space: Space) -> ValueRanges:
    """Return the range of each value of a flat action. The bounds are float64, and all have shape (width,)."""
    parts = action_parts(space)
    return ValueRanges(
        low=join_values(part.low for part in parts),
        high=join_values(part.high for part in parts),
        is_choice=join_values(np.full(part.size, part.is_choice) for part in parts).astype(bool),
    )


def flatten_action(space: Space, action: Any) -> np.ndarray:
    """Return the values of one action as float32 (width,)."""
    values = []
    for part in action_parts(space):
        try:
            values.append(np.asarray(pick(action, part.path), np.float32).reshape(part.size))
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"{part.name} does not fit {part.space}; got {action!r}") from None
    return np.concatenate(values)


def unflatten_action(space: Space, row: np.ndarray) -> Any:
    """Return the action of the space that is nearest to a flat row, by clipping and rounding."""
    arrays = []
    start = 0
    for part in action_parts(space):
        values = row[start : start + part.size].clip(part.low, part.high)
        if part.dtype.kind != "f":
            values = values.round()
        values = values.astype(part.dtype)
        arrays.append(values[0] if isinstance(part.space, spaces.Discrete) else values.reshape(part.shape))
        start += part.size
    return assemble(space, iter(arrays))


def one_hot(rows: np.ndarray, choices: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Expand rows (..., width) to float32 features: the continuous columns first, and then each other one one-hot.

    Column i is continuous if `choices[i]` is 0. Otherwise it holds one of `choices[i]` numbers, from `starts[i]` on.
    """
    features = [rows[..., choices == 0]]
    for column in np.flatnonzero(choices):
        levels = starts[column] + np.arange(choices[column])
        matches = rows[..., column, None] == levels
        is_known = matches.any(axis=-1)
        if not is_known.all():
            raise InputError(
                f"value {column} of an action is {rows[..., column][~is_known][0]:g}, and the model knows only the "
                f"whole numbers from {levels[0]} to {levels[-1]}"
            )
        features.append(matches)
    return np.concatenate(features, axis=-1, dtype=np.float32)


def spanned_space(choices: np.ndarray, starts: np.ndarray, low: np.ndarray, high: np.ndarray) -> Space | None:
    """The space that a row's values span. A value with 0 `choices` is continuous."""
    if len(choices) == 0:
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


def repeated_space(space: Space, times: int) -> Space:
    """The space of flat rows that hold this many actions side by side."""
    low, high, is_choice = (np.tile(side, times) for side in value_ranges(space))
    choices = np.where(is_choice, high - low + 1, 0).astype(np.int64)
    repeated = space if times == 1 else spanned_space(choices, np.where(is_choice, low, 0).astype(np.int64), low, high)
    assert repeated is not None
    return repeated


def join_values(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate flat arrays as float64. There may be none."""
    return np.concatenate([np.empty(0), *arrays], dtype=np.float64)


def _part(path: KeyPath, space: Space) -> ActionPart:
    name = leaf_name("action", path)
    shape = space.shape or ()
    size = math.prod(shape)
    if size > MAX_ACTION_VALUES:
        raise InputError(f"{name} has {size:_} values; the limit is {MAX_ACTION_VALUES:_}")
    if isinstance(space, spaces.Box):
        low = space.low.ravel()
        high = space.high.ravel()
    elif isinstance(space, spaces.MultiBinary):
        low = np.zeros(size, np.int64)
        high = np.ones(size, np.int64)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.ravel(space.start).astype(np.int64)
        high = low + np.ravel(counts).astype(np.int64) - 1
    else:
        raise InputError(
            f"{name} is a {type(space).__name__} space. Actions may be Box, Discrete, MultiDiscrete or "
            "MultiBinary, alone or in a Dict or Tuple."
        )
    is_choice = not isinstance(space, spaces.Box)
    return ActionPart(path, space, shape, np.dtype(space.dtype), is_choice, low, high)
