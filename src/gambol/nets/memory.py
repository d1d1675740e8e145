"""An LSTM or a GRU whose whole state is one tensor."""

from typing import Any

import torch
from torch import Tensor, nn

from gambol.nets.mlp import initialize_layer


class Memory(nn.Module):
    """The state is (batch, width): the output, followed for an LSTM by the cell. Gates are in torch's order."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.is_lstm, self.size = kind == "lstm", size
        self.width, gates = (2 * size, 4 * size) if self.is_lstm else (size, 3 * size)
        self.weight_ih = nn.Parameter(torch.zeros(gates, inputs))
        self.weight_hh = nn.Parameter(torch.zeros(gates, size))
        self.bias_ih, self.bias_hh = nn.Parameter(torch.zeros(gates)), nn.Parameter(torch.zeros(gates))

    def initialize(self, generator: torch.Generator, orthogonal: bool) -> None:
        for weight, bias in ((self.weight_ih, self.bias_ih), (self.weight_hh, self.bias_hh)):
            initialize_layer(weight, bias, generator, 1.0 if orthogonal else None)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the next state."""
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if not self.is_lstm:
            output = torch.gru_cell(inputs, state, *weights)
            return output, output
        output, cell = torch.lstm_cell(inputs, state.chunk(2, dim=1), *weights)
        return output, torch.cat([output, cell], dim=1)

    def unroll(self, inputs: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """The outputs for sequences that lie end to end in the rows of `inputs`.

        A sequence begins at each row where `starts` is true, from that row of `states`. The sequences are padded
        only here, behind their ends, and no padded step is returned, so none can reach a loss.
        """
        firsts, sequences = starts.nonzero().squeeze(1), starts.cumsum(0) - 1
        times = torch.arange(len(inputs), device=inputs.device) - firsts[sequences]
        length, cells = int(times.max()) + 1, times * len(firsts) + sequences
        padded = inputs.new_zeros(length * len(firsts), inputs.shape[1]).index_copy(0, cells, inputs)
        padded, state = padded.view(length, len(firsts), -1), states[firsts][None]
        # Then: biases, one layer, no dropout, gradients wanted, one direction, time first.
        rest: Any = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh], True, 1, 0.0, True, False, False
        if self.is_lstm:
            outputs = torch.lstm(padded, [part.contiguous() for part in state.chunk(2, dim=2)], *rest)[0]
        else:
            outputs = torch.gru(padded, state, *rest)[0]
        return outputs.flatten(0, 1).index_select(0, cells)
