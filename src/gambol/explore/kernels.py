"""Covariances k(s, t) of the action prior, on arrays of whole time steps."""

from collections.abc import Callable

import numpy as np

from gambol.config.values import real
from gambol.errors import InputError
from gambol.explore.colored import BLOCK_LENGTH, power_spectrum
from gambol.explore.specs import Entry, Number, parse_spec

Kernel = str | Callable[..., object]


def squared_exponential(s: np.ndarray, t: np.ndarray, sig: float, rate: float) -> np.ndarray:
    """sig² · exp(−l·(s − t)²/2). The rate l multiplies, so a smaller one is smoother."""
    return sig**2 * np.exp(-rate * (s - t) ** 2 / 2)


def brownian(s: np.ndarray, t: np.ndarray, step_variance: float) -> np.ndarray:
    return step_variance * (np.minimum(s, t) + 1e-8)


def pink(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The autocovariance of PINK noise. It is the transform of a positive spectrum, so it is positive definite."""
    return np.fft.irfft(power_spectrum(1.0, BLOCK_LENGTH))[np.abs(s - t).astype(np.int64)]


_POSITIVE = real(0, 1e6, above=True)
_SIG = 1.414

KERNELS: dict[str, Entry] = {
    "SE": Entry(squared_exponential, (Number("sig", _SIG, _POSITIVE), Number("l", 1, _POSITIVE))),
    "RBF": Entry(lambda s, t, rate: squared_exponential(s, t, _SIG, rate), (Number("l", 1, _POSITIVE),)),
    "BROWN": Entry(brownian, (Number("f", 0.02, _POSITIVE),)),
    "PINK": Entry(pink),
}


def covariance(kernel: Kernel, size: int) -> np.ndarray:
    """The float64 covariance of times 0 … size − 1. A user's function is called with two numbers at a time."""
    s, t = np.indices((size, size), dtype=np.float64)
    if isinstance(kernel, str):
        function, numbers = parse_spec(kernel, KERNELS, "prior kernel")
        return function(s, t, *numbers)
    if not callable(kernel):
        raise InputError(f"a prior's kernel is a name or a function k(s, t), got {kernel!r}")
    matrix = np.vectorize(kernel, otypes=[np.float64])(s, t)
    if not np.isfinite(matrix).all() or not np.allclose(matrix, matrix.T):
        raise InputError("a prior's kernel must be finite and symmetric: k(s, t) = k(t, s)")
    return matrix
