"""Forward and backward passes of an MLP whose weights lie in one flat vector. All arrays are float32."""

import math

import numpy as np
from numpy import float32

from gambol.learn.compiled.model import RELU, TANH
from gambol.nets.jit import helper

_TANH_LIMIT = 7.5  # past it, tanh is ±1 to within the approximation's error
# Polynomials in x², highest power first.
_TANH_TOP = np.array([1, 2145, 675675, 64324260, 1964187225, 13749310575], float32)
_TANH_BOTTOM = np.array([66, 45045, 7567560, 413513100, 6547290750, 13749310575], float32)


@helper
def tanh(x: float32) -> float32:
    """Lambert's continued fraction, cut at depth 11: within 7e-7, and unlike libm's it runs on SIMD lanes."""
    x = float32(_TANH_LIMIT) if x > float32(_TANH_LIMIT) else x
    x = float32(-_TANH_LIMIT) if x < float32(-_TANH_LIMIT) else x
    u = x * x
    top = float32(0)
    bottom = float32(0)
    for index in range(len(_TANH_TOP)):
        top = top * u + _TANH_TOP[index]
        bottom = bottom * u + _TANH_BOTTOM[index]
    return x * top / bottom


@helper
def linear(weights: np.ndarray, layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """One layer's outputs, before its activation."""
    start, bias_start, width, count = layer
    if count == 0:
        return np.empty((len(inputs), 0), float32)
    outputs = np.dot(inputs, weights[start : start + count * width].reshape(count, width).T)
    bias = weights[bias_start : bias_start + count]
    for row in range(len(outputs)):
        for column in range(count):
            outputs[row, column] += bias[column]
    return outputs


@helper
def linear_backward(layer: np.ndarray, inputs: np.ndarray, d_outputs: np.ndarray, gradient: np.ndarray) -> None:
    """Write the gradient of the layer's weight and bias."""
    start, bias_start, width, count = layer
    np.dot(d_outputs.T, inputs, gradient[start : start + count * width].reshape(count, width))
    d_bias = gradient[bias_start : bias_start + count]
    for column in range(count):
        d_bias[column] = 0
    for row in range(len(d_outputs)):
        for column in range(count):
            d_bias[column] += d_outputs[row, column]


@helper
def input_gradient(weights: np.ndarray, layer: np.ndarray, d_outputs: np.ndarray) -> np.ndarray:
    """The gradient of a layer's inputs, from that of its outputs."""
    start, _, width, count = layer
    return np.dot(d_outputs, weights[start : start + count * width].reshape(count, width))


@helper
def activate(values: np.ndarray, activation: int) -> None:
    """Apply tanh, ReLU or ELU in place."""
    flat = values.reshape(-1)
    if activation == TANH:
        for i in range(len(flat)):
            flat[i] = tanh(flat[i])
    elif activation == RELU:
        for i in range(len(flat)):
            flat[i] = float32(0) if flat[i] < 0 else flat[i]
    else:
        for i in range(len(flat)):
            flat[i] = math.expm1(flat[i]) if flat[i] < 0 else flat[i]


@helper
def activate_backward(values: np.ndarray, d_values: np.ndarray, activation: int) -> None:
    """Carry `d_values` back through the activation, in place. Each slope follows from the output."""
    flat = values.reshape(-1)
    d_flat = d_values.reshape(-1)
    if activation == TANH:
        for i in range(len(flat)):
            d_flat[i] *= float32(1) - flat[i] * flat[i]
    elif activation == RELU:
        for i in range(len(flat)):
            d_flat[i] = d_flat[i] if flat[i] > 0 else float32(0)
    else:
        for i in range(len(flat)):
            d_flat[i] *= float32(1) if flat[i] > 0 else flat[i] + float32(1)


@helper
def forward(weights: np.ndarray, layers: np.ndarray, activation: int, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, each hidden layer's features, and the outputs."""
    activations = [inputs]
    for index in range(len(layers)):
        outputs = linear(weights, layers[index], activations[index])
        if index < len(layers) - 1:
            activate(outputs, activation)
        activations.append(outputs)
    return activations


@helper
def backward(
    weights: np.ndarray,
    layers: np.ndarray,
    activation: int,
    activations: list[np.ndarray],
    d_outputs: np.ndarray,
    d_features: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write every layer's gradient. `d_features`, unless empty, reaches the last hidden layer from a second head."""
    for index in range(len(layers) - 1, -1, -1):
        linear_backward(layers[index], activations[index], d_outputs, gradient)
        if index > 0:
            d_outputs = input_gradient(weights, layers[index], d_outputs)
            if index == len(layers) - 1:
                for row in range(d_features.shape[0]):
                    for column in range(d_features.shape[1]):
                        d_outputs[row, column] += d_features[row, column]
            activate_backward(activations[index], d_outputs, activation)
