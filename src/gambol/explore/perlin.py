"""Gradient noise in time (after Perlin 1985), made exactly standard normal at every step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gambol.explore.noise import CHUNK_STEPS, ChunkedNoise, Shape


class Octave(NamedTuple):
    """One term of a Perlin noise. `speed` is in lattice cells per step."""

    speed: float
    weight: float


def _mix(keys: np.ndarray, counters: Any) -> np.ndarray:
    """Hash each key and counter to 64 random bits by SplitMix64, so that no lattice is stored and none repeats."""
    bits = keys + (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _rayleigh(bits: np.ndarray) -> np.ndarray:
    """Turn the upper 32 bits into a Rayleigh(1) variable."""
    return np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) / 2**32))


def _normal(bits: np.ndarray) -> np.ndarray:
    """Turn 64 bits into a standard normal variable, by the Box–Muller transform."""
    angle = (bits & np.uint64(2**32 - 1)).astype(np.float32) * np.float32(2 * math.pi / 2**32)
    return _rayleigh(bits).astype(np.float32) * np.cos(angle)


def gradient_noise(keys: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return unit-variance noise for (channels,) keys at rising lattice positions (steps, channels or 1).

    One stream is 0 at each lattice point, so its variance pulses. Two streams half a cell apart never vanish
    together, and with Gaussian gradients their sum is Gaussian with a known variance.
    """
    total = np.float32(0)
    variance = np.float32(0)
    for stream in (0, 1):
        cell, phase = np.divmod(position + stream / 2, 1)
        cell = cell.astype(np.int64)
        phase = phase.astype(np.float32)
        lattice = cell[0] + np.arange((cell[-1] - cell[0]).max() + 2)[:, None]
        gradients = _normal(_mix(keys, 2 * lattice + stream))
        fade = phase * phase * phase * (phase * (6 * phase - 15) + 10)  # Perlin's quintic smoothstep
        left_weight = (1 - fade) * phase
        right_weight = fade * (phase - 1)
        for corner, weight in enumerate((left_weight, right_weight)):
            rows = cell - cell[0] + corner
            nearby = gradients[rows[:, 0]] if rows.shape[1] == 1 else np.take_along_axis(gradients, rows, axis=0)
            total = total + weight * nearby
            variance = variance + weight * weight
    return total / np.sqrt(variance)


class PerlinNoise(ChunkedNoise):
    """A weighted sum of octaves and of white noise, with unit variance. If `shared`, all envs get the same values."""

    def __init__(
        self,
        shape: Shape,
        seed: int | None,
        octaves: Sequence[Octave],
        *,
        white_weight: float = 0.0,
        shared: bool = False,
    ) -> None:
        super().__init__(shape, seed)
        self._octaves = octaves
        self._white_weight = white_weight
        self._channels = shape[1] if shared else shape[0] * shape[1]
        self._norm = math.hypot(white_weight, *(octave.weight for octave in octaves))

    def _chunk_around(self, step: int) -> tuple[int, np.ndarray]:
        start = step - step % CHUNK_STEPS
        steps = np.arange(start, start + CHUNK_STEPS)[:, None]
        keys = self._generator(0).integers(2**64, size=(len(self._octaves), self._channels), dtype=np.uint64)
        chunk = np.zeros((CHUNK_STEPS, self._channels), np.float32)
        for octave_keys, (speed, weight) in zip(keys, self._octaves, strict=True):
            chunk += weight * gradient_noise(octave_keys, steps * speed)
        if self._white_weight:
            chunk += self._white_weight * self._generator(1, start).standard_normal(chunk.shape, np.float32)
        by_env = (chunk / self._norm).reshape(CHUNK_STEPS, -1, self.shape[1])
        return start, np.broadcast_to(by_env, (CHUNK_STEPS, *self.shape)).copy()


class RayleighPerlinNoise(ChunkedNoise):
    """Gradient noise whose speed is drawn from Rayleigh(σ), for each channel and each episode."""

    def __init__(self, shape: Shape, seed: int | None, sigma: float) -> None:
        super().__init__(shape, seed)
        self._sigma = sigma
        self._episodes = np.zeros(shape[0], np.int64)

    def reset(self, envs: Any = None) -> None:
        chosen = np.arange(self.shape[0]) if envs is None else np.flatnonzero(np.asarray(envs))
        self._episodes[chosen] += 1
        stop = self._chunk_start + len(self._chunk)
        if chosen.size and self._step < stop:
            self._chunk[self._step - self._chunk_start :, chosen] = self._values(chosen, self._step, stop)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"episodes": self._episodes.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._episodes[:] = state["episodes"]

    def _chunk_around(self, step: int) -> tuple[int, np.ndarray]:
        return step, self._values(np.arange(self.shape[0]), step, step + CHUNK_STEPS)

    def _values(self, envs: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return the values (stop − start, envs, dims) of some envs, in their current episodes."""
        dims = self.shape[1]
        channel_keys = _mix(np.array([self._key], np.uint64), envs[:, None] * dims + np.arange(dims))
        episode_keys = _mix(channel_keys, self._episodes[envs, None]).ravel()
        speeds = self._sigma * _rayleigh(_mix(episode_keys, 0))
        values = gradient_noise(_mix(episode_keys, 1), np.arange(start, stop)[:, None] * speeds)
        return values.reshape(stop - start, len(envs), dims)
