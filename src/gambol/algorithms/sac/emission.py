"""Temporal gradient emission: the actor's gradient passes through the action prior into its earlier actions."""

from typing import NamedTuple

import torch
from torch import Tensor

from gambol.algorithms.sac.distributions import squashed_sample
from gambol.algorithms.sac.learner import Learner
from gambol.explore import gaussian

MAX_LAGS = 8  # each costs a pass through the actor, and the prior's weights on older actions are small


class Past(NamedTuple):
    """The states before those of a batch, oldest first."""

    features: Tensor  # (batch, lags, features)
    weights: Tensor  # (batch, lags): the prior's weight on each one's action, or 0 before the episode's start


class EmittingLearner(Learner):
    """The prior's mean is a weighted sum of past actions, and the buffer holds its value.

    That value stays as it is. But for the actor's gradient, each past action moves with the mean action that the
    present policy gives in that past state. Set `past` before each update.
    """

    past: Past

    def sample(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        if not torch.is_grad_enabled():  # the critics' target
            return super().sample(features, noise)
        past_features = self.past.features.flatten(0, 1)
        past_means, _ = self._fused(past_features, past_features[:, -self.dims :])
        movements = (past_means - past_means.detach()).view(*self.past.weights.shape, self.dims)
        prior_mean = features[:, -self.dims :] + (self.past.weights[..., None] * movements).sum(dim=1)
        return squashed_sample(*self._fused(features, prior_mean), noise)

    def _fused(self, features: Tensor, prior_mean: Tensor) -> tuple[Tensor, Tensor]:
        assert self.prior_variance is not None
        hidden, mean = self.actor.forward(features)
        return gaussian.fuse(mean, self.std.forward(hidden), prior_mean, self.prior_variance)
