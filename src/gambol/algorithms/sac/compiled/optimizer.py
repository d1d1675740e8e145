"""Adam, unit weight rows and moving averages, on numpy views of torch's weights."""

import math

import numpy as np
from numpy import float32
from torch import Tensor

from gambol.algorithms.sac.compiled.sums import row_dot
from gambol.nets.adam import BETA1, BETA2, EPSILON, FlatAdam
from gambol.nets.jit import entry_point

# The moments of a weight without a gradient would decay into subnormal floats, which some CPUs are slow on.
_NEGLIGIBLE = float32(1e-30)


def view(tensor: Tensor) -> np.ndarray:
    """An array that shares the tensor's memory."""
    return tensor.detach().numpy()


@entry_point
def adam_step(
    weights: np.ndarray, gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, steps: int, learning_rate: float
) -> None:
    """Update flat weights and their two moments in place. `steps` includes this one.

    PPO's kernel rounds in another order and keeps subnormal moments, and stored runs of each must go on as they began.
    """
    correction = math.sqrt(1 - BETA2**steps)
    step_size = float32(learning_rate * correction / (1 - BETA1**steps))
    epsilon = float32(EPSILON * correction)
    for index in range(len(weights)):
        slope = gradient[index]
        new_mean = mean[index] + float32(1 - BETA1) * (slope - mean[index])
        new_square = float32(BETA2) * square[index] + float32(1 - BETA2) * slope * slope
        mean[index] = float32(0) if abs(new_mean) < _NEGLIGIBLE else new_mean
        square[index] = float32(0) if new_square < _NEGLIGIBLE else new_square
        weights[index] -= step_size * new_mean / (np.sqrt(new_square) + epsilon)


@entry_point
def normalize_rows(weight: np.ndarray) -> None:
    """Scale each row to unit length, in place."""
    for row in range(len(weight)):
        scale = float32(1) / np.sqrt(row_dot(weight, weight, row))
        for column in range(weight.shape[1]):
            weight[row, column] *= scale


@entry_point
def move_towards(average: np.ndarray, values: np.ndarray, rate: float) -> None:
    """Move one flat vector a share of the way to another."""
    share = float32(rate)
    for index in range(len(average)):
        average[index] += share * (values[index] - average[index])


class CompiledAdam:
    """Steps a `FlatAdam`'s own weights and moments, from a flat `gradient` that the backward passes fill."""

    def __init__(self, optimizer: FlatAdam) -> None:
        self._optimizer = optimizer
        self.weights = view(optimizer.weights)
        self._mean = view(optimizer.mean)
        self._square = view(optimizer.square)
        self.gradient = np.zeros_like(self.weights)

    def gradient_of(self, parameter: Tensor) -> np.ndarray:
        """The part of `gradient` that belongs to one of the optimiser's parameters, in its shape."""
        start = int(parameter.storage_offset())
        return self.gradient[start : start + parameter.numel()].reshape(parameter.shape)

    def step(self, learning_rate: float) -> None:
        """Apply the gradient."""
        self._optimizer.steps += 1
        adam_step(self.weights, self.gradient, self._mean, self._square, self._optimizer.steps, learning_rate)
