"""Curiosity (Pathak et al. 2017), with the networks and the loss that Unity ML-Agents gives it."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.options import OPTIONS
from gambol.nets.mlp import MLP
from gambol.signals.encoder import Encoder
from gambol.signals.learned import LearnedSignal
from gambol.signals.steps import Steps
from gambol.spaces.actions import ActionLayout

HEAD_WIDTH = 256
# These three weights are ML-Agents' own.
_FORWARD_WEIGHT = 0.2
_INVERSE_WEIGHT = 0.8
_LOSS_SCALE = 10
_CONSISTENCY_WEIGHT = 0.1
_INVARIANCE_WEIGHT = 5  # times `invariance`, whose default suits a policy's weaker gradient


def inverse_errors(predictions: Tensor, actions: Tensor, layout: ActionLayout) -> Tensor:
    """Return the squared error of the continuous values plus each discrete branch's cross-entropy, as (batch,)."""
    values, *logits = predictions.split([layout.dims, *layout.branches], dim=1)
    errors = (values - actions[:, : layout.dims]).square().sum(dim=1)
    for column, branch in enumerate(logits, start=layout.dims):
        errors = errors + functional.cross_entropy(branch, actions[:, column].long(), reduction="none")
    return errors


def one_hot_actions(actions: Tensor, layout: ActionLayout) -> Tensor:
    """Replace each discrete branch's index in rows of actions by its one-hot vector."""
    parts = [actions[:, : layout.dims]]
    for column, choices in enumerate(layout.branches, start=layout.dims):
        parts.append(functional.one_hot(actions[:, column].long(), choices))
    return torch.cat(parts, dim=1)


class Curiosity(LearnedSignal):
    """Rewards e = ½‖f(φ(o), a) − φ(o′)‖², the error of a forward model in an encoding that predicts the action.

    On camera images f predicts φ's change, and the forward loss does not reach φ, which it would shrink to a constant
    before the inverse head has found what moves. With `augment`, a function that changes a batch of named
    observations, φ also learns to ignore those changes. `invariance` weighs the dense loss by which each camera's
    feature maps learn that too. With that loss, e is at most ½‖φ(o) − φ(o′)‖², so that a step earns nothing if only
    things that φ ignores have moved.
    """

    augment: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor] | None] | None = None
    invariance = OPTIONS["invariance"].default

    def _build(self, generator: torch.Generator) -> nn.Module:
        self._encoder = Encoder(
            self._observations, self._options.encoding_size, normalize=self._options.normalize_obs, scaling="bounds"
        )
        width = self._encoder.width
        action_width = self._actions.outputs
        self._inverse_model = MLP(2 * width, [HEAD_WIDTH], action_width, activation="swish")
        self._forward_model = MLP(width + action_width, [HEAD_WIDTH], width, activation="swish")
        self._sees_images = any(field.image and field.counts is None for field in self._observations.fields)
        self._encoder.initialize(generator)
        for head in (self._inverse_model, self._forward_model):
            head.initialize(generator, orthogonal=True, head_gain=0.1)
        return nn.ModuleDict(
            {"encoder": self._encoder, "inverse": self._inverse_model, "forward_model": self._forward_model}
        )

    @property
    def _ignores_objects(self) -> bool:
        return self.augment is not None and self.invariance > 0 and self._sees_images

    def _errors(self, steps: Steps) -> Tensor:
        features, next_features = self._encoder.forward(steps.joined()).chunk(2)
        errors = self._forward_errors(features, next_features, steps.actions)
        if self._ignores_objects:
            return errors.minimum(0.5 * (features - next_features).square().sum(dim=1))
        return errors

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        features, next_features = self._encoder.forward(steps.joined()).chunk(2)
        if self._sees_images:
            forward_loss = self._forward_errors(features.detach(), next_features.detach(), steps.actions).mean()
        else:
            forward_loss = self._forward_errors(features, next_features, steps.actions).mean()
        _, predicted_actions = self._inverse_model.forward(torch.cat([features, next_features], dim=1))
        inverse_loss = inverse_errors(predicted_actions, steps.actions, self._actions).mean()
        metrics = {"Losses/Curiosity Forward Loss": forward_loss, "Losses/Curiosity Inverse Loss": inverse_loss}
        loss = _FORWARD_WEIGHT * forward_loss + _INVERSE_WEIGHT * inverse_loss

        augmented = None if self.augment is None else self.augment(steps.observations)
        if augmented is not None:
            # The shift is measured against φ's change in a step. Otherwise shrinking φ would minimise it.
            shift = self._encoder.forward(augmented) - features
            step_change = (next_features - features).square().mean()
            consistency_loss = (shift.square().mean() / (step_change + 1e-8)).log1p()
            loss = loss + _CONSISTENCY_WEIGHT * consistency_loss
            metrics["Losses/Curiosity Consistency Loss"] = consistency_loss
            if self._ignores_objects:
                invariance_loss = self._encoder.invariance_loss(augmented, steps.observations)
                loss = loss + _INVARIANCE_WEIGHT * self.invariance * invariance_loss
                metrics["Losses/Curiosity Invariance Loss"] = invariance_loss
        return _LOSS_SCALE * loss, metrics

    def _update_moments(self, steps: Steps) -> None:
        self._encoder.update_moments(steps.observations)

    def _forward_errors(self, features: Tensor, next_features: Tensor, actions: Tensor) -> Tensor:
        """Return ½‖f(φ(o), a) − φ(o′)‖² for each row."""
        inputs = torch.cat([features, one_hot_actions(actions, self._actions)], dim=1)
        _, predictions = self._forward_model.forward(inputs)
        if self._sees_images:
            predictions = predictions + features
        return 0.5 * (predictions - next_features).square().sum(dim=1)
