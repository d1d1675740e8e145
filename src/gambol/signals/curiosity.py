"""Curiosity (Pathak et al. 2017), with the networks and the loss that Unity ML-Agents gives it."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.mlp import MLP
from gambol.signals.encoder import Encoder
from gambol.signals.learned import LearnedSignal
from gambol.signals.steps import Steps
from gambol.spaces.actions import ActionLayout

HEAD_WIDTH = 256
_CONSISTENCY = 0.1


def inverse_errors(predictions: Tensor, actions: Tensor, layout: ActionLayout) -> Tensor:
    """The squared error of the continuous values plus each branch's cross-entropy: (batch,)."""
    values, *logits = predictions.split([layout.dims, *layout.branches], dim=1)
    errors = (values - actions[:, : layout.dims]).square().sum(dim=1)
    for column, branch in enumerate(logits, layout.dims):
        errors = errors + functional.cross_entropy(branch, actions[:, column].long(), reduction="none")
    return errors


def one_hot_actions(actions: Tensor, layout: ActionLayout) -> Tensor:
    branches = (
        functional.one_hot(actions[:, at].long(), count) for at, count in enumerate(layout.branches, layout.dims)
    )
    return torch.cat([actions[:, : layout.dims], *branches], dim=1)


class Curiosity(LearnedSignal):
    """Rewards e = ½‖f(φ(o), a) − φ(o′)‖², the error of a forward model in an encoding that predicts the action.

    On camera images f predicts φ's change, and the forward loss does not reach φ, which it would shrink to a constant
    before the inverse head has found what moves. With `augment`, a function that changes a batch of named
    observations, φ also learns to ignore those changes.
    """

    augment: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor] | None] | None = None

    def _build(self, generator: torch.Generator) -> nn.Module:
        self._encoder = Encoder(self._observations, self._options.encoding_size, self._options.normalize_obs, "bounds")
        width, outputs = self._encoder.width, self._actions.outputs
        self._inverse = MLP(2 * width, [HEAD_WIDTH], outputs, "swish")
        self._forward = MLP(width + outputs, [HEAD_WIDTH], width, "swish")
        self._sees_images = any(field.image and field.counts is None for field in self._observations.fields)
        self._encoder.initialize(generator)
        for head in (self._inverse, self._forward):
            head.initialize(generator, orthogonal=True, head_gain=0.1)
        return nn.ModuleDict({"encoder": self._encoder, "inverse": self._inverse, "forward_model": self._forward})

    def _errors(self, steps: Steps) -> Tensor:
        now, then = self._encoder.forward(steps.joined()).chunk(2)
        return self._forward_errors(now, then, steps.actions)

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        now, then = self._encoder.forward(steps.joined()).chunk(2)
        ends = (now.detach(), then.detach()) if self._sees_images else (now, then)
        forward = self._forward_errors(ends[0], ends[1], steps.actions).mean()
        predictions = self._inverse.forward(torch.cat([now, then], dim=1))[1]
        inverse = inverse_errors(predictions, steps.actions, self._actions).mean()
        parts = {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
        loss = 0.2 * forward + 0.8 * inverse
        if self.augment is not None and (changed := self.augment(steps.observations)) is not None:
            # As a share of φ's change in a step, or shrinking φ would be the easiest way to agree.
            gaps, spread = self._encoder.forward(changed) - now, (then - now).square().mean()
            consistency = (gaps.square().mean() / (spread + 1e-8)).log1p()
            loss, parts["Losses/Curiosity Consistency Loss"] = loss + _CONSISTENCY * consistency, consistency
        return 10 * loss, parts

    def _update_moments(self, steps: Steps) -> None:
        self._encoder.update_moments(steps.observations)

    def _forward_errors(self, now: Tensor, then: Tensor, actions: Tensor) -> Tensor:
        predictions = self._forward.forward(torch.cat([now, one_hot_actions(actions, self._actions)], dim=1))[1]
        predictions = predictions + now if self._sees_images else predictions
        return 0.5 * (predictions - then).square().sum(dim=1)
