"""A policy's `Trunk` on the compiled path: its cameras, and then its memory."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gambol.learn.compiled import memory
from gambol.learn.compiled.cameras import CompiledCamera
from gambol.learn.compiled.memory import CompiledMemory, Packing, pack_sequences, single_steps
from gambol.policy.trunk import PolicyInputs, Trunk

_MOST_ROWS_AT_A_TIME = 256
_MOST_VALUES_AT_A_TIME = 2**21  # of the images, which with their activations then stay in the last-level cache


class TrunkInputs(NamedTuple):
    """`PolicyInputs` as arrays."""

    vectors: np.ndarray
    images: Mapping[str, np.ndarray]
    memories: np.ndarray
    places: np.ndarray


def view_inputs(inputs: PolicyInputs) -> TrunkInputs:
    images = {name: image.numpy() for name, image in inputs.images.items()}
    return TrunkInputs(inputs.vectors.numpy(), images, inputs.memories.numpy(), inputs.places.numpy())


class CompiledTrunk:
    """Runs a trunk whose parameters are views of `weights`. It remembers its last pass, so each thread needs its own.

    Attributes:
        learnt_features: How many of its first features depend on its weights.
        rows_at_a_time: The size of batch at which it is quickest.
        multiplications: Those of its cameras, for one row's forward pass.
        kernels: The entry points that it calls.
    """

    def __init__(self, trunk: Trunk, weights: np.ndarray) -> None:
        self._cameras = [CompiledCamera(encoder, weights) for encoder in trunk.encoders]
        self._memory = None if trunk.memory is None else CompiledMemory(trunk.memory, weights)
        self._memory_size = 0 if self._memory is None else self._memory.size
        self.learnt_features = self._memory_size + sum(camera.features for camera in self._cameras)
        values = sum(camera.values for camera in self._cameras)
        self.rows_at_a_time = min(_MOST_ROWS_AT_A_TIME, 1 + _MOST_VALUES_AT_A_TIME // max(values, 1))
        self.multiplications = sum(camera.multiplications for camera in self._cameras)
        self.kernels: list[Callable[..., object]] = [kernel for camera in self._cameras for kernel in camera.kernels]
        if self._memory is not None:
            self.kernels += memory.KERNELS

    def step(
        self, vectors: np.ndarray, images: Mapping[str, np.ndarray], memories: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of one step for each of these rows, and the memories after it."""
        encoded = self._encode(vectors, images, rows)
        if self._memory is None:
            return encoded, memories
        return self._remember(encoded, memories[rows], single_steps(len(rows)))

    def forward(self, inputs: TrunkInputs, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of `rows`, each through its sequence, and the rows in the order of those features."""
        if self._memory is None:
            return self._encode(inputs.vectors, inputs.images, rows), rows
        rows, packing = pack_sequences(inputs.places, rows)
        encoded = self._encode(inputs.vectors, inputs.images, rows)
        first_states = inputs.memories.take(rows[: packing.bounds[1]], axis=0)
        features, _ = self._remember(encoded, first_states, packing)
        return features, rows

    def backward(self, d_features: np.ndarray, gradient: np.ndarray) -> None:
        """Add to `gradient`, from that of the last `forward`'s learnt features."""
        d_encoded = d_features[:, self._memory_size :].copy()
        if self._memory is not None:
            self._memory.backward(d_features[:, : self._memory_size], d_encoded, gradient)
        start = 0
        for camera in self._cameras:
            camera.backward(d_encoded[:, start : start + camera.features], gradient)
            start += camera.features

    def _encode(self, vectors: np.ndarray, images: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
        vectors = vectors.take(rows, axis=0)
        encodings = [camera.forward(images[camera.name], rows) for camera in self._cameras]
        return np.concatenate([*encodings, vectors], axis=1) if encodings else vectors

    def _remember(
        self, encoded: np.ndarray, first_states: np.ndarray, packing: Packing
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._memory is not None
        states = self._memory.forward(encoded, first_states, packing)
        return np.concatenate([states[:, : self._memory_size], encoded], axis=1), states
