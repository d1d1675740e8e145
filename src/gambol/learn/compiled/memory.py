"""An LSTM or a GRU through time, forward and backward.

The steps of a batch of sequences are packed by time: first the first step of each, then every second step, and so on.
One matrix product then serves all sequences at each time, and nothing is padded.
"""

from typing import NamedTuple

import numpy as np

from gambol.learn.compiled import dense
from gambol.learn.compiled.model import describe_layer
from gambol.nets.compiled.activations import ONE, sigmoid
from gambol.nets.compiled.elementary import tanh
from gambol.nets.compiled.products import multiply
from gambol.nets.jit import concurrent_entry_point, entry_point, helper
from gambol.nets.memory import Memory

_OUTPUT = 0  # the parts of a state; a GRU has only the first
_CELL = 1
_RESET = 0  # a GRU's gates
_UPDATE = 1
_NEW = 2
_INPUT_GATE = 0  # an LSTM's gates
_FORGET_GATE = 1
_CANDIDATE = 2
_OUTPUT_GATE = 3


class Packing(NamedTuple):
    """How the rows of a batch follow each other in time."""

    bounds: np.ndarray  # the first row of each time, and then the number of rows
    parents: np.ndarray  # for each row after the first time, the row of the step before


class Steps(NamedTuple):
    """What the forward pass leaves for the backward pass. All but the inputs are (rows, parts or gates, size)."""

    inputs: np.ndarray
    before: np.ndarray  # the state before each step
    after: np.ndarray
    from_input: np.ndarray  # each gate's term from the input, and afterwards its value
    from_state: np.ndarray  # each gate's term from the state


@entry_point
def pack(places: np.ndarray, rows: np.ndarray, packed: np.ndarray, bounds: np.ndarray, parents: np.ndarray) -> int:
    """Write `rows` in packed order, fill the arrays of a `Packing`, and return the length of the longest sequence.

    A row whose place is one past that of the row before it continues a sequence.
    """
    count = 0
    for index in range(len(rows)):
        if index == 0 or places[rows[index]] != places[rows[index - 1]] + 1:
            packed[count] = index
            count += 1
    time = 0
    bounds[0] = 0
    while bounds[time] < count:
        bounds[time + 1] = count
        for parent in range(bounds[time], count):
            index = packed[parent]
            packed[parent] = rows[index]
            if index + 1 < len(rows) and places[rows[index + 1]] == places[rows[index]] + 1:
                packed[count] = index + 1
                parents[count] = parent
                count += 1
        time += 1
    return time


@helper
def _gru_step(steps: Steps, row: int) -> None:
    """r = σ(·), z = σ(·), n = tanh(xₙ + r·hₙ), h′ = n + z·(h − n)"""
    _, before, after, gates, from_state = steps
    for gate in range(_NEW):
        for unit in range(gates.shape[2]):
            gates[row, gate, unit] = sigmoid(gates[row, gate, unit] + from_state[row, gate, unit])
    for unit in range(gates.shape[2]):
        gates[row, _NEW, unit] = tanh(gates[row, _NEW, unit] + gates[row, _RESET, unit] * from_state[row, _NEW, unit])
    for unit in range(gates.shape[2]):
        new = gates[row, _NEW, unit]
        after[row, _OUTPUT, unit] = new + gates[row, _UPDATE, unit] * (before[row, _OUTPUT, unit] - new)


@helper
def _lstm_step(steps: Steps, row: int) -> None:
    """i, f, o = σ(·), g = tanh(·), c′ = f·c + i·g, h′ = o·tanh(c′)"""
    _, before, after, gates, from_state = steps
    for gate in range(gates.shape[1]):
        if gate == _CANDIDATE:
            for unit in range(gates.shape[2]):
                gates[row, gate, unit] = tanh(gates[row, gate, unit] + from_state[row, gate, unit])
        else:
            for unit in range(gates.shape[2]):
                gates[row, gate, unit] = sigmoid(gates[row, gate, unit] + from_state[row, gate, unit])
    for unit in range(gates.shape[2]):
        kept = gates[row, _FORGET_GATE, unit] * before[row, _CELL, unit]
        after[row, _CELL, unit] = kept + gates[row, _INPUT_GATE, unit] * gates[row, _CANDIDATE, unit]
    for unit in range(gates.shape[2]):
        after[row, _OUTPUT, unit] = gates[row, _OUTPUT_GATE, unit] * tanh(after[row, _CELL, unit])


@helper
def _gru_step_backward(steps: Steps, row: int, d_states: np.ndarray) -> None:
    """Turn the row's gates into the gradients of their terms, and that of h′ into what bypasses them to h."""
    _, before, _, gates, from_state = steps
    for unit in range(gates.shape[2]):
        reset = gates[row, _RESET, unit]
        update = gates[row, _UPDATE, unit]
        new = gates[row, _NEW, unit]
        d_output = d_states[row, _OUTPUT, unit]
        d_new = d_output * (ONE - update) * (ONE - new * new)
        gates[row, _RESET, unit] = d_new * from_state[row, _NEW, unit] * reset * (ONE - reset)
        gates[row, _UPDATE, unit] = d_output * (before[row, _OUTPUT, unit] - new) * update * (ONE - update)
        gates[row, _NEW, unit] = d_new
        from_state[row, _NEW, unit] = d_new * reset
        d_states[row, _OUTPUT, unit] = d_output * update
    for gate in range(_NEW):
        for unit in range(gates.shape[2]):
            from_state[row, gate, unit] = gates[row, gate, unit]


@helper
def _lstm_step_backward(steps: Steps, row: int, d_states: np.ndarray) -> None:
    """As for a GRU. Both terms of a gate have one gradient, which is left in `from_input`."""
    _, before, after, gates, _ = steps
    for unit in range(gates.shape[2]):
        output_gate = gates[row, _OUTPUT_GATE, unit]
        squashed = tanh(after[row, _CELL, unit])
        d_squashed = d_states[row, _OUTPUT, unit] * output_gate
        gates[row, _OUTPUT_GATE, unit] = d_squashed * squashed * (ONE - output_gate)
        d_states[row, _CELL, unit] += d_squashed * (ONE - squashed * squashed)
        d_states[row, _OUTPUT, unit] = 0
    for unit in range(gates.shape[2]):
        input_gate = gates[row, _INPUT_GATE, unit]
        forget_gate = gates[row, _FORGET_GATE, unit]
        candidate = gates[row, _CANDIDATE, unit]
        d_cell = d_states[row, _CELL, unit]
        gates[row, _INPUT_GATE, unit] = d_cell * candidate * input_gate * (ONE - input_gate)
        gates[row, _FORGET_GATE, unit] = d_cell * before[row, _CELL, unit] * forget_gate * (ONE - forget_gate)
        gates[row, _CANDIDATE, unit] = d_cell * input_gate * (ONE - candidate * candidate)
        d_states[row, _CELL, unit] = d_cell * forget_gate


@helper
def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape((len(array), array.shape[1] * array.shape[2]))


@concurrent_entry_point
def unroll(weights: np.ndarray, layers: np.ndarray, packing: Packing, steps: Steps) -> None:
    """Fill `steps`, from its inputs and from the states before the rows of the first time."""
    bounds, parents = packing
    input_weight, input_bias = dense.weight_and_bias(weights, layers[0])
    state_weight, state_bias = dense.weight_and_bias(weights, layers[1])
    before = _as_rows(steps.before)
    after = _as_rows(steps.after)
    from_state = _as_rows(steps.from_state)
    multiply(steps.inputs, input_weight.T, input_bias, _as_rows(steps.from_input))
    for time in range(len(bounds) - 1):
        first = bounds[time]
        end = bounds[time + 1]
        if time:
            for row in range(first, end):
                parent = parents[row]
                for column in range(before.shape[1]):
                    before[row, column] = after[parent, column]
        multiply(before[first:end], state_weight.T, state_bias, from_state[first:end])
        for row in range(first, end):
            if steps.before.shape[1] > _CELL:
                _lstm_step(steps, row)
            else:
                _gru_step(steps, row)


@concurrent_entry_point
def unroll_backward(
    weights: np.ndarray,
    layers: np.ndarray,
    packing: Packing,
    steps: Steps,
    d_states: np.ndarray,
    d_inputs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add the weights' gradient, and add that of the first inputs to `d_inputs`, for as many columns as it has.

    `d_states` is the gradient of each row's state after its step. It and `steps` are overwritten.
    """
    bounds, parents = packing
    is_lstm = steps.before.shape[1] > _CELL
    state_weight, _ = dense.weight_and_bias(weights, layers[1])
    d_from_input = _as_rows(steps.from_input)
    d_from_state = d_from_input if is_lstm else _as_rows(steps.from_state)
    d_rows = _as_rows(d_states)
    for time in range(len(bounds) - 2, -1, -1):
        first = bounds[time]
        end = bounds[time + 1]
        for row in range(first, end):
            if is_lstm:
                _lstm_step_backward(steps, row, d_states)
            else:
                _gru_step_backward(steps, row, d_states)
        if time:
            d_outputs = d_rows[first:end, : d_states.shape[2]]
            multiply(d_from_state[first:end], state_weight, d_outputs, d_outputs)
            for row in range(first, end):
                parent = parents[row]
                for column in range(d_rows.shape[1]):
                    d_rows[parent, column] += d_rows[row, column]
    dense.linear_backward(layers[0], steps.inputs, d_from_input, gradient)
    dense.linear_backward(layers[1], _as_rows(steps.before), d_from_state, gradient)
    multiply(d_from_input, dense.weight_and_bias(weights, layers[0])[0], d_inputs, d_inputs)


KERNELS = (pack, unroll, unroll_backward)


def pack_sequences(places: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Packing]:
    """Reorder `rows`, in which each sequence's steps follow each other, by time."""
    packed = np.empty_like(rows)
    bounds = np.empty(len(rows) + 1, np.int64)
    parents = np.empty_like(rows)
    times = pack(places, rows, packed, bounds, parents)
    return packed, Packing(bounds[: times + 1], parents)


def single_steps(count: int) -> Packing:
    """The packing in which each row is a sequence of its own."""
    return Packing(bounds=np.array([0, count], np.int64), parents=np.empty(0, np.int64))


class CompiledMemory:
    """Runs a `Memory` whose parameters are views of `weights`. It remembers its last forward pass."""

    def __init__(self, memory: Memory, weights: np.ndarray) -> None:
        self.size = memory.size
        self._weights = weights
        self._layers = np.stack(
            [describe_layer(memory.weight_ih, memory.bias_ih), describe_layer(memory.weight_hh, memory.bias_hh)]
        )
        self._state_shape = (memory.width // memory.size, memory.size)
        self._gates_shape = (len(memory.bias_ih) // memory.size, memory.size)

    def forward(self, inputs: np.ndarray, first_states: np.ndarray, packing: Packing) -> np.ndarray:
        """Return the state after each row, (rows, width), from the state before each sequence."""
        count = len(inputs)
        before, after = np.empty((2, count, *self._state_shape), np.float32)
        from_input, from_state = np.empty((2, count, *self._gates_shape), np.float32)
        before.reshape(count, -1)[: len(first_states)] = first_states
        self._packing = packing
        self._steps = Steps(inputs, before, after, from_input, from_state)
        unroll(self._weights, self._layers, packing, self._steps)
        return after.reshape(count, -1)

    def backward(self, d_outputs: np.ndarray, d_inputs: np.ndarray, gradient: np.ndarray) -> None:
        """Add to `gradient` and to `d_inputs`, from the gradient (rows, size) of the last pass's outputs."""
        d_states = np.zeros(self._steps.after.shape, np.float32)
        d_states[:, _OUTPUT] = d_outputs
        unroll_backward(self._weights, self._layers, self._packing, self._steps, d_states, d_inputs, gradient)
