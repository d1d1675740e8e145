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
from gambol.spaces.tree import KeyPath, assemble, leaf_name, leaves, pick

Observations = dict[str, np.ndarray]
MAX_FEATURES = 2**20


class BadObservationError(InputError):
    """An observation does not fit its space. `row` says which of the batch, where that is known."""

    def __init__(self, cause: str, row: int | None = None) -> None:
        super().__init__(cause)
        self.row = row


@dataclass(frozen=True)
class Field:
    """One array of an observation. A categorical one has `counts` values per entry, from `starts` on."""

    name: str
    path: KeyPath
    shape: tuple[int, ...]
    dtype: np.dtype
    counts: np.ndarray | None = None
    starts: np.ndarray | None = None
    image: Image | None = None
    bounds: tuple[float, float] = (0.0, 1.0)  # of an image's intensities

    @property
    def features(self) -> int:
        return math.prod(self.shape) if self.counts is None else int(self.counts.sum())


class ObservationLayout:
    def __init__(self, space: Space) -> None:
        self.space = space
        self.fields = [_field(path, leaf) for path, leaf in leaves(space) if not is_text(leaf)]
        self.left_out = [leaf_name("observation", path) for path, leaf in leaves(space) if is_text(leaf)]
        self.features = sum(field.features for field in self.fields)
        if not self.features:
            raise InputError(f"the observation space {space} holds no numbers to learn from")
        if (flat := sum(field.features for field in self.fields if field.image is None)) > MAX_FEATURES:
            raise InputError(f"an observation has {flat:_} features; the limit is {MAX_FEATURES:_}")
        if (largest := max(math.prod(field.shape) for field in self.fields)) > MAX_VALUES:
            raise InputError(f"an image has {largest:_} values; the limit is {MAX_VALUES:_}. Make it smaller.")

    def signature(self) -> list[str]:
        """What must agree for one policy to read both spaces. Float widths and the bounds of vectors need not."""
        return [
            f"{field.name} of shape {field.shape}"
            + ("" if field.counts is None else f" with {field.counts} values from {field.starts}")
            + ("" if field.image is None else f" within {field.bounds}")
            for field in self.fields
        ]

    def empty(self, *leading: int) -> Observations:
        return {field.name: np.empty((*leading, *field.shape), field.dtype) for field in self.fields}

    def nest(self, observations: Observations) -> Any:
        """The arrays, nested as the space is. Text is None."""
        arrays = (observations.get(leaf_name("observation", path)) for path, _ in leaves(self.space))
        return assemble(self.space, arrays)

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
        """How many observations a value holds, or None if it is a single one."""
        field = self.fields[0]
        value = pick_field(observation, field)
        try:
            shape = np.shape(value)
        except ValueError:  # ragged, as the (observation, info) of a reset is; `stack` will say so
            return None
        return shape[0] if len(shape) == len(field.shape) + 1 else None

    @staticmethod
    def _checked(rows: Any, field: Field, count: int) -> np.ndarray:
        try:
            batch = np.array(rows)
        except (ValueError, TypeError) as error:
            raise BadObservationError(f"{field.name} is no array of shape {field.shape}: {error}") from None
        if batch.dtype.kind not in "fiub":
            raise BadObservationError(f"{field.name} holds {batch.dtype} values, not numbers")
        if batch.shape != (count, *field.shape):
            raise BadObservationError(f"{field.name} has shape {batch.shape[1:]}, but its space has {field.shape}")
        if batch.dtype.kind == "f" and not (finite := np.isfinite(batch)).all():
            row, *entry = np.argwhere(~finite)[0].tolist()
            raise BadObservationError(f"{field.name}{entry or ''} is {batch[~finite][0]}", row)
        if field.counts is not None:
            offsets = batch.reshape(count, -1) - field.starts
            if (outside := (offsets < 0) | (offsets >= field.counts)).any():
                row = int(outside.any(axis=1).argmax())
                raise BadObservationError(f"{field.name} is {batch[row]}, which lies outside its space", row)
        stored = batch.astype(field.dtype, copy=False)
        if stored is not batch and field.dtype.kind != "f" and (lost := stored != batch).any():
            row = int(np.argwhere(lost)[0, 0])
            raise BadObservationError(f"{field.name} holds {batch[lost][0]}, but its space is of {field.dtype}", row)
        return stored


def join_observations(parts: Sequence[Observations]) -> Observations:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def pick_field(observation: Any, field: Field) -> Any:
    try:
        return pick(observation, field.path)
    except (KeyError, IndexError, TypeError):
        raise BadObservationError(f"{field.name} is missing") from None


def _intensity_bounds(space: Space) -> tuple[float, float]:
    """(0, 1), which changes nothing, if the space has no finite range."""
    low, high = (float(space.low.min()), float(space.high.max())) if isinstance(space, spaces.Box) else (0.0, 1.0)
    return (low, high) if 0 < high - low < 2**17 else (0.0, 1.0)


def _field(path: KeyPath, space: Space) -> Field:
    name = leaf_name("observation", path)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        field, image = Field(name, path, space.shape, np.dtype(space.dtype)), find_image(space)
        return field if image is None else replace(field, image=image, bounds=_intensity_bounds(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        counts, starts = (np.ravel(numbers).astype(np.int64) for numbers in (counts, space.start))
        return Field(name, path, space.shape or (), np.dtype(space.dtype), counts, starts, find_image(space))
    raise InputError(
        f"{name} is a {type(space).__name__} space, which has no fixed size. Wrap the env so that it gives "
        "Box, Discrete, MultiDiscrete or MultiBinary values, alone or in a Dict or Tuple."
    )
