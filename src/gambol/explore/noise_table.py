"""Noises by name, and noises of a user's own."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gambol.config.resolve import parse_value
from gambol.config.values import real, whole
from gambol.errors import InputError, log
from gambol.explore.colored import BLOCK_LENGTH, ColoredNoise
from gambol.explore.noise import Noise, Shape, StateDependentNoise, WhiteNoise
from gambol.explore.perlin import Octave, PerlinNoise, RayleighPerlinNoise
from gambol.explore.specs import Entry, Number, parse_spec

MAX_CHANNELS = 2**20


def _perlin(shape: Shape, seed: int | None, scale: float, octave: float, *, shared: bool = False) -> Noise:
    return PerlinNoise(shape, seed, [Octave(speed=scale * octave, weight=1.0)], shared=shared)


def _harmonic(shape: Shape, seed: int | None, scale: float, octaves: float) -> Noise:
    """Weight octave k by 1/k. A fractional count takes that part of the last."""
    harmonics = []
    for k in range(1, math.ceil(octaves) + 1):
        share = min(1.0, octaves - k + 1)
        harmonics.append(Octave(speed=scale * k, weight=share / k))
    return PerlinNoise(shape, seed, harmonics)


def _dirty(shape: Shape, seed: int | None, scale: float, white_share: float) -> Noise:
    return PerlinNoise(shape, seed, [Octave(speed=scale, weight=1 - white_share)], white_weight=white_share)


_SCALE = Number("scale", 0.1, real(0, 4, above=True))
_OCTAVE = Number("octave", 1, real(0, 32, above=True))

NOISES: dict[str, Entry] = {
    "WHITE": Entry(WhiteNoise),
    "COLOR": Entry(ColoredNoise, (Number("β", 1, real(-4, 4)), Number("length", BLOCK_LENGTH, whole(2, 2**22)))),
    "PINK": Entry(partial(ColoredNoise, beta=1.0, length=BLOCK_LENGTH)),
    "SHORTPINK": Entry(partial(ColoredNoise, beta=1.0, length=1000)),
    "PERLIN": Entry(_perlin, (_SCALE, _OCTAVE)),
    "SYNCPERLIN": Entry(partial(_perlin, shared=True), (_SCALE, _OCTAVE)),
    "HARMONICPERLIN": Entry(_harmonic, (_SCALE, Number("octaves", 8, real(1, 32)))),
    "DIRTYPERLIN": Entry(_dirty, (_SCALE, Number("white share", 1 / 3, real(0, 1)))),
    "RAYLEIGHPERLIN": Entry(RayleighPerlinNoise, (Number("σ", 0.1, real(0, 4, above=True)),)),
    "SDE": Entry(StateDependentNoise, (Number("features", 64, whole(1, 8192)), Number("period", 16, whole(1, 10**9)))),
}


def make_noise(spec: Any, shape: Sequence[int], seed: int | None = None) -> Noise:
    """Make a noise of `shape` (envs, dims).

    `spec` is a name with its numbers, such as "pink" or "PERLIN_0.1"; an object with a `sample` method;
    or a factory that is called with the shape and the seed and returns such an object.
    """
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise InputError(f"a noise's shape is (envs, dims), got {shape!r}")
    envs, dims = (parse_value(whole(1, MAX_CHANNELS), size, "a noise's shape") for size in shape)
    if envs * dims > MAX_CHANNELS:
        raise InputError(f"a noise of shape {(envs, dims)} is past the limit of {MAX_CHANNELS:_} channels")
    if isinstance(spec, str):
        build, numbers = parse_spec(spec, NOISES, "noise")
        return build((envs, dims), seed, *numbers)
    source = spec((envs, dims), seed) if is_factory(spec) else spec
    if not hasattr(source, "sample"):
        raise InputError(f"a noise is a name, an object with a sample method, or a factory of one; got {source!r}")
    if not isinstance(source, Noise):
        return _CustomNoise((envs, dims), source)
    if source.shape != (envs, dims):
        raise InputError(f"the noise has shape {source.shape}, but (envs, dims) is {(envs, dims)}")
    return source


def is_factory(spec: Any) -> bool:
    """Say whether `spec` makes noises, and is not itself one."""
    return isinstance(spec, type) or (callable(spec) and not hasattr(spec, "sample"))


class _CustomNoise(Noise):
    """Adapts any object with `sample()` or `sample(features)`. Its `reset` and state methods are used if present."""

    def __init__(self, shape: Shape, source: Any) -> None:
        super().__init__(shape, seed=0)
        self._source = source
        if hasattr(source, "reset") and not inspect.signature(source.reset).parameters:
            raise InputError("a noise's reset must take the mask of the envs whose episodes begin")
        self.needs_features = "features" in inspect.signature(source.sample).parameters

    def _draw(self, features: np.ndarray | None) -> np.ndarray:
        drawn = self._source.sample(torch.tensor(features)) if self.needs_features else self._source.sample()
        if torch.is_tensor(drawn):
            drawn = drawn.detach().cpu().numpy()
        eps = np.array(drawn, np.float32, order="C")
        if eps.shape != self.shape:
            raise InputError(f"the noise gave shape {eps.shape}, but (envs, dims) is {self.shape}")
        if not np.isfinite(eps).all():
            raise InputError("the noise gave a value that is not finite")
        return eps

    def reset(self, envs: Any = None) -> None:
        if hasattr(self._source, "reset"):
            self._source.reset(envs)

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() if hasattr(self._source, "state_dict") else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if hasattr(self._source, "load_state_dict"):
            self._source.load_state_dict(state)
        else:
            log.warning("The noise has no load_state_dict, so it starts anew and the run is not bit for bit the same.")
