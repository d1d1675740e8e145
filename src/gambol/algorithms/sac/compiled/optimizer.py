"""Unit weight rows and moving averages, on numpy views of torch's weights."""

import numpy as np
from numpy import float32
from torch import Tensor

from gambol.nets.compiled.sums import row_dot
from gambol.nets.jit import entry_point


def view(tensor: Tensor) -> np.ndarray:
    """An array that shares the tensor's memory."""
    return tensor.detach().numpy()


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
