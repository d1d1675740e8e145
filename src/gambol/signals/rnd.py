"""Random network distillation (Burda et al. 2019)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gambol.nets.mlp import MLP
from gambol.signals.encoder import Encoder
from gambol.signals.learned import LearnedSignal
from gambol.signals.steps import Steps


class _Network(nn.Module):
    """An encoder and a head, as both the target and the predictor are."""

    def __init__(self, encoder: Encoder, hidden: list[int], outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = MLP(encoder.width, hidden, outputs, activation="swish")
        self.encoder.initialize(generator)
        self.head.initialize(generator, orthogonal=True, head_gain=1.0)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        _, outputs = self.head.forward(self.encoder.forward(observations))
        return outputs


class RND(LearnedSignal):
    """Rewards e = ‖f(o′) − g(o′)‖², where g is a fixed random network and f, one layer deeper, learns to match it."""

    def _build(self, generator: torch.Generator) -> nn.Module:
        self._target = self._make_network(generator, hidden=[]).requires_grad_(False)
        self._predictor = self._make_network(generator, hidden=[2 * self._options.encoding_size])
        return nn.ModuleDict({"target": self._target, "predictor": self._predictor})

    def _make_network(self, generator: torch.Generator, *, hidden: list[int]) -> _Network:
        size = self._options.encoding_size
        normalize = self._options.normalize_obs
        encoder = Encoder(self._observations, size, normalize=normalize, scaling="pixel" if normalize else "bounds")
        return _Network(encoder, hidden, outputs=size, generator=generator)

    def _errors(self, steps: Steps) -> Tensor:
        observations = steps.next_observations
        return (self._predictor.forward(observations) - self._target.forward(observations)).square().sum(dim=1)

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self._errors(steps).mean()
        return loss, {"Losses/RND Loss": loss}

    def _update_moments(self, steps: Steps) -> None:
        for network in (self._target, self._predictor):
            network.encoder.update_moments(steps.next_observations)
