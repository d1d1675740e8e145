"""Emitting LLVM's portable vector instructions, for the loops that a compiler does not vectorise well by itself."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

FLOAT = ir.FloatType()
FLOAT_BYTES = 4
INT32 = ir.IntType(32)
LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
VECTOR = ir.VectorType(FLOAT, LANES)
VECTOR_BYTES = LANES * FLOAT_BYTES


def is_matrix(kind: Any, layouts: str = "C") -> bool:
    """Whether a numba type is a float32 matrix in one of these memory orders."""
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim) == (types.float32, 2) and kind.layout in layouts


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Emit a vector of the given lanes, where those of `second` are numbered on from those of `first`."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with one value in all its lanes."""
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def multiply_add(builder: Any, first: Any, second: Any, third: Any) -> Any:
    """Emit first · second + third, for floats or vectors. It is rounded once on every CPU that has the instruction."""
    kind = first.type
    suffix = "f32" if kind == FLOAT else f"v{kind.count}f32"
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fmuladd.{suffix}"
    )
    return builder.call(function, [first, second, third])
