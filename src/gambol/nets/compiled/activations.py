"""Activations and their slopes, in forms that the compiler turns into SIMD instructions."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32

from gambol.nets.compiled.vectors import FLOAT, multiply_add
from gambol.nets.jit import helper
from gambol.nets.mlp import ACTIVATIONS

TANH = list(ACTIVATIONS).index("tanh")
RELU = list(ACTIVATIONS).index("relu")
ZERO = float32(0)
ONE = float32(1)

_HALF = float32(0.5)
_TANH_LIMIT = 7.5  # past it, tanh is ±1 to within the approximation's error
# Polynomials in x², highest power first.
_TANH_TOP = (1, 2145, 675675, 64324260, 1964187225, 13749310575)
_TANH_BOTTOM = (66, 45045, 7567560, 413513100, 6547290750, 13749310575)


def _emit_polynomial(builder: Any, coefficients: tuple[int, ...], value: Any) -> Any:
    total = FLOAT(coefficients[0])
    for coefficient in coefficients[1:]:
        total = multiply_add(builder, total, value, FLOAT(coefficient))
    return total


@intrinsic
def tanh(typing_context: Any, x: Any) -> Any:
    """In a kernel, Lambert's continued fraction for tanh, cut at depth 11. It is within 7e-7, and keeps a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        for comparison, limit in ((">", FLOAT(_TANH_LIMIT)), ("<", FLOAT(-_TANH_LIMIT))):
            value = builder.select(builder.fcmp_ordered(comparison, value, limit), limit, value)
        square = builder.fmul(value, value)
        top = builder.fmul(value, _emit_polynomial(builder, _TANH_TOP, square))
        return builder.fdiv(top, _emit_polynomial(builder, _TANH_BOTTOM, square))

    return types.float32(types.float32), emit


@helper
def sigmoid(x: float32) -> float32:
    return _HALF + _HALF * tanh(_HALF * x)


@helper
def activate(values: np.ndarray, activation: int) -> None:
    """Apply tanh, ReLU or ELU in place, to a contiguous array."""
    flat = values.ravel()
    if activation == TANH:
        for i in range(len(flat)):
            flat[i] = tanh(flat[i])
    elif activation == RELU:
        for i in range(len(flat)):
            flat[i] = ZERO if flat[i] < ZERO else flat[i]
    else:
        for i in range(len(flat)):
            flat[i] = math.expm1(flat[i]) if flat[i] < ZERO else flat[i]


@helper
def activate_backward(values: np.ndarray, d_values: np.ndarray, activation: int) -> None:
    """Carry `d_values` back through the activation, in place. Each slope follows from the output."""
    flat = values.ravel()
    d_flat = d_values.ravel()
    if activation == TANH:
        for i in range(len(flat)):
            d_flat[i] *= ONE - flat[i] * flat[i]
    elif activation == RELU:
        for i in range(len(flat)):
            d_value = d_flat[i]
            d_flat[i] = d_value if flat[i] > ZERO else ZERO
    else:
        for i in range(len(flat)):
            d_flat[i] *= ONE if flat[i] > ZERO else flat[i] + ONE
