"""float32 arrays that begin at a cache line. A vector that straddles two lines takes twice as long to load."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from gambol.nets.compiled.vectors import FLOAT_BYTES
from gambol.nets.jit import helper

CACHE_LINE_BYTES = 64
_SPARE_FLOATS = CACHE_LINE_BYTES // FLOAT_BYTES

# numba compiles a helper anew for each literal integer that it is given. A constant that passes through this is none.
plain_int = cast(Callable[[int], int], np.intp)


def aligned_zeros(*shape: int) -> np.ndarray:
    size = math.prod(shape)
    room = np.zeros(size + _SPARE_FLOATS, np.float32)
    start = -room.ctypes.data % CACHE_LINE_BYTES // FLOAT_BYTES
    return room[start : start + size].reshape(shape)


@helper
def empty(rows: int, columns: int) -> np.ndarray:
    """In a kernel, a new matrix."""
    room = np.empty(rows * columns + _SPARE_FLOATS, np.float32)
    start = -np.intp(room.ctypes.data) % CACHE_LINE_BYTES // FLOAT_BYTES
    return room[start : start + rows * columns].reshape((rows, columns))
