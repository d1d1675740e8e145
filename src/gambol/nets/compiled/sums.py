"""Sums along a row that run on SIMD lanes.

A compiler vectorises a sum only if it may reorder it, and then fresh and cached code can differ in their last bits.
These functions spell out one order in LLVM's portable vector instructions.
"""

from itertools import cycle
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gambol.nets.compiled.vectors import FLOAT, FLOAT_BYTES, is_matrix

_LANES = 16
_VECTOR = ir.VectorType(FLOAT, _LANES)


def _add_products(builder: Any, rows: list[Any], start: Any, stop: Any, total: Any) -> Any:
    """Emit a loop that adds the rows' elementwise product to `total`, which is a float or a vector."""
    step = start.type(_LANES if total.type == _VECTOR else 1)
    slot = cgutils.alloca_once_value(builder, total)
    with cgutils.for_range_slice(builder, start, stop, step) as (index, _):
        pointers = [builder.bitcast(builder.gep(row, [index]), total.type.as_pointer()) for row in rows]
        factors = [builder.load(pointer, align=FLOAT_BYTES, typ=total.type) for pointer in pointers]
        term = builder.fmul(*factors) if len(factors) == 2 else factors[0]
        builder.store(builder.fadd(builder.load(slot), term), slot)
    return builder.load(slot)


def _add_lanes(builder: Any, vector: Any) -> Any:
    """Emit the sum of a vector's lanes, by adding its halves until one lane is left."""
    lanes = _LANES
    while lanes > 1:
        lanes //= 2
        indices = ir.VectorType(ir.IntType(32), lanes)
        low = builder.shuffle_vector(vector, vector, indices(list(range(lanes))))
        high = builder.shuffle_vector(vector, vector, indices(list(range(lanes, 2 * lanes))))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_row_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the sum over one row of a matrix, or of the elementwise product of two.

    The arguments are the matrices, and then either one row for all or a row for each. The first gives the length.
    """
    kinds = [kind for kind in signature.args if is_matrix(kind)]
    matrices = [
        context.make_array(kind)(context, builder, value) for kind, value in zip(kinds, arguments, strict=False)
    ]
    lengths = [builder.extract_value(matrix.shape, 1) for matrix in matrices]
    places = zip(matrices, lengths, cycle(arguments[len(kinds) :]))
    rows = [builder.gep(matrix.data, [builder.mul(row, length)]) for matrix, length, row in places]
    length = lengths[0]
    whole_vectors = builder.and_(length, length.type(-_LANES))
    lanes = _add_products(builder, rows, length.type(0), whole_vectors, _VECTOR([0.0] * _LANES))
    return _add_products(builder, rows, whole_vectors, length, _add_lanes(builder, lanes))


@intrinsic
def row_sum(typing_context: Any, matrix: Any, row: Any) -> Any:
    """In a kernel, `row_sum(matrix, row)` is `matrix[row].sum()`."""
    if not is_matrix(matrix):
        return None
    return types.float32(matrix, types.intp), _emit_row_sum


@intrinsic
def row_dot(typing_context: Any, left: Any, right: Any, row: Any) -> Any:
    """In a kernel, `row_dot(left, right, row)` is `left[row] @ right[row]`, for matrices of one shape."""
    if not (is_matrix(left) and is_matrix(right)):
        return None
    return types.float32(left, right, types.intp), _emit_row_sum


@intrinsic
def dot_of_rows(typing_context: Any, left: Any, right: Any, left_row: Any, right_row: Any) -> Any:
    """In a kernel, `left[left_row] @ right[right_row]`. Any further columns of `right` are ignored."""
    if not (is_matrix(left) and is_matrix(right)):
        return None
    return types.float32(left, right, types.intp, types.intp), _emit_row_sum
