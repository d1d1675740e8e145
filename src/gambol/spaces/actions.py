"""Actions as a policy gives them: float32 rows of continuous values scaled to [-1, 1], then one index per branch."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import describe
from gambol.spaces.flat import MAX_ACTION_VALUES, ActionPart, action_parts, join_values
from gambol.spaces.tree import assemble, pick

MAX_OUTPUTS = MAX_ACTION_VALUES
_UNBOUNDED = 1e15  # Envs also write "no bound" as the dtype's largest number.


class ActionLayout:
    """Maps a policy's rows to actions of the space, and back.

    A row holds `dims` continuous values, and then the chosen index of each categorical branch. A continuous value with
    two finite bounds is scaled to [-1, 1]. Any other keeps its units, and is shifted if 0 lies outside its range.

    Attributes:
        parts: The leaves of the space.
        columns: Where each part lies in a row.
        names: The name of each column.
        branches: The number of choices in each branch.
        width: The length of a row.
        outputs: The number of means and logits that a policy needs, which is also the number of noise channels.
        logit_columns: Where each branch's logits lie among those outputs.
        mask_columns: Where each branch's flags lie in an action mask.
        low, high: The bounds of the continuous values, in the env's units. `unit_low` and `unit_high` are in a row's.
        is_whole: Which continuous values are rounded, because their Box is of whole numbers.
        centre, scale: A continuous value in the env's units is `centre + scale * row`.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.parts = action_parts(space)
        boxes = [part for part in self.parts if not part.is_choice]
        choices = [part for part in self.parts if part.is_choice]
        self.dims = sum(part.size for part in boxes)
        self.branches = tuple(count for part in choices for count in (part.high - part.low + 1).tolist())
        self.width = self.dims + len(self.branches)
        self.outputs = self.dims + sum(self.branches)
        if not 1 <= self.outputs <= MAX_OUTPUTS:
            raise InputError(f"the actions have {self.outputs:_} values and choices; 1 to {MAX_OUTPUTS:_} are allowed")

        self.names: list[str] = []
        columns_by_path = {}
        for part in boxes + choices:
            columns_by_path[part.path] = slice(len(self.names), len(self.names) + part.size)
            self.names += _value_names(part)
        self.columns = [columns_by_path[part.path] for part in self.parts]
        edges = accumulate(self.branches, initial=self.dims)
        self.logit_columns = [slice(start, stop) for start, stop in pairwise(edges)]
        self.mask_columns = [slice(start, stop) for start, stop in pairwise(accumulate(self.branches, initial=0))]
        self._scale_boxes(boxes)

    def _scale_boxes(self, boxes: list[ActionPart]) -> None:
        self.low = join_values(box.low for box in boxes)
        self.high = join_values(box.high for box in boxes)
        self.is_whole = join_values(np.full(box.size, box.dtype.kind != "f") for box in boxes).astype(bool)
        self._any_whole = bool(self.is_whole.any())
        self.bounded = (self.low > -_UNBOUNDED) & (self.high < _UNBOUNDED)
        self.varies = self.high > self.low
        finite_low = np.maximum(self.low, -_UNBOUNDED)
        finite_high = np.minimum(self.high, _UNBOUNDED)
        self.centre = np.where(self.bounded, (finite_low + finite_high) / 2, np.clip(0, self.low, self.high))
        self.scale = np.where(self.bounded & self.varies, (finite_high - finite_low) / 2, 1.0)
        self.unit_low = ((finite_low - self.centre) / self.scale).astype(np.float32)
        self.unit_high = ((finite_high - self.centre) / self.scale).astype(np.float32)

    def signature(self) -> Any:
        """Return what must agree for one policy to act in two spaces."""
        return describe(self.space)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Return the continuous values (..., dims) as the env gets them: in its units, clipped and rounded."""
        values = rows[..., : self.dims] * self.scale + self.centre
        values = np.minimum(np.maximum(values, self.low), self.high)
        return np.where(self.is_whole, np.rint(values), values) if self._any_whole else values

    def jitter(self, rows: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the mean of ((a − previous) / (high − low))² over the values that vary. An unbounded one spans 2."""
        change = (self.values(rows) - self.values(previous)) / (2 * self.scale)
        return np.square(change).sum(axis=-1) / max(1, self.varies.sum())

    def to_batch(self, rows: np.ndarray, leading: tuple[int, ...] | None = None) -> Any:
        """Turn rows (count, width) into actions as a vector env takes them, or with other `leading` axes."""
        arrays = self._arrays(rows)
        if leading is not None:
            arrays = [array.reshape(leading + array.shape[1:]) for array in arrays]
        return assemble(self.space, iter(arrays))

    def to_rows(self, actions: Any, leading: tuple[int, ...]) -> np.ndarray:
        """Turn actions with the `leading` axes into rows. This inverts `to_batch`, except for its clipping."""
        rows = np.empty((math.prod(leading), self.width))
        for part, columns in zip(self.parts, self.columns, strict=True):
            try:
                array = np.asarray(pick(actions, part.path))
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{part.name} is missing") from None
            if array.shape != leading + part.shape:
                raise InputError(f"{part.name} has shape {array.shape}; expected {leading + part.shape}")
            flat = array.reshape(len(rows), part.size)
            if part.is_choice:
                rows[:, columns] = flat - part.low
            else:
                rows[:, columns] = (flat - self.centre[columns]) / self.scale[columns]
        return rows.astype(np.float32)

    def to_list(self, rows: np.ndarray) -> Sequence[Any]:
        """Turn each row into one action of the space."""
        by_part = []
        for part, array in zip(self.parts, self._arrays(rows), strict=True):
            if part.is_choice or part.shape:
                by_part.append(list(array))
            else:  # Indexing gives scalars, which a Box of shape () does not contain.
                by_part.append([np.asarray(value) for value in array])
        if not isinstance(self.space, spaces.Dict | spaces.Tuple):
            return by_part[0]
        return [assemble(self.space, iter(values)) for values in zip(*by_part, strict=True)]

    def _arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return one array (count, *shape) for each part, in its own dtype."""
        values = self.values(rows) if self.dims else rows
        arrays = []
        for part, columns in zip(self.parts, self.columns, strict=True):
            flat = rows[:, columns].astype(np.int64) + part.low if part.is_choice else values[:, columns]
            arrays.append(flat.astype(part.dtype).reshape(len(rows), *part.shape))
        return arrays


def _value_names(part: ActionPart) -> list[str]:
    if part.size == 1:
        return [part.name]
    return [f"{part.name}{list(index)}" for index in np.ndindex(part.shape)]
