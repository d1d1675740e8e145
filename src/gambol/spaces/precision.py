"""Networks compute in float32. This notices wider numbers whose changes do not survive the cast."""

import numpy as np

from gambol.errors import log

FLOAT32_MAX = float(np.finfo(np.float32).max)

_MIN_ROWS = 128  # A few rows say little about how far a value varies.
_MIN_RANGE = 1e-4  # Standardising does not magnify smaller changes anyway, because of its variance floor.
_MIN_LEVELS = 32  # A value's range should hold at least this many float32 numbers.


def fits_float32(dtype: np.dtype) -> bool:
    """Say whether float32 holds every value of a dtype exactly."""
    return np.can_cast(dtype, np.float32)


class PrecisionMonitor:
    """Follows the range of each entry of an array, and gives one notice if float32 is too coarse to resolve one."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self._name = name
        self._shape = shape
        self._low = np.full(shape, np.inf).ravel()
        self._high = np.full(shape, -np.inf).ravel()
        self._rows = 0
        self._has_warned = False

    def update(self, values: np.ndarray) -> None:
        """Take in values (..., *shape), in the dtype that the env gave them."""
        if self._has_warned or not values.size:
            return
        rows = values.reshape(-1, len(self._low))
        np.minimum(self._low, rows.min(axis=0), out=self._low)
        np.maximum(self._high, rows.max(axis=0), out=self._high)
        self._rows += len(rows)
        if self._rows >= _MIN_ROWS:
            self._rows = 0
            self._judge(values.dtype)

    def _judge(self, dtype: np.dtype) -> None:
        extent = self._high - self._low
        magnitude = np.maximum(np.abs(self._low), np.abs(self._high))
        resolution = np.spacing(magnitude.clip(max=FLOAT32_MAX / 2).astype(np.float32)).astype(np.float64)
        is_coarse = (extent >= _MIN_RANGE) & (extent < _MIN_LEVELS * resolution)
        if not is_coarse.any():
            return
        self._has_warned = True
        entry = int(is_coarse.argmax())
        index = [int(at) for at in np.unravel_index(entry, self._shape)] if self._shape else ""
        log.warning(
            f"{self._name}{index} is {dtype}, lies near {self._low[entry]:.6g} and varies by {extent[entry]:.3g}. "
            f"The policy reads float32, whose steps there are {resolution[entry]:.3g}, so it loses that detail. "
            "Subtract the offset in the env or in a wrapper."
        )
