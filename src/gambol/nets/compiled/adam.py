"""`FlatAdam`'s step as a kernel, on numpy views of torch's memory."""

import math

import numpy as np
from numpy import float32
from torch import Tensor

from gambol.nets.adam import BETA1, BETA2, EPSILON, NORM_EPSILON, FlatAdam
from gambol.nets.compiled.sums import row_dot
from gambol.nets.jit import entry_point

# The moments of a weight without a gradient would decay into subnormal floats, which some CPUs are slow on.
_NEGLIGIBLE = float32(1e-30)


@entry_point
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: int,
    learning_rate: float,
    gradient_scale: float,
) -> None:
    """Update flat weights and their two moments in place. `steps` includes this one."""
    correction = math.sqrt(1 - BETA2**steps)
    step_size = float32(learning_rate * correction / (1 - BETA1**steps))
    epsilon = float32(EPSILON * correction)
    scale = float32(gradient_scale)
    for index in range(len(weights)):
        slope = gradient[index] * scale
        new_mean = mean[index] + float32(1 - BETA1) * (slope - mean[index])
        new_square = float32(BETA2) * square[index] + float32(1 - BETA2) * slope * slope
        mean[index] = float32(0) if abs(new_mean) < _NEGLIGIBLE else new_mean
        square[index] = float32(0) if new_square < _NEGLIGIBLE else new_square
        weights[index] -= step_size * new_mean / (np.sqrt(new_square) + epsilon)


@entry_point
def row_norm(row: np.ndarray) -> float:
    """The length of a matrix's only row."""
    return math.sqrt(np.float64(row_dot(row, row, 0)))


class CompiledAdam:
    """Steps a `FlatAdam`'s own weights and moments, from a flat `gradient` that the backward passes fill."""

    def __init__(self, optimizer: FlatAdam) -> None:
        self._optimizer = optimizer
        self.weights = optimizer.weights.numpy()
        self._mean = optimizer.mean.numpy()
        self._square = optimizer.square.numpy()
        self.gradient = np.zeros_like(self.weights)
        self._gradient_row = self.gradient[None]

    def gradient_of(self, parameter: Tensor) -> np.ndarray:
        """The part of `gradient` that belongs to one of the optimiser's parameters, in its shape."""
        start = int(parameter.storage_offset())
        return self.gradient[start : start + parameter.numel()].reshape(parameter.shape)

    def gradient_norm(self) -> float:
        return row_norm(self._gradient_row)

    def step(self, learning_rate: float, *, norm: float = 0.0, max_norm: float = math.inf) -> None:
        """Apply the gradient. Given its `norm`, it is first clipped to `max_norm`."""
        self._optimizer.steps += 1
        scale = min(1.0, max_norm / (norm + NORM_EPSILON))
        adam_step(self.weights, self.gradient, self._mean, self._square, self._optimizer.steps, learning_rate, scale)


def warm_up_adam() -> None:
    """Take a step on scratch arrays."""
    weights, gradient, mean, square = np.zeros((4, 1), float32)
    adam_step(weights, gradient, mean, square, steps=1, learning_rate=0.0, gradient_scale=1.0)
