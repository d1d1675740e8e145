"""The inner loops of a matrix product. They take addresses and strides in bytes, and check no bounds.

A tile of the result keeps its running sums in vector registers. Each element is summed in the order of the inner
index, so the result does not depend on the tiles' shapes or on the width of the CPU's vectors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gambol.nets.compiled.aligned import CACHE_LINE_BYTES
from gambol.nets.compiled.vectors import (
    FLOAT,
    FLOAT_BYTES,
    INT32,
    LANES,
    VECTOR,
    VECTOR_BYTES,
    broadcast,
    multiply_add,
    shuffle,
)

# Six rows of a panel's sums, its factors and a broadcast fill AVX-512's 32 registers, or AVX2's 16.
FULL_ROWS = 6
PANEL_VECTORS = 4 if LANES == 16 else 2
PANEL_COLUMNS = PANEL_VECTORS * LANES
PANEL_ROWS = 128 if LANES == 16 else 256  # so that a panel fits the first-level cache
PANEL_STRIDE = PANEL_COLUMNS * FLOAT_BYTES
LEAST_SUMS = 8  # With fewer in a tile, each multiplication would wait for the one before.

_BYTE = ir.IntType(8)


class Tabled(NamedTuple):
    """A matrix whose element (i, j) lies at `address` plus entry i of one table of offsets and entry j of another."""

    address: int
    row_table: int
    column_table: int


def _pointer(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    offset = address.type(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(builder.inttoptr(address, _BYTE.as_pointer()), [offset]), kind.as_pointer())


def _load(builder: Any, address: Any, offset: Any, mask: Any = None) -> Any:
    """Emit the load of a vector. Lanes outside a `mask` are not read."""
    pointer = _pointer(builder, address, offset, VECTOR)
    if mask is None:
        return builder.load(pointer, align=FLOAT_BYTES, typ=VECTOR)
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, pointer, INT32(FLOAT_BYTES), mask, VECTOR(None))


def _store(builder: Any, vector: Any, address: Any, offset: Any, mask: Any = None) -> None:
    pointer = _pointer(builder, address, offset, VECTOR)
    if mask is None:
        builder.store(vector, pointer, align=FLOAT_BYTES)
    else:
        _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, INT32(FLOAT_BYTES), mask)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _offset(builder: Any, step: Any, index: Any, *, is_table: bool) -> Any:
    """Emit the offset in bytes of a row or a column. `step` is a stride, or the address of a table of offsets."""
    if not is_table:
        return builder.mul(step, index)
    table = builder.inttoptr(step, step.type.as_pointer())
    return builder.load(builder.gep(table, [index]), typ=step.type)


@contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop that LLVM may not unroll. Unrolled, a tile's loop has more addresses than there are registers."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    module = builder.module
    hints = ir.MDValue(module, (), name=str(len(module.metadata)))
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))  # LLVM wants it to name itself first.
    body.terminator.set_metadata("llvm.loop", hints)


def _emit_tile(builder: Any, arguments: Any, *, height: int, vectors: int, has_tables: bool) -> None:
    left, row_step, column_step = cgutils.unpack_tuple(builder, arguments[0])
    panel, panel_stride = cgutils.unpack_tuple(builder, arguments[1])
    start, start_stride = cgutils.unpack_tuple(builder, arguments[2])
    out, out_stride = cgutils.unpack_tuple(builder, arguments[3])
    top, bottom, first, depth, width = cgutils.unpack_tuple(builder, arguments[4])
    columns = [vector * VECTOR_BYTES for vector in range(vectors)]
    mask = None
    if vectors == 1:
        lanes = ir.VectorType(INT32, LANES)(list(range(LANES)))
        mask = builder.icmp_signed("<", lanes, broadcast(builder, builder.trunc(width, INT32), LANES))

    # Rows past the last one are that one again, and so write the same values to it.
    last = builder.sub(bottom, top.type(1))
    rows = [builder.add(top, top.type(offset)) for offset in range(height)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    lefts = [builder.add(left, _offset(builder, row_step, row, is_table=has_tables)) for row in rows]
    starts = [builder.add(start, builder.mul(start_stride, row)) for row in rows]
    sums = [
        [cgutils.alloca_once_value(builder, _load(builder, address, column, mask)) for column in columns]
        for address in starts
    ]
    with _rolled_loop(builder, depth) as index:
        panel_row = builder.add(panel, builder.mul(panel_stride, index))
        panel_vectors = [_load(builder, panel_row, column) for column in columns]
        inner = _offset(builder, column_step, builder.add(first, index), is_table=has_tables)
        for address, totals in zip(lefts, sums, strict=True):
            factor = broadcast(builder, builder.load(_pointer(builder, address, inner, FLOAT), typ=FLOAT), LANES)
            for total, vector in zip(totals, panel_vectors, strict=True):
                builder.store(multiply_add(builder, factor, vector, builder.load(total)), total)
    for row, totals in zip(rows, sums, strict=True):
        address = builder.add(out, builder.mul(out_stride, row))
        for column, total in zip(columns, totals, strict=True):
            _store(builder, builder.load(total), address, column, mask)


@intrinsic(prefer_literal=True)
def tile(
    typing_context: Any, left: Any, panel: Any, start: Any, out: Any, extent: Any, height: Any, vectors: Any
) -> Any:
    """In a kernel, write one tile of `start + left @ panel`.

    Args:
        left: Its address and its two strides, or a `Tabled`.
        panel, start, out: For each, the address of the tile's first column in row 0, and the stride of its rows.
        extent: The tile's first row, the end of all rows, the first column of `left`, the rows of `panel`, and the
            columns to write.
        height, vectors: The tile's size, as constants. Only a tile of one vector may have fewer columns than lanes.
    """
    if not (isinstance(height, types.IntegerLiteral) and isinstance(vectors, types.IntegerLiteral)):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        has_tables = isinstance(left, types.NamedUniTuple)
        _emit_tile(
            builder, arguments, height=height.literal_value, vectors=vectors.literal_value, has_tables=has_tables
        )
        return context.get_dummy_value()

    pair = types.UniTuple(types.intp, 2)
    return types.void(left, pair, pair, pair, types.UniTuple(types.intp, 5), height, vectors), emit


@intrinsic
def panel_on_stack(typing_context: Any) -> Any:
    """In a kernel, the address of room for a panel, which lasts until that kernel returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, FLOAT, size=PANEL_ROWS * PANEL_COLUMNS)
        room.align = CACHE_LINE_BYTES
        return builder.ptrtoint(room, context.get_value_type(types.intp))

    return types.intp(), emit


@intrinsic
def copy_vector(typing_context: Any, source: Any, target: Any) -> Any:
    """In a kernel, copy `LANES` adjacent floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _store(builder, _load(builder, arguments[0], 0), arguments[1], 0)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp), emit


@intrinsic
def gather_vector(typing_context: Any, source: Any, stride: Any, count: Any, target: Any) -> Any:
    """In a kernel, copy `count` floats that lie `stride` apart into one vector. The last fills any further lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, stride, count, target = arguments
        last = builder.sub(count, count.type(1))
        vector = VECTOR(None)
        for lane in range(LANES):
            index = builder.select(builder.icmp_signed("<", count.type(lane), last), count.type(lane), last)
            value = builder.load(_pointer(builder, source, builder.mul(stride, index), FLOAT), typ=FLOAT)
            vector = builder.insert_element(vector, value, INT32(lane))
        _store(builder, vector, target, 0)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, types.intp, types.intp), emit


@intrinsic
def transpose_square(typing_context: Any, source: Any, stride: Any, target: Any) -> Any:
    """In a kernel, write `LANES` vectors that lie `stride` apart as the columns of a square in a panel."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, stride, target = arguments
        rows = [_load(builder, source, builder.mul(stride, stride.type(row))) for row in range(LANES)]
        side = LANES // 2
        while side:  # Swap the blocks of this side that lie off the diagonal.
            upper = [LANES + lane - side if lane & side else lane for lane in range(LANES)]
            lower = [LANES + lane if lane & side else lane + side for lane in range(LANES)]
            rows = [
                shuffle(builder, rows[row & ~side], rows[row | side], lower if row & side else upper)
                for row in range(LANES)
            ]
            side //= 2
        for row, vector in enumerate(rows):
            _store(builder, vector, target, row * PANEL_STRIDE)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, types.intp), emit
