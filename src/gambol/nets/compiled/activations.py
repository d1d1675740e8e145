"""Activations and their slopes, in forms that the compiler turns into SIMD instructions."""

import numpy as np
from numpy import float32

from gambol.nets.compiled.elementary import exp, tanh, tanh_of_vector
from gambol.nets.compiled.vectors import FLOAT_BYTES, LANES
from gambol.nets.jit import helper
from gambol.nets.mlp import ACTIVATIONS

TANH = list(ACTIVATIONS).index("tanh")
RELU = list(ACTIVATIONS).index("relu")
ZERO = float32(0)
ONE = float32(1)
HALF = float32(0.5)


@helper
def sigmoid(x: float32) -> float32:
    return HALF + HALF * tanh(HALF * x)


@helper
def _relu_slope(x: float32) -> float32:
    """Multiplying by this is quicker than choosing, which LLVM turns into a masked store."""
    return ONE if x > ZERO else ZERO


@helper
def activate(values: np.ndarray, activation: int) -> None:
    """Apply tanh, ReLU or ELU in place, to a contiguous array."""
    flat = values.ravel()
    if activation == TANH:
        whole = len(flat) // LANES * LANES
        for i in range(0, whole, LANES):
            tanh_of_vector(np.intp(flat.ctypes.data) + i * FLOAT_BYTES)
        for i in range(whole, len(flat)):
            flat[i] = tanh(flat[i])
    elif activation == RELU:
        for i in range(len(flat)):
            flat[i] *= _relu_slope(flat[i])
    else:
        for i in range(len(flat)):
            flat[i] = flat[i] * _relu_slope(flat[i]) + (exp(min(flat[i], ZERO)) - ONE)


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
            d_flat[i] *= _relu_slope(flat[i])
    else:
        for i in range(len(flat)):
            d_flat[i] *= ONE if flat[i] > ZERO else flat[i] + ONE
