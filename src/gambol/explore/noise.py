"""What every noise shares, white noise, and noise that depends on the state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.errors import InputError

Shape = tuple[int, int]
CHUNK_STEPS = 256


class Noise:
    """A stream of (envs, dims) values, each standard normal, and correlated in time.

    A noise is a function of its key and the step, so its whole state is a few numbers.
    A subclass defines `_draw`, and draws through `_generator`.
    """

    needs_features = False

    def __init__(self, shape: Shape, seed: int | None = None) -> None:
        self.shape = shape
        self._key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        self._step = 0

    def sample(self, features: Tensor | None = None) -> Tensor:
        """Return the next step, as a float32 tensor (envs, dims). Only SDE reads `features`, (envs, width)."""
        array = None
        if features is not None and self.needs_features:
            array = features.detach().float().cpu().numpy()
        eps = torch.from_numpy(self.sample_array(array).copy())
        return eps if features is None else eps.to(features.device)

    def sample_array(self, features: np.ndarray | None = None) -> np.ndarray:
        """Do as `sample`, in numpy. The result may be a view of the noise's memory, so do not write to it."""
        eps = self._draw(features)
        self._step += 1
        return eps

    def reset(self, envs: Any = None) -> None:
        """Say that episodes begin: in the envs of a boolean mask, or in all. Most noises simply run on."""

    def state_dict(self) -> dict[str, Any]:
        return {"key": self._key, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._key = int(state["key"])
        self._step = int(state["step"])

    def _draw(self, features: np.ndarray | None) -> np.ndarray:
        """Return the values (envs, dims) of the current step."""
        raise NotImplementedError

    def _generator(self, *counters: int) -> np.random.Generator:
        """Return a generator that depends only on the noise's key and the `counters`."""
        return np.random.default_rng([self._key, *counters])


class ChunkedNoise(Noise):
    """A noise that is made many steps at a time, so that one step costs an array lookup."""

    def __init__(self, shape: Shape, seed: int | None = None) -> None:
        super().__init__(shape, seed)
        self._chunk = np.empty((0, *shape), np.float32)
        self._chunk_start = 0

    def _draw(self, features: np.ndarray | None) -> np.ndarray:
        if self._step >= self._chunk_start + len(self._chunk):
            self._chunk_start, chunk = self._chunk_around(self._step)
            self._chunk = np.ascontiguousarray(chunk, np.float32)
        return self._chunk[self._step - self._chunk_start]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._chunk = self._chunk[:0]
        self._chunk_start = 0

    def _chunk_around(self, step: int) -> tuple[int, np.ndarray]:
        """Return the first step of the chunk that holds `step`, and its values (steps, envs, dims)."""
        raise NotImplementedError


class WhiteNoise(ChunkedNoise):
    """Values that are independent from step to step."""

    def _chunk_around(self, step: int) -> tuple[int, np.ndarray]:
        start = step - step % CHUNK_STEPS
        return start, self._generator(start).standard_normal((CHUNK_STEPS, *self.shape), np.float32)


class StateDependentNoise(Noise):
    """gSDE (Raffin et al. 2021): ε = f·W / ‖f‖ on the first `width` features, W redrawn each `period` steps."""

    needs_features = True
    _BIAS = 1e-3  # one more feature, so that the variance is 1 even where all others are 0

    def __init__(self, shape: Shape, seed: int | None, width: int, period: int) -> None:
        super().__init__(shape, seed)
        self._width = width
        self._period = period
        self._drawn_for: tuple[int, int] | None = None  # the key and the period that W belongs to
        self._inputs = np.zeros((shape[0], 1, width + 1), np.float32)
        self._inputs[..., -1] = self._BIAS

    def _draw(self, features: np.ndarray | None) -> np.ndarray:
        envs, dims = self.shape
        if features is None or features.ndim != 2 or len(features) != envs:
            got = "none" if features is None else f"shape {features.shape}"
            raise InputError(f"SDE noise needs the policy's features, of shape ({envs}, width); got {got}")
        period = self._step // self._period
        if self._drawn_for != (self._key, period):
            self._drawn_for = (self._key, period)
            self._weights = self._generator(period).standard_normal((envs, self._width + 1, dims), np.float32)
        inputs = self._inputs
        used = min(self._width, features.shape[1])
        inputs[:, 0, :used] = features[:, :used]
        inputs[:, 0, used:-1] = 0
        return (inputs @ self._weights)[:, 0] / np.sqrt(np.vecdot(inputs, inputs))
