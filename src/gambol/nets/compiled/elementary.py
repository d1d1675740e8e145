"""tanh, exp and log of a float32, for kernels. Unlike libm's, a loop of these runs on SIMD lanes. Each keeps a NaN."""

import math
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic

from gambol.nets.compiled.vectors import FLOAT, FLOAT_BYTES, INT32, VECTOR, multiply_add

# Each polynomial has its highest power first.
_TANH_TOP = (1, 2145, 675675, 64324260, 1964187225, 13749310575)  # in x²
_TANH_BOTTOM = (66, 45045, 7567560, 413513100, 6547290750, 13749310575)
_TANH_LIMIT = 7.5  # past it, tanh is ±1 to within the approximation's error
_EXP_SERIES = tuple(1 / math.factorial(power) for power in reversed(range(8)))
_EXP_LIMITS = (-88.0, 89.0)  # at which the power of two is 0, and infinite
_LOG_SERIES = tuple(2 / power for power in (9, 7, 5, 3, 1))  # of 2·artanh(s) / s, in s²
_LN2_HEAD = 355 / 512  # has so few bits that its product with an exponent is exact
_LN2_TAIL = math.log(2) - _LN2_HEAD
_MANTISSA_BITS = 23
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + 127  # Added to a float, it leaves the nearest integer as a biased exponent.
_BITS_OF_ROOT_OF_HALF = 0x3F3504F3


def _polynomial(builder: Any, coefficients: Sequence[float], value: Any) -> Any:
    total = value.type(float(coefficients[0]))
    for coefficient in coefficients[1:]:
        total = multiply_add(builder, total, value, value.type(float(coefficient)))
    return total


def _clip(builder: Any, value: Any, low: float, high: float) -> Any:
    for comparison, limit in (("<", value.type(low)), (">", value.type(high))):
        value = builder.select(builder.fcmp_ordered(comparison, value, limit), limit, value)
    return value


def _emit_tanh(builder: Any, value: Any) -> Any:
    """Lambert's continued fraction, cut at depth 11, of a float or a vector."""
    value = _clip(builder, value, -_TANH_LIMIT, _TANH_LIMIT)
    square = builder.fmul(value, value)
    top = builder.fmul(value, _polynomial(builder, _TANH_TOP, square))
    return builder.fdiv(top, _polynomial(builder, _TANH_BOTTOM, square))


@intrinsic
def tanh(typing_context: Any, x: Any) -> Any:
    """It is within 7e-7."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_tanh(builder, arguments[0])

    return types.float32(types.float32), emit


@intrinsic
def tanh_of_vector(typing_context: Any, address: Any) -> Any:
    """Replace `LANES` adjacent floats by their `tanh`. In a plain loop, LLVM would use only half of AVX-512's lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], VECTOR.as_pointer())
        values = builder.load(pointer, align=FLOAT_BYTES, typ=VECTOR)
        builder.store(_emit_tanh(builder, values), pointer, align=FLOAT_BYTES)
        return context.get_dummy_value()

    return types.void(types.intp), emit


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """2ⁿ · exp(x − n·ln 2), with the nearest n. From −87 to 88 its relative error is below 3e-7. Past −88 it is 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _clip(builder, arguments[0], *_EXP_LIMITS)
        rounded = multiply_add(builder, value, FLOAT(1 / math.log(2)), FLOAT(_ROUNDER))
        exponent = builder.fsub(rounded, FLOAT(_ROUNDER))
        for part in (_LN2_HEAD, _LN2_TAIL):
            value = multiply_add(builder, exponent, FLOAT(-part), value)
        power = builder.bitcast(builder.shl(builder.bitcast(rounded, INT32), INT32(_MANTISSA_BITS)), FLOAT)
        return builder.fmul(power, _polynomial(builder, _EXP_SERIES, value))

    return types.float32(types.float32), emit


@intrinsic
def log(typing_context: Any, x: Any) -> Any:
    """n·ln 2 + log m, with x = 2ⁿ·m and m near 1. For a positive, normal x its relative error is below 3e-7."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        bits = builder.bitcast(value, INT32)
        exponent = builder.ashr(builder.sub(bits, INT32(_BITS_OF_ROOT_OF_HALF)), INT32(_MANTISSA_BITS))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, INT32(_MANTISSA_BITS))), FLOAT)
        ratio = builder.fdiv(builder.fsub(mantissa, FLOAT(1)), builder.fadd(mantissa, FLOAT(1)))
        series = _polynomial(builder, _LOG_SERIES, builder.fmul(ratio, ratio))
        zero_if_finite = builder.fsub(value, value)
        rest = multiply_add(builder, ratio, series, zero_if_finite)
        return multiply_add(builder, builder.sitofp(exponent, FLOAT), FLOAT(math.log(2)), rest)

    return types.float32(types.float32), emit
