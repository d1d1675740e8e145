"""An LSTM or a GRU whose whole state is one tensor."""

from typing import Any

import torch
from torch import Tensor, nn

from gambol.nets.mlp import initialize_layer

_LSTM_GATES = 4
_GRU_GATES = 3


class Memory(nn.Module):
    """A recurrent layer. Its state is (batch, width): the output, and for an LSTM then the cell.

    The gates are in the order of `nn.LSTM` and `nn.GRU`.
    """

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.is_lstm = kind == "lstm"
        self.size = size
        self.width = 2 * size if self.is_lstm else size
        gate_units = size * (_LSTM_GATES if self.is_lstm else _GRU_GATES)
        self.weight_ih = nn.Parameter(torch.zeros(gate_units, inputs))
        self.weight_hh = nn.Parameter(torch.zeros(gate_units, size))
        self.bias_ih = nn.Parameter(torch.zeros(gate_units))
        self.bias_hh = nn.Parameter(torch.zeros(gate_units))

    def initialize(self, generator: torch.Generator, *, orthogonal: bool) -> None:
        gain = 1.0 if orthogonal else None
        initialize_layer(self.weight_ih, self.bias_ih, generator, orthogonal_gain=gain)
        initialize_layer(self.weight_hh, self.bias_hh, generator, orthogonal_gain=gain)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output (batch, size) and the next state."""
        weights = (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        if not self.is_lstm:
            output = torch.gru_cell(inputs, state, *weights)
            return output, output
        output, cell = torch.lstm_cell(inputs, state.chunk(2, dim=1), *weights)
        return output, torch.cat([output, cell], dim=1)

    def unroll(self, inputs: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Return the outputs for sequences that lie end to end in the rows of `inputs`.

        A sequence begins at each row where `starts` is true, from that row of `states`. The sequences are padded
        only here, behind their ends, and no padded step is returned, so none can reach a loss.
        """
        first_rows = starts.nonzero().squeeze(1)
        count = len(first_rows)
        sequence_of_row = starts.cumsum(0) - 1
        time_of_row = torch.arange(len(inputs), device=inputs.device) - first_rows[sequence_of_row]
        length = int(time_of_row.max()) + 1
        padded_rows = time_of_row * count + sequence_of_row
        padded = inputs.new_zeros(length * count, inputs.shape[1]).index_copy(0, padded_rows, inputs)
        outputs = self._run(padded.view(length, count, -1), states[first_rows][None])
        return outputs.flatten(0, 1).index_select(0, padded_rows)

    def _run(self, sequences: Tensor, state: Tensor) -> Tensor:
        """Run torch's fused layer over sequences (time, batch, inputs), from a state (1, batch, width)."""
        settings: dict[str, Any] = {
            "params": [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh],
            "has_biases": True,
            "num_layers": 1,
            "dropout": 0.0,
            "train": True,
            "bidirectional": False,
            "batch_first": False,
        }
        if self.is_lstm:
            output_and_cell = [part.contiguous() for part in state.chunk(2, dim=2)]
            return torch.lstm(sequences, output_and_cell, **settings)[0]
        return torch.gru(sequences, state, **settings)[0]
