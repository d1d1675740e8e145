"""Actions as flat float32 rows: continuous values scaled to [-1, 1], then one index per categorical branch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import describe
from gambol.spaces.tree import assemble, leaf_name, leaves, pick

MAX_OUTPUTS = 2**16
_UNBOUNDED = 1e15  # envs write "no bound" as the dtype's largest number, too


@dataclass(frozen=True)
class _Part:
    shape: tuple[int, ...]
    dtype: np.dtype
    columns: slice  # among the continuous values, or among the branches
    starts: np.ndarray | None  # None for a Box


class ActionLayout:
    """Maps a policy's rows to actions of the space.

    A dimension with two finite bounds is scaled. Any other keeps its units, shifted if 0 is outside it.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._parts: list[_Part] = []
        self.names: list[str] = []  # of the continuous values, then of the branches
        branch_names: list[str] = []
        counts: list[int] = []
        boxes: list[spaces.Box] = []
        for path, leaf in leaves(space):
            name = leaf_name("action", path)
            if not isinstance(leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
                raise InputError(
                    f"{name} is a {type(leaf).__name__} space. Actions may be Box, Discrete, MultiDiscrete or "
                    "MultiBinary, alone or in a Dict or Tuple."
                )
            shape = leaf.shape or ()
            if (size := math.prod(shape)) > MAX_OUTPUTS:
                raise InputError(f"{name} has {size:_} values; the limit is {MAX_OUTPUTS:_}")
            names, starts = self.names, None
            if isinstance(leaf, spaces.Box):
                boxes.append(leaf)
            else:
                names, starts = branch_names, np.ravel(getattr(leaf, "start", 0)).astype(np.int64)
                counts += _counts(leaf)
            self._parts.append(_Part(shape, np.dtype(leaf.dtype), slice(len(names), len(names) + size), starts))
            names += [name + (str(list(index)) if size > 1 else "") for index in np.ndindex(shape)]

        self.dims = len(self.names)
        self.names += branch_names
        self.branches = tuple(counts)
        self.width = self.dims + len(counts)
        self.outputs = self.dims + sum(counts)  # of the policy, and channels of its noise
        if not 1 <= self.outputs <= MAX_OUTPUTS:
            raise InputError(f"the actions have {self.outputs:_} values and choices; 1 to {MAX_OUTPUTS:_} are allowed")
        self._scale_boxes(boxes)

    def _scale_boxes(self, boxes: list[spaces.Box]) -> None:
        low = self._low = np.array([bound for box in boxes for bound in box.low.flat], np.float64)
        high = self._high = np.array([bound for box in boxes for bound in box.high.flat], np.float64)
        self._whole = np.array([box.low.dtype.kind != "f" for box in boxes for _ in box.low.flat], bool)
        self._rounds = bool(self._whole.any())
        self.bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        self.varies = high > low
        near_low, near_high = np.maximum(low, -_UNBOUNDED), np.minimum(high, _UNBOUNDED)
        self.centre = np.where(self.bounded, (near_low + near_high) / 2, np.clip(0, low, high))
        self.scale = np.where(self.bounded & self.varies, (near_high - near_low) / 2, 1.0)
        self.unit_low = ((near_low - self.centre) / self.scale).astype(np.float32)
        self.unit_high = ((near_high - self.centre) / self.scale).astype(np.float32)

    def signature(self) -> Any:
        """What must agree for one policy to act in both spaces."""
        return describe(self.space)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The continuous values as the env gets them, in its units: (..., dims)."""
        values = np.minimum(np.maximum(rows[..., : self.dims] * self.scale + self.centre, self._low), self._high)
        return np.where(self._whole, np.rint(values), values) if self._rounds else values

    def jitter(self, rows: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """The mean of ((a − previous) / (high − low))² over the dimensions that can vary. An unbounded one spans 2."""
        change = (self.values(rows) - self.values(previous)) / (2 * self.scale)
        return np.square(change).sum(axis=-1) / max(1, self.varies.sum())

    def to_batch(self, rows: np.ndarray, leading: tuple[int, ...] = (-1,)) -> Any:
        """Actions as a vector env takes them, or with other `leading` axes."""
        return assemble(self.space, (array.reshape(leading + array.shape[1:]) for array in self._arrays(rows)))

    def to_rows(self, actions: Any, leading: tuple[int, ...]) -> np.ndarray:
        """The inverse of `to_batch`, but for the clipping."""
        rows = np.empty((math.prod(leading), self.width))
        for part, (path, _) in zip(self._parts, leaves(self.space), strict=True):
            name = leaf_name("action", path)
            try:
                array = np.asarray(pick(actions, path))
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{name} is missing") from None
            if array.shape != leading + part.shape:
                raise InputError(f"{name} has shape {array.shape}; expected {leading + part.shape}")
            flat = array.reshape(len(rows), math.prod(part.shape))
            if part.starts is None:
                rows[:, part.columns] = (flat - self.centre[part.columns]) / self.scale[part.columns]
            else:
                rows[:, self.dims :][:, part.columns] = flat - part.starts
        return rows.astype(np.float32)

    def to_list(self, rows: np.ndarray) -> Sequence[Any]:
        """One action of the space for each row."""
        # Indexing a batch of shape-() Box actions would give scalars, which that space does not contain.
        columns = [
            [np.asarray(value) for value in array] if part.starts is None and not part.shape else list(array)
            for part, array in zip(self._parts, self._arrays(rows), strict=True)
        ]
        if not isinstance(self.space, spaces.Dict | spaces.Tuple):
            return columns[0]
        return [assemble(self.space, iter(parts)) for parts in zip(*columns, strict=True)]

    def _arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        values = self.values(rows) if self.dims else rows
        arrays = []
        for part in self._parts:
            if part.starts is None:
                flat = values[:, part.columns]
            else:
                flat = rows[:, self.dims :][:, part.columns].astype(np.int64) + part.starts
            arrays.append(flat.astype(part.dtype).reshape(len(rows), *part.shape))
        return arrays


def _counts(space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
