"""Observations as named arrays, each in its own dtype, with a leading axis for envs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import MAX_VALUES, is_text
from gambol.spaces.images import Image, find_image
from gambol.spaces.precision import FLOAT32_MAX, PrecisionMonitor, fits_float32
from gambol.spaces.tree import KeyPath, assemble, leaf_name, leaves, pick

Observations = dict[str, np.ndarray]
MAX_FEATURES = 2**20

_UNIT_RANGE = (0.0, 1.0)
_MAX_INTENSITY_RANGE = 2**17  # Wider bounds than those of 16-bit images only stand for "no bound".
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_ALWAYS_RESOLVED = 32.0  # Below this size, float32 resolves every change that standardising would show.


class BadObservationError(InputError):
    """An observation does not fit its space. `row` says which of the batch, where that is known."""

    def __init__(self, cause: str, row: int | None = None) -> None:
        super().__init__(cause)
        self.row = row


@dataclass(frozen=True)
class Field:
    """One array of an observation. Each entry of a categorical one takes `counts` values, from `starts` on."""

    name: str
    path: KeyPath
    shape: tuple[int, ...]
    dtype: np.dtype
    counts: np.ndarray | None = None
    starts: np.ndarray | None = None
    image: Image | None = None
    bounds: tuple[float, float] = _UNIT_RANGE  # of an image's intensities

    @property
    def features(self) -> int:
        """The length of the field as a flat vector, with categorical entries one-hot."""
        return math.prod(self.shape) if self.counts is None else int(self.counts.sum())

    def example(self, count: int) -> np.ndarray:
        """Return a batch of valid values: zeros, or each entry's first category."""
        rows = np.zeros((count, *self.shape), self.dtype)
        if self.starts is not None:
            rows[:] = self.starts.reshape(self.shape)
        return rows


class ObservationLayout:
    """Turns an env's observations, however they are nested, into checked arrays by name.

    `fields` describes the arrays. Text and arrays with no entries have no field, and `left_out` names the text.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        fields = [_field(path, leaf) for path, leaf in leaves(space) if not is_text(leaf)]
        self.fields = [field for field in fields if field.features]
        self.left_out = [leaf_name("observation", path) for path, leaf in leaves(space) if is_text(leaf)]
        self.features = sum(field.features for field in self.fields)
        self._empty_fields = [field for field in fields if not field.features]
        self._monitors: dict[str, PrecisionMonitor] = {}
        if not self.features:
            raise InputError(f"the observation space {space} holds no numbers to learn from")
        vector_features = sum(field.features for field in self.fields if field.image is None)
        if vector_features > MAX_FEATURES:
            raise InputError(f"an observation has {vector_features:_} features; the limit is {MAX_FEATURES:_}")
        largest = max(math.prod(field.shape) for field in self.fields)
        if largest > MAX_VALUES:
            raise InputError(f"an image has {largest:_} values; the limit is {MAX_VALUES:_}. Make it smaller.")

    def signature(self) -> list[str]:
        """Return what must agree for one policy to read two spaces. Float widths and the bounds of vectors need not."""
        lines = []
        for field in self.fields:
            line = f"{field.name} of shape {field.shape}"
            if field.counts is not None:
                line += f" with {field.counts} values from {field.starts}"
            if field.image is not None:
                line += f" within {field.bounds}"
            lines.append(line)
        return lines

    def empty(self, *leading: int) -> Observations:
        """Allocate an array for each field, with the `leading` axes."""
        return {field.name: np.empty((*leading, *field.shape), field.dtype) for field in self.fields}

    def nest(self, observations: Observations) -> Any:
        """Nest the arrays as the space is nested. Text becomes None."""
        arrays = dict(observations)
        first = self.fields[0]
        for field in self._empty_fields:
            shape = arrays[first.name].shape
            leading = shape[: len(shape) - len(first.shape)]
            arrays[field.name] = np.empty((*leading, *field.shape), field.dtype)
        return assemble(self.space, (arrays.get(leaf_name("observation", path)) for path, _ in leaves(self.space)))

    def stack(self, observations: Sequence[Any]) -> Observations:
        """Copy and check single observations."""
        batch = {}
        for field in self.fields:
            rows = [pick_field(item, field) for item in observations] if field.path else observations
            batch[field.name] = self._checked(rows, field, len(observations))
        return batch

    def from_batch(self, observation: Any, count: int) -> Observations:
        """Copy and check observations that are batched as a vector env batches them."""
        return {field.name: self._checked(pick_field(observation, field), field, count) for field in self.fields}

    def batch_size(self, observation: Any) -> int | None:
        """Return how many observations a value holds, or None if it is a single one."""
        field = self.fields[0]
        value = pick_field(observation, field)
        try:
            shape = np.shape(value)
        except ValueError:  # The value is ragged, as the (observation, info) of a reset is. `stack` will say so.
            return None
        return shape[0] if len(shape) == len(field.shape) + 1 else None

    def check_precision(self, observations: Observations) -> None:
        """Give a notice, once for each field, if its changes are too fine for float32. Any leading axes will do."""
        for field in self.fields:
            if field.counts is None and not fits_float32(field.dtype):
                self._monitor(field).update(observations[field.name])

    def _monitor(self, field: Field) -> PrecisionMonitor:
        if field.name not in self._monitors:
            self._monitors[field.name] = PrecisionMonitor(field.name, field.shape)
        return self._monitors[field.name]

    def _checked(self, rows: Any, field: Field, count: int) -> np.ndarray:
        """Copy `count` values of a field into one array of its dtype, and refuse any that the copy would corrupt."""
        batch = _as_array(rows, field, count)
        if batch.dtype.kind == "f" or field.dtype.kind == "f":
            magnitude = _checked_magnitude(batch, field)
            # An env may give wider numbers than its space declares. Then their detail is lost right here.
            if magnitude > _ALWAYS_RESOLVED and field.dtype == np.float32 and not fits_float32(batch.dtype):
                self._monitor(field).update(batch)
        if field.counts is not None:
            _check_categories(batch, field)
        if batch.dtype == field.dtype:
            return batch
        return batch.astype(field.dtype) if field.dtype.kind == "f" else _as_whole_numbers(batch, field)


def join_observations(parts: Sequence[Observations]) -> Observations:
    """Concatenate batches along their first axis."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def pick_field(observation: Any, field: Field) -> Any:
    """Return a field's value from a nested observation."""
    try:
        return pick(observation, field.path)
    except (KeyError, IndexError, TypeError):
        raise BadObservationError(f"{field.name} is missing") from None


def _as_array(rows: Any, field: Field, count: int) -> np.ndarray:
    try:
        batch = np.array(rows)
    except (ValueError, TypeError) as error:
        raise BadObservationError(f"{field.name} is not an array of shape {field.shape}: {error}") from None
    if batch.dtype.kind not in "fiub":
        raise BadObservationError(f"{field.name} holds {batch.dtype} values, not numbers")
    if batch.shape != (count, *field.shape):
        raise BadObservationError(f"{field.name} has shape {batch.shape[1:]}, but its space has {field.shape}")
    return batch


def _checked_magnitude(batch: np.ndarray, field: Field) -> float:
    """Return the largest absolute value. Refuse one that is not finite, in the field's dtype or in float32."""
    is_half = field.dtype.itemsize == 2 and field.dtype.kind == "f"
    limit = _FLOAT16_MAX if is_half else FLOAT32_MAX
    magnitude = float(np.abs(batch).max(initial=0))
    if magnitude <= limit:
        return magnitude
    is_bad = ~(np.abs(batch.astype(np.float64)) <= limit)
    row, *entry = np.argwhere(is_bad)[0].tolist()
    value = batch[is_bad][0]
    cause = f"{field.name}{entry or ''} is {value}"
    if np.isfinite(value):
        cause += ", which overflows its space's float16" if is_half else ", which overflows float32"
    raise BadObservationError(cause, row)


def _check_categories(batch: np.ndarray, field: Field) -> None:
    offsets = batch.reshape(len(batch), math.prod(field.shape)) - field.starts
    is_outside = (offsets < 0) | (offsets >= field.counts)
    if is_outside.any():
        row = int(is_outside.any(axis=1).argmax())
        raise BadObservationError(f"{field.name} is {batch[row]}, which lies outside its space", row)


def _as_whole_numbers(batch: np.ndarray, field: Field) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        stored = batch.astype(field.dtype)
    is_changed = stored != batch
    if is_changed.any():
        row = int(np.argwhere(is_changed)[0, 0])
        raise BadObservationError(f"{field.name} holds {batch[is_changed][0]}, but its space is of {field.dtype}", row)
    return stored


def _intensity_bounds(space: Space) -> tuple[float, float]:
    """Return an image's range. Without a finite one it is (0, 1), so that scaling changes nothing."""
    if not isinstance(space, spaces.Box):
        return _UNIT_RANGE
    low = float(space.low.min())
    high = float(space.high.max())
    return (low, high) if 0 < high - low < _MAX_INTENSITY_RANGE else _UNIT_RANGE


def _field(path: KeyPath, space: Space) -> Field:
    name = leaf_name("observation", path)
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(
            f"{name} is a {type(space).__name__} space, which has no fixed size. Wrap the env so that it gives "
            "Box, Discrete, MultiDiscrete or MultiBinary values, alone or in a Dict or Tuple."
        )
    field = Field(name, path, space.shape or (), np.dtype(space.dtype), image=find_image(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return replace(field, counts=np.ravel(counts).astype(np.int64), starts=np.ravel(space.start).astype(np.int64))
    return field if field.image is None else replace(field, bounds=_intensity_bounds(space))
