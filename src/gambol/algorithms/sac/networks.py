"""The actor and the critic.

Every hidden layer is normalised, so the length of its weight rows does not matter to its output. Holding the rows at
unit length stops them from growing, which would slow learning down as a falling learning rate does.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.mlp import Dense

NORM_EPSILON = 1e-5
_ACTOR_HEAD_GAIN = 0.01
_CRITIC_HEAD_GAIN = 0.1
# Without a bias, layer normalisation would hide the size of the inputs and keep only their direction.
_ACTOR_BIAS_BOUND = 0.5


@torch.no_grad()
def normalize_rows(weight: Tensor) -> None:
    """Scale each row to unit length, in place."""
    weight.div_(torch.linalg.vector_norm(weight, dim=1, keepdim=True))


def _initialize_hidden(weight: Tensor, generator: torch.Generator) -> None:
    nn.init.orthogonal_(weight, generator=generator)
    normalize_rows(weight)


class ActorNetwork(nn.Module):
    """Maps features to the Gaussian's mean before the tanh. It keeps no statistics, so each row stands alone."""

    def __init__(self, inputs: int, hidden: Sequence[int], dims: int) -> None:
        super().__init__()
        self.hidden = [Dense(*sizes) for sizes in pairwise([inputs, *hidden])]
        self.layers = nn.ModuleList(self.hidden)
        self.head = Dense(hidden[-1], dims)

    def initialize(self, generator: torch.Generator) -> None:
        """Draw the first weights. The generator and the weights must be on the CPU."""
        for layer in self.hidden:
            _initialize_hidden(layer.weight, generator)
            nn.init.uniform_(layer.bias, -_ACTOR_BIAS_BOUND, _ACTOR_BIAS_BOUND, generator=generator)
        nn.init.orthogonal_(self.head.weight, gain=_ACTOR_HEAD_GAIN, generator=generator)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last hidden layer's features (batch, hidden[-1]) and the mean (batch, dims)."""
        for layer in self.hidden:
            features = layer.forward(features)
            features = functional.layer_norm(features, layer.bias.shape, eps=NORM_EPSILON).relu()
        return features, self.head.forward(features)


class RenormalizedLayer(nn.Module):
    """A linear map, batch renormalisation (Ioffe 2017) and a ReLU.

    The output always uses the running mean and variance, so a value does not depend on the rest of its batch, and
    the next states need not share a batch with the current ones. In learning, the gradient flows through the batch's
    own statistics, as it does in batch normalisation.
    """

    statistics: Tensor  # (2, outputs): the running mean, then the running variance

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("statistics", torch.stack([torch.zeros(outputs), torch.ones(outputs)]))

    def forward(self, inputs: Tensor, statistics_rate: float | None = None) -> Tensor:
        """With a rate, the layer is learning: the running statistics first move that far towards the batch's."""
        values = functional.linear(inputs, self.weight)
        if statistics_rate is None:
            mean, variance = self.statistics
            normalized = (values - mean) * (variance + NORM_EPSILON).rsqrt()
        else:
            normalized = self._renormalize(values, statistics_rate)
        return torch.addcmul(self.bias, normalized, self.gain).relu()

    def _renormalize(self, values: Tensor, statistics_rate: float) -> Tensor:
        batch_mean = values.mean(dim=0)
        centered = values - batch_mean
        batch_variance = centered.square().mean(dim=0)
        batch_std = (batch_variance + NORM_EPSILON).sqrt()
        with torch.no_grad():
            self.statistics.lerp_(torch.stack([batch_mean, batch_variance]), statistics_rate)
            mean, variance = self.statistics
            std = (variance + NORM_EPSILON).sqrt()
            stretch = batch_std / std
            shift = (batch_mean - mean) / std
        return torch.addcmul(shift, centered, stretch / batch_std)


class Critic(nn.Module):
    """Maps features and an action to the logits of a distribution over returns (Bellemare et al. 2017)."""

    def __init__(self, inputs: int, hidden: Sequence[int], bins: int) -> None:
        super().__init__()
        self.hidden = [RenormalizedLayer(*sizes) for sizes in pairwise([inputs, *hidden])]
        self.layers = nn.ModuleList(self.hidden)
        self.head = Dense(hidden[-1], bins)

    def initialize(self, generator: torch.Generator) -> None:
        """Draw the first weights. The generator and the weights must be on the CPU."""
        for layer in self.hidden:
            _initialize_hidden(layer.weight, generator)
        nn.init.orthogonal_(self.head.weight, gain=_CRITIC_HEAD_GAIN, generator=generator)

    def forward(self, inputs: Tensor, statistics_rate: float | None = None) -> Tensor:
        """Map (batch, inputs) to (batch, bins). The rate is as in `RenormalizedLayer.forward`."""
        for layer in self.hidden:
            inputs = layer.forward(inputs, statistics_rate)
        return self.head.forward(inputs)


class TwinCritics(nn.Module):
    """Two critics that differ only in their first weights."""

    def __init__(self, features: int, dims: int, hidden: Sequence[int], bins: int) -> None:
        super().__init__()
        self.members = [Critic(features + dims, hidden, bins) for _ in range(2)]
        self.critics = nn.ModuleList(self.members)
        self.hidden = [layer for critic in self.members for layer in critic.hidden]

    def initialize(self, generator: torch.Generator) -> None:
        """Draw the first weights. The generator and the weights must be on the CPU."""
        for critic in self.members:
            critic.initialize(generator)

    def forward(self, features: Tensor, actions: Tensor, statistics_rate: float | None = None) -> Tensor:
        """Return logits (2, batch, bins). The rate is as in `RenormalizedLayer.forward`."""
        inputs = torch.cat([features, actions], dim=1)
        return torch.stack([critic.forward(inputs, statistics_rate) for critic in self.members])
