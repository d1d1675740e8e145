"""Observations as the rows of a replay buffer, with each frame stored once and as bytes."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from gambol.learn.replay.buffer import Arrays, ColumnType, Indices, ReplayBuffer
from gambol.spaces.observations import Field, ObservationLayout, Observations
from gambol.spaces.tree import leaves

PRIOR_MEAN = "prior_mean"
_WHITE = 255
_RGB = 3


class StateCodec:
    """Maps what a policy reads, its observation and its prior's mean, to a buffer's columns and back.

    Of a stack of `frame_stack` observations only the newest is stored, and the others come from the rows before it.
    A colour image of floats is stored as 256 levels between its bounds. Any other array keeps its own type, so a depth
    map loses nothing. The `unstacked` fields, such as the last actions, are stored whole.
    """

    def __init__(
        self, layout: ObservationLayout, *, frame_stack: int, prior_dims: int, unstacked: Sequence[Field] = ()
    ) -> None:
        self.history = frame_stack - 1  # the rows before a state that decoding reads
        self._fields = layout.fields
        self._unstacked = [field.name for field in unstacked]
        leaf_spaces = dict(leaves(layout.space))
        self._quantized = {
            field.name for field in layout.fields if _is_float_colour(field, leaf_spaces[field.path], frame_stack)
        }
        self.columns = {PRIOR_MEAN: ColumnType((prior_dims,), np.float32)}
        self.columns |= {field.name: ColumnType(field.shape, field.dtype) for field in unstacked}
        for field in layout.fields:
            shape = field.shape[1:] if self.history else field.shape
            self.columns[field.name] = ColumnType(shape, np.uint8 if field.name in self._quantized else field.dtype)

    def encode(self, observations: Observations, prior_means: np.ndarray) -> Arrays:
        """The rows for a batch of states."""
        rows = {PRIOR_MEAN: prior_means} | {name: observations[name] for name in self._unstacked}
        for field in self._fields:
            values = observations[field.name][:, -1] if self.history else observations[field.name]
            if field.name in self._quantized:
                black, white = field.bounds
                values = np.rint((values - black) * (_WHITE / (white - black))).clip(0, _WHITE).astype(np.uint8)
            rows[field.name] = values
        return rows

    def observations(self, buffer: ReplayBuffer, indices: Indices) -> Observations:
        """The observations at a flat list of indices. An episode's first one fills the stack, as it does in the env."""
        observations = {name: buffer.read(name, indices) for name in self._unstacked}
        if self.history:
            earlier = indices.positions[:, None] + np.arange(-self.history, 1)
            indices = indices.at(np.maximum(earlier, buffer.first_positions(indices)[:, None]))
        for field in self._fields:
            values = buffer.read(field.name, indices)
            if field.name in self._quantized:
                black, white = field.bounds
                values = (black + values.astype(field.dtype) * ((white - black) / _WHITE)).astype(
                    field.dtype, copy=False
                )
            observations[field.name] = values
        return observations


def _is_float_colour(field: Field, space: spaces.Space, frame_stack: int) -> bool:
    if field.image is None or field.dtype.kind != "f" or field.image.channels != _RGB * frame_stack:
        return False
    return isinstance(space, spaces.Box) and field.bounds == (float(space.low.min()), float(space.high.max()))
