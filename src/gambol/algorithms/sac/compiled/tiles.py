"""The inner loops of two matrix products, in LLVM's portable vector instructions.

Each computes one tile of the result, whose twelve running sums stay in AVX2's sixteen registers. The caller must keep
the tile inside the arrays.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
TILE_ROWS = 6
TILE_COLUMNS = 2 * LANES
TRANSPOSED_TILE_ROWS = 3
TRANSPOSED_TILE_COLUMNS = 4

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_INT32 = ir.IntType(32)
_FLOAT_BYTES = 4


class _Matrix:
    """Emits reads and writes of a float32 matrix, at offsets from one of its elements."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, corner: tuple[Any, Any]) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder = builder
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        one = self.rows.type(1)
        self._strides = (self.columns, one) if kind.layout == "C" else (one, self.rows)
        self._corner = self._offset(array.data, *corner)

    def load(self, row: Any, column: Any, kind: Any) -> Any:
        return self._builder.load(self._pointer(row, column, kind), align=_FLOAT_BYTES, typ=kind)

    def store(self, row: Any, column: Any, value: Any) -> None:
        self._builder.store(value, self._pointer(row, column, value.type), align=_FLOAT_BYTES)

    def _pointer(self, row: Any, column: Any, kind: Any) -> Any:
        return self._builder.bitcast(self._offset(self._corner, row, column), kind.as_pointer())

    def _offset(self, pointer: Any, row: Any, column: Any) -> Any:
        for index, stride in zip((row, column), self._strides, strict=True):
            steps = stride.type(index) if isinstance(index, int) else index
            pointer = self._builder.gep(pointer, [self._builder.mul(steps, stride)], inbounds=True)
        return pointer


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_VECTOR([0.0] * LANES), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _running_sums(builder: Any, rows: int, columns: int) -> list[list[Any]]:
    zero = _VECTOR([0.0] * LANES)
    return [[cgutils.alloca_once_value(builder, zero) for _ in range(columns)] for _ in range(rows)]


def _accumulate(builder: Any, total: Any, first: Any, second: Any) -> None:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fma.v{LANES}f32")
    builder.store(builder.call(multiply_add, [first, second, builder.load(total)]), total)


def _add_neighbors(builder: Any, first: Any, second: Any) -> Any:
    """Emit the sums of adjacent lanes, in the order of AVX's horizontal addition."""
    even = [0, 2, 8, 10, 4, 6, 12, 14]
    odd = [lane + 1 for lane in even]
    return builder.fadd(_shuffle(builder, first, second, even), _shuffle(builder, first, second, odd))


def _add_lanes_of_four(builder: Any, vectors: list[Any]) -> Any:
    """Emit a vector of four floats, each the sum of one vector's lanes."""
    halves = _add_neighbors(builder, _add_neighbors(builder, *vectors[:2]), _add_neighbors(builder, *vectors[2:]))
    low = _shuffle(builder, halves, halves, [0, 1, 2, 3])
    high = _shuffle(builder, halves, halves, [4, 5, 6, 7])
    return builder.fadd(low, high)


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row, column = arguments[3:]
    left = _Matrix(context, builder, signature.args[0], arguments[0], corner=(row, 0))
    right = _Matrix(context, builder, signature.args[1], arguments[1], corner=(0, column))
    out = _Matrix(context, builder, signature.args[2], arguments[2], corner=(row, column))
    starts = range(0, TILE_COLUMNS, LANES)
    sums = _running_sums(builder, TILE_ROWS, len(starts))
    with cgutils.for_range(builder, left.columns) as loop:
        vectors = [right.load(loop.index, start, _VECTOR) for start in starts]
        for offset, totals in enumerate(sums):
            factor = _broadcast(builder, left.load(offset, loop.index, _FLOAT))
            for total, vector in zip(totals, vectors, strict=True):
                _accumulate(builder, total, factor, vector)
    for offset, totals in enumerate(sums):
        for start, total in zip(starts, totals, strict=True):
            out.store(offset, start, builder.load(total))
    return context.get_dummy_value()


def _emit_transposed_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row, column = arguments[3:]
    left = _Matrix(context, builder, signature.args[0], arguments[0], corner=(row, 0))
    right = _Matrix(context, builder, signature.args[1], arguments[1], corner=(column, 0))
    out = _Matrix(context, builder, signature.args[2], arguments[2], corner=(row, column))
    sums = _running_sums(builder, TRANSPOSED_TILE_ROWS, TRANSPOSED_TILE_COLUMNS)
    with cgutils.for_range_slice(builder, row.type(0), left.columns, row.type(LANES)) as (index, _):
        factors = [left.load(offset, index, _VECTOR) for offset in range(TRANSPOSED_TILE_ROWS)]
        for offset in range(TRANSPOSED_TILE_COLUMNS):
            vector = right.load(offset, index, _VECTOR)
            for totals, factor in zip(sums, factors, strict=True):
                _accumulate(builder, totals[offset], factor, vector)
    for offset, totals in enumerate(sums):
        out.store(offset, 0, _add_lanes_of_four(builder, [builder.load(total) for total in totals]))
    return context.get_dummy_value()


def is_matrix(kind: Any, layouts: str = "C") -> bool:
    """Whether a numba type is a float32 matrix in one of these memory orders."""
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim) == (types.float32, 2) and kind.layout in layouts


@intrinsic
def tile(typing_context: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """In a kernel, `tile(left, right, out, row, column)` writes the tile of `left @ right` with that corner."""
    if not (is_matrix(left, layouts="CF") and is_matrix(right) and is_matrix(out)):
        return None
    return types.void(left, right, out, types.intp, types.intp), _emit_tile


@intrinsic
def transposed_tile(typing_context: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """As `tile`, for `left @ right.T`. The rows of both must be a whole number of vectors long."""
    if not (is_matrix(left) and is_matrix(right) and is_matrix(out)):
        return None
    return types.void(left, right, out, types.intp, types.intp), _emit_transposed_tile
