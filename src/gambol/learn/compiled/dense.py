"""Forward and backward passes of an MLP whose weights lie in one flat vector.

All arrays are float32, and activations are (batch, units). A layer is a row of a `Model`. A backward pass adds to the
`gradient`, which is laid out like the weights.
"""

import numpy as np

from gambol.learn.compiled.model import BIAS_START, INPUTS, OUTPUTS, WEIGHT_START
from gambol.nets.compiled.activations import ONE, activate, activate_backward
from gambol.nets.compiled.aligned import empty, plain_int
from gambol.nets.compiled.products import multiply
from gambol.nets.compiled.sums import dot_of_rows
from gambol.nets.compiled.vectors import LANES
from gambol.nets.jit import helper

_FEW_COLUMNS = LANES // 2  # A product with no more than these would leave most lanes idle.
_TRANSPOSED_AT_A_TIME = 16  # rows, which are a cache line of the result


@helper
def weight_and_bias(vector: np.ndarray, layer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A layer's parts of the weights or of their gradient, as views (outputs, inputs) and (1, outputs)."""
    count = layer[OUTPUTS]
    weight = vector[layer[WEIGHT_START] : layer[WEIGHT_START] + count * layer[INPUTS]]
    bias = vector[layer[BIAS_START] : layer[BIAS_START] + count]
    return weight.reshape((count, layer[INPUTS])), bias.reshape((plain_int(1), count))


@helper
def add_transposed(matrix: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(matrix), _TRANSPOSED_AT_A_TIME):
        band = matrix[first : first + _TRANSPOSED_AT_A_TIME]
        for column in range(matrix.shape[1]):
            target = out[column, first:]
            for row in range(len(band)):
                target[row] += band[row, column]


@helper
def add_column_sums(matrix: np.ndarray, sums: np.ndarray) -> None:
    """Add the sum of all rows to `sums` (1, columns)."""
    ones = empty(plain_int(1), len(matrix))
    for row in range(len(matrix)):
        ones[0, row] = ONE
    multiply(ones, matrix, sums, sums)


@helper
def linear(weights: np.ndarray, layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """One layer's outputs, before its activation."""
    weight, bias = weight_and_bias(weights, layer)
    outputs = empty(len(inputs), len(weight))
    if len(weight) <= _FEW_COLUMNS:
        for column in range(len(weight)):
            for row in range(len(inputs)):
                outputs[row, column] = bias[0, column] + dot_of_rows(weight, inputs, column, row)
    else:
        multiply(inputs, weight.T, bias, outputs)
    return outputs


@helper
def linear_backward(layer: np.ndarray, inputs: np.ndarray, d_outputs: np.ndarray, gradient: np.ndarray) -> None:
    """Add the gradient of the layer's weight and bias."""
    d_weight, d_bias = weight_and_bias(gradient, layer)
    if layer[INPUTS] <= _FEW_COLUMNS:
        transposed = empty(layer[INPUTS], layer[OUTPUTS])
        multiply(inputs.T, d_outputs, None, transposed)
        add_transposed(transposed, d_weight)
    else:
        multiply(d_outputs.T, inputs, d_weight, d_weight)
    add_column_sums(d_outputs, d_bias)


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
    second_head: np.ndarray,
    d_second_outputs: np.ndarray,
    d_inputs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add every layer's gradient, and add that of the first inputs to `d_inputs`, for as many columns as it has.

    `second_head` is a further layer on the last hidden one. It counts only if `d_second_outputs` has columns.
    """
    for index in range(len(layers) - 1, -1, -1):
        inputs = activations[index]
        linear_backward(layers[index], inputs, d_outputs, gradient)
        weight, _ = weight_and_bias(weights, layers[index])
        if index == 0:
            multiply(d_outputs, weight, d_inputs, d_inputs)
            return
        d_hidden = empty(len(inputs), inputs.shape[1])
        multiply(d_outputs, weight, None, d_hidden)
        if index == len(layers) - 1 and d_second_outputs.shape[1]:
            linear_backward(second_head, inputs, d_second_outputs, gradient)
            multiply(d_second_outputs, weight_and_bias(weights, second_head)[0], d_hidden, d_hidden)
        activate_backward(inputs, d_hidden, activation)
        d_outputs = d_hidden
