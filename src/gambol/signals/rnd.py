"""Random network distillation (Burda et al. 2019)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gambol.nets.mlp import MLP
from gambol.signals.encoder import Encoder
from gambol.signals.learned import LearnedSignal
from gambol.signals.steps import Steps


class _Network(nn.Module):
    def __init__(self, encoder: Encoder, hidden: list[int], outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder, self.head = encoder, MLP(encoder.width, hidden, outputs, "swish")
        self.encoder.initialize(generator)
        self.head.initialize(generator, orthogonal=True, head_gain=1.0)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.head.forward(self.encoder.forward(observations))[1]


class RND(LearnedSignal):
    """Rewards e = ‖f(o′) − g(o′)‖², where g is a fixed random network and f, one layer deeper, learns to match it."""

    def _build(self, generator: torch.Generator) -> nn.Module:
        size, normalize = self._options.encoding_size, self._options.normalize_obs
        self._target, self._predictor = (
            _Network(
                Encoder(self._observations, size, normalize, "pixel" if normalize else "bounds"),
                hidden,
                size,
                generator,
            )
            for hidden in ([], [2 * size])
        )
        return nn.ModuleDict({"target": self._target.requires_grad_(False), "predictor": self._predictor})

    def _errors(self, steps: Steps) -> Tensor:
        seen = steps.next_observations
        return (self._predictor.forward(seen) - self._target.forward(seen)).square().sum(dim=1)

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self._errors(steps).mean()
        return loss, {"Losses/RND Loss": loss}

    def _update_moments(self, steps: Steps) -> None:
        for network in (self._target, self._predictor):
            network.encoder.update_moments(steps.next_observations)
