"""Matrix products of contiguous float32 arrays, written into a given result.

BLAS first copies both factors into blocks, which does not pay on matrices that fit the cache. The tiles here read
them in place. They are shaped for AVX2, so on any other CPU, and for shapes that they do not fit, BLAS does the work.
"""

import numpy as np
from llvmlite import binding

from gambol.algorithms.sac.compiled import tiles
from gambol.algorithms.sac.compiled.tiles import tile, transposed_tile
from gambol.nets.jit import entry_point

# Past this many elements a factor outgrows the second-level cache, and BLAS's blocks win.
_LARGEST_TILED_FACTOR = 2**16
_CPU = binding.get_host_cpu_features()
USES_TILES = bool(_CPU.get("avx2") and _CPU.get("fma") and not _CPU.get("avx512f"))


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Write `left @ right`. Only `left` may be the transpose of a contiguous array."""
    rows, columns = out.shape
    fits = rows >= tiles.TILE_ROWS and columns >= tiles.TILE_COLUMNS and right.size <= _LARGEST_TILED_FACTOR
    if USES_TILES and fits:
        multiply_by_tiles(left, right, out)
    else:
        np.matmul(left, right, out)


def multiply_transposed(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Write `left @ right.T`."""
    rows, columns = out.shape
    fits = rows >= tiles.TRANSPOSED_TILE_ROWS and columns >= tiles.TRANSPOSED_TILE_COLUMNS
    if USES_TILES and fits and left.shape[1] % tiles.LANES == 0 and right.size <= _LARGEST_TILED_FACTOR:
        multiply_transposed_by_tiles(left, right, out)
    else:
        np.matmul(left, right.T, out)


@entry_point
def multiply_by_tiles(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Write `left @ right`. A tile that would cross an edge is moved back, and writes some elements again."""
    last_row = out.shape[0] - tiles.TILE_ROWS
    last_column = out.shape[1] - tiles.TILE_COLUMNS
    for row in range(0, out.shape[0], tiles.TILE_ROWS):
        for column in range(0, out.shape[1], tiles.TILE_COLUMNS):
            tile(left, right, out, min(row, last_row), min(column, last_column))


@entry_point
def multiply_transposed_by_tiles(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """As `multiply_by_tiles`, for `left @ right.T`."""
    last_row = out.shape[0] - tiles.TRANSPOSED_TILE_ROWS
    last_column = out.shape[1] - tiles.TRANSPOSED_TILE_COLUMNS
    for row in range(0, out.shape[0], tiles.TRANSPOSED_TILE_ROWS):
        for column in range(0, out.shape[1], tiles.TRANSPOSED_TILE_COLUMNS):
            transposed_tile(left, right, out, min(row, last_row), min(column, last_column))
