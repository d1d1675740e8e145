"""SAC's policy: a Gaussian that a tanh squashes into the bounds of the actions."""

from typing import cast

import torch
from torch import Tensor

from gambol.algorithms.sac.networks import ActorNetwork
from gambol.errors import InputError
from gambol.policy.network import Policy

LARGEST_ACTION = 0.995  # that the prior's history tells from ±1, where the inverse of the tanh is infinite


class SACPolicy(Policy):
    """It has no critic: SAC's critics belong to the algorithm, and a saved policy does not need them.

    The prior works before the tanh, where the Gaussian is. So its history holds the inverse tanh of each draw.
    """

    # Spread draws add up to a random walk, which wastes the first thousands of steps far from where the task is.
    spreads_draws = False

    def build_networks(self) -> None:
        layout = self.actions
        if layout.branches:
            raise InputError(
                f"sac needs continuous actions, and {layout.names[layout.dims]} is discrete. Take --algo ppo."
            )
        if not layout.bounded.all():
            raise InputError(
                f"sac squashes actions into their bounds, and {layout.names[int(layout.bounded.argmin())]} has an "
                "infinite one. Give the space finite bounds, or take --algo ppo."
            )
        self.actor = ActorNetwork(self.actor_inputs, self.net.hidden, layout.dims)  # type: ignore[assignment]

    def initialize_networks(self, generator: torch.Generator) -> None:
        cast(ActorNetwork, self.actor).initialize(generator)

    def _continuous_action(self, hidden: Tensor, outputs: Tensor, prior_mean: Tensor, eps: Tensor | None) -> Tensor:
        return super()._continuous_action(hidden, outputs, prior_mean, eps).tanh()

    def _next_history(self, history: Tensor, action: Tensor) -> Tensor:
        unsquashed = action.clamp(-LARGEST_ACTION, LARGEST_ACTION).atanh()
        return torch.cat([history[:, 1:], unsquashed[:, None]], dim=1)
