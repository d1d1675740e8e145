"""Dense layers, initialised from a generator that is passed in."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_GAIN = math.sqrt(2)  # of the orthogonal weights of a hidden layer

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "swish": functional.silu,
}


def initialize_layer(weight: Tensor, bias: Tensor, generator: torch.Generator, orthogonal_gain: float | None) -> None:
    """Draw orthogonal weights, or without a gain draw weights and biases uniformly, as `nn.Linear` does."""
    if orthogonal_gain is not None:
        nn.init.orthogonal_(weight, orthogonal_gain, generator)
        return
    fan_in = weight[0].numel()
    bound = fan_in**-0.5
    for parameter in (weight, bias):
        nn.init.uniform_(parameter, -bound, bound, generator)


class Dense(nn.Module):
    """A linear layer that starts at zero. `nn.Linear` cannot be built without drawing from the global generator."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)


class MLP(nn.Module):
    """Hidden layers and a linear head."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__()
        self.dense = [Dense(*sizes) for sizes in pairwise([inputs, *hidden, outputs])]
        self.layers = nn.ModuleList(self.dense)  # This registers the weights. The plain list is quicker to index.
        self._activation = ACTIVATIONS[activation]

    def initialize(self, generator: torch.Generator, *, orthogonal: bool, head_gain: float) -> None:
        for layer in self.dense:
            gain = head_gain if layer is self.dense[-1] else HIDDEN_GAIN
            initialize_layer(layer.weight, layer.bias, generator, orthogonal_gain=gain if orthogonal else None)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last hidden layer's features, and the head's outputs."""
        # Calling each layer as a module costs more than its arithmetic at these sizes.
        for layer in self.dense[:-1]:
            inputs = self._activation(layer.forward(inputs))
        return inputs, self.dense[-1].forward(inputs)
