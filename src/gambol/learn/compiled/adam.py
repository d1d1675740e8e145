"""`FlatAdam.apply` as a kernel."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from gambol.nets.adam import BETA1, BETA2, EPSILON, FlatAdam
from gambol.nets.jit import helper

_NORM_EPSILON = 1e-6  # as in torch's clip_grad_norm_


class AdamArrays(NamedTuple):
    """Flat vectors of one length. The first three are views of torch's memory."""

    weights: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    gradient: np.ndarray


def view_adam(optimizer: FlatAdam) -> AdamArrays:
    """The optimiser's vectors as kernels see them, with room for a gradient."""
    weights = optimizer.weights.numpy()
    return AdamArrays(weights, optimizer.mean.numpy(), optimizer.square.numpy(), gradient=np.zeros_like(weights))


def scratch_adam(size: int) -> AdamArrays:
    """Zeros, for a first call of a kernel that must change nothing."""
    return AdamArrays(*np.zeros((len(AdamArrays._fields), size), np.float32))


@helper
def gradient_norm(adam: AdamArrays) -> float:
    return math.sqrt(np.float64(np.dot(adam.gradient, adam.gradient)))


@helper
def adam_step(adam: AdamArrays, norm: float, max_norm: float, learning_rate: float, step: int) -> None:
    """Clip the gradient, whose length is `norm`, and take Adam's step number `step`, counted from 1."""
    weights, mean, square, gradient = adam
    scale = float32(min(1.0, max_norm / (norm + _NORM_EPSILON)))
    step_size = float32(learning_rate / (1 - BETA1 ** float(step)))
    correction = float32(1 / math.sqrt(1 - BETA2 ** float(step)))
    for i in range(len(weights)):
        slope = gradient[i] * scale
        mean[i] += float32(1 - BETA1) * (slope - mean[i])
        square[i] = float32(BETA2) * square[i] + float32(1 - BETA2) * slope * slope
        weights[i] -= step_size * mean[i] / (np.sqrt(square[i]) * correction + float32(EPSILON))
