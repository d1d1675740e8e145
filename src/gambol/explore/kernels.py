"""Covariances k(s, t) of the action prior, on arrays of whole time steps."""

from collections.abc import Callable

import numpy as np

from gambol.config.values import real
from gambol.errors import InputError
from gambol.explore.colored import BLOCK_LENGTH, power_spectrum
from gambol.explore.specs import Entry, Number, parse_spec

Kernel = str | Callable[..., object]

_DEFAULT_SIG = 1.414
_START_TIME = 1e-8  # A random walk that starts at exactly 0 has a singular covariance.


def squared_exponential(s: np.ndarray, t: np.ndarray, sig: float, rate: float) -> np.ndarray:
    """Return sig² · exp(−l·(s − t)²/2). The rate l multiplies, so a smaller one is smoother."""
    return sig**2 * np.exp(-rate * (s - t) ** 2 / 2)


def radial_basis(s: np.ndarray, t: np.ndarray, rate: float) -> np.ndarray:
    """Return the squared exponential with its default sig."""
    return squared_exponential(s, t, _DEFAULT_SIG, rate)


def brownian(s: np.ndarray, t: np.ndarray, step_variance: float) -> np.ndarray:
    """Return a random walk's covariance, f · min(s, t)."""
    return step_variance * (np.minimum(s, t) + _START_TIME)


def pink(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return the autocovariance of PINK noise. As the transform of a positive spectrum, it is positive definite."""
    by_lag = np.fft.irfft(power_spectrum(beta=1.0, length=BLOCK_LENGTH))
    return by_lag[np.abs(s - t).astype(np.int64)]


_POSITIVE = real(0, 1e6, above=True)
_SIG_NUMBER = Number("sig", _DEFAULT_SIG, _POSITIVE)
_RATE_NUMBER = Number("l", 1, _POSITIVE)

PRIOR_KERNELS: dict[str, Entry] = {
    "SE": Entry(squared_exponential, (_SIG_NUMBER, _RATE_NUMBER)),
    "RBF": Entry(radial_basis, (_RATE_NUMBER,)),
    "BROWN": Entry(brownian, (Number("f", 0.02, _POSITIVE),)),
    "PINK": Entry(pink),
}


def covariance(kernel: Kernel, size: int) -> np.ndarray:
    """Return the float64 covariance of times 0 … size − 1. A user's function is called with two numbers at a time."""
    s, t = np.indices((size, size), dtype=np.float64)
    if isinstance(kernel, str):
        function, numbers = parse_spec(kernel, PRIOR_KERNELS, "prior kernel")
        return function(s, t, *numbers)
    if not callable(kernel):
        raise InputError(f"a prior's kernel is a name or a function k(s, t), got {kernel!r}")
    matrix = np.vectorize(kernel, otypes=[np.float64])(s, t)
    if not np.isfinite(matrix).all() or not np.allclose(matrix, matrix.T):
        raise InputError("a prior's kernel must be finite and symmetric: k(s, t) = k(t, s)")
    return matrix
