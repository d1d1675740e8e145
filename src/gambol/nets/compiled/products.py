"""Matrix products for kernels, on float32 arrays of any shape.

BLAS copies both factors into blocks, which does not pay on matrices that fit the cache. Here the left factor is read
in place, even as the patches of a convolution. The right one is taken a panel of a few columns at a time, and is copied
only if it is transposed, ragged, not aligned or spread widely.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gambol.nets.compiled import tiles
from gambol.nets.compiled.aligned import plain_int
from gambol.nets.compiled.tiles import (
    FULL_ROWS,
    LEAST_SUMS,
    PANEL_COLUMNS,
    PANEL_ROWS,
    PANEL_STRIDE,
    PANEL_VECTORS,
    Tabled,
)
from gambol.nets.compiled.vectors import FLOAT_BYTES, LANES, VECTOR_BYTES, is_matrix
from gambol.nets.jit import helper

Strided = tuple[int, int, int, int, int]  # a matrix's address, its shape, and its strides in bytes

_ROWS_AT_A_TIME = 240  # of the left factor, which then stay in the second-level cache for all panels
_LARGEST_STRIDE_IN_PLACE = 256  # bytes; rows that lie further apart would evict each other from the first-level cache
_SHORT_PANEL_ROWS = LEAST_SUMS // PANEL_VECTORS  # of the tiles for the last rows
_SHORT_PAIR_ROWS = LEAST_SUMS // 2
_ZEROS = np.zeros(PANEL_COLUMNS, np.float32)


class Gathered(NamedTuple):
    """A matrix whose element (i, j) lies `rows[i] + columns[j]` bytes into `values`. The offsets are int64."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


@helper
def _pack(source: int, row_stride: int, column_stride: int, depth: int, width: int, panel: int) -> None:
    """Copy `depth` rows of `width` columns into a panel."""
    for column in range(0, width, LANES):
        count = min(LANES, width - column)
        row = 0
        while row < depth:
            place = source + row * row_stride + column * column_stride
            target = panel + row * PANEL_STRIDE + column * FLOAT_BYTES
            if count == LANES and column_stride == FLOAT_BYTES:
                tiles.copy_vector(place, target)
                row += 1
            elif count == LANES and row_stride == FLOAT_BYTES and row + LANES <= depth:
                tiles.transpose_square(place, column_stride, target)
                row += LANES
            else:
                tiles.gather_vector(place, column_stride, count, target)
                row += 1


def _product(left: tuple[int, int, int] | Tabled, right: Strided, start: Strided, out: Strided) -> None:
    right_address, inner, _, row_stride, column_stride = right
    start_address, start_rows, _, start_stride, _ = start
    out_address, rows, columns, out_stride, _ = out
    room = tiles.panel_on_stack()
    is_aligned = (right_address | row_stride) % VECTOR_BYTES == 0
    suits_in_place = (is_aligned and row_stride <= _LARGEST_STRIDE_IN_PLACE) or rows <= 2 * FULL_ROWS
    for top in range(0, rows, _ROWS_AT_A_TIME):
        bottom = min(top + _ROWS_AT_A_TIME, rows)
        for first in range(0, max(inner, 1), PANEL_ROWS):
            depth = min(PANEL_ROWS, inner - first)
            column = 0
            while column < columns:
                width = min(PANEL_COLUMNS, columns - column)
                if width < PANEL_COLUMNS:
                    width = 2 * LANES if width >= 2 * LANES else min(LANES, width)
                source = right_address + first * row_stride + column * column_stride
                if width >= LANES and column_stride == FLOAT_BYTES and suits_in_place:
                    panel = (source, row_stride)
                else:
                    _pack(source, row_stride, column_stride, depth, width, room)
                    panel = (room, PANEL_STRIDE)
                target = (out_address + column * FLOAT_BYTES, out_stride)
                if first:
                    sums = target
                elif start_rows:
                    sums = (start_address + column * FLOAT_BYTES, start_stride if start_rows > 1 else 0)
                else:
                    sums = (plain_int(_ZEROS.ctypes.data), 0)
                row = top
                while row < bottom:
                    extent = (row, bottom, first, depth, width)
                    rest = bottom - row
                    if width == PANEL_COLUMNS and (rest <= _SHORT_PANEL_ROWS or rest == 2 * _SHORT_PANEL_ROWS):
                        tiles.tile(left, panel, sums, target, extent, _SHORT_PANEL_ROWS, PANEL_VECTORS)
                        row += _SHORT_PANEL_ROWS
                    elif width == PANEL_COLUMNS:
                        tiles.tile(left, panel, sums, target, extent, FULL_ROWS, PANEL_VECTORS)
                        row += FULL_ROWS
                    elif width <= LANES:
                        tiles.tile(left, panel, sums, target, extent, LEAST_SUMS, 1)
                        row += LEAST_SUMS
                    elif rest <= _SHORT_PAIR_ROWS or rest == 2 * _SHORT_PAIR_ROWS:
                        tiles.tile(left, panel, sums, target, extent, _SHORT_PAIR_ROWS, 2)
                        row += _SHORT_PAIR_ROWS
                    else:
                        tiles.tile(left, panel, sums, target, extent, FULL_ROWS, 2)
                        row += FULL_ROWS
                column += width


def _describe(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """Emit an array's address, shape and strides."""
    array = context.make_array(kind)(context, builder, value)
    address = builder.ptrtoint(array.data, context.get_value_type(types.intp))
    return [address, *cgutils.unpack_tuple(builder, array.shape), *cgutils.unpack_tuple(builder, array.strides)]


def _emit_product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Hand the arrays over as plain numbers, so that one compiled product serves all their layouts."""
    left_kind, *kinds = signature.args
    if isinstance(left_kind, types.Array):
        address, _, _, *strides = _describe(context, builder, left_kind, arguments[0])
        left = [address, *strides]
        left_type = types.UniTuple(types.intp, len(left))
    else:
        parts = zip(left_kind, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        left = [_describe(context, builder, *part)[0] for part in parts]
        left_type = types.NamedUniTuple(types.intp, len(left), Tabled)
    values = [context.make_tuple(builder, left_type, left)]
    strided = types.UniTuple(types.intp, 5)
    for kind, value in zip(kinds, arguments[1:], strict=True):
        if kind == types.none:
            values.append(context.get_constant_null(strided))
        else:
            values.append(context.make_tuple(builder, strided, _describe(context, builder, kind, value)))
    return context.compile_internal(builder, _product, types.void(left_type, strided, strided, strided), values)


@intrinsic
def multiply(typing_context: Any, left: Any, right: Any, start: Any, out: Any) -> Any:
    """In a kernel, `multiply(left, right, start, out)` writes `start + left @ right` into `out`.

    `left` and `right` may be transposed or sliced, and `left` may be `Gathered`. `start` is None, one row for all rows,
    or a matrix such as `out` itself. In `start` and `out`, the elements of a row must be adjacent.

    No shape is checked. `out` gives the rows and the columns, and `right` the inner size, so a factor may have further
    columns, which are ignored.
    """
    is_gathered = isinstance(left, types.BaseNamedTuple) and left.instance_class is Gathered
    has_factors = (is_gathered or is_matrix(left, layouts="CFA")) and is_matrix(right, layouts="CFA")
    if not (has_factors and (start == types.none or is_matrix(start, layouts="CA")) and is_matrix(out, layouts="CA")):
        return None
    return types.void(left, right, start, out), _emit_product
