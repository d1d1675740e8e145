"""Rolling the control model forward, step by step, for an env."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gambol.storage import Tree
from gambol.world.base import Context, Futures
from gambol.world.control.dynamics import Moment
from gambol.world.sampling import Sampler

if TYPE_CHECKING:
    from gambol.world.control.network import ControlNetwork


class LatentImagination:
    """A batch of futures that are being imagined. Each frame is painted over its context, so no blur builds up."""

    @torch.no_grad()
    def __init__(self, network: "ControlNetwork", context: Context) -> None:
        self._network = network
        self._moment = network.start(context)
        self._context = context.frames[:, -1].clone()
        self._context_points = network.points_of(self._moment.latent)

    @torch.no_grad()
    def step(self, actions: Tensor, sampler: Sampler | None = None) -> Futures:
        """Each future takes its action. The model does not sample."""
        network = self._network
        outcome = network.step(self._moment, actions)
        self._moment = outcome.moment
        latents = outcome.moment.latent
        return Futures(
            frames=network.decode(network.points_of(latents)[:, None], self._context, self._context_points)[:, 0],
            codes=latents,
            log_likelihood=torch.zeros_like(outcome.reward),
            states=network.units.states_of(latents),
            rewards=outcome.reward,
            ends=outcome.end_logit.sigmoid(),
        )

    def restart(self, rows: Tensor, context: Context) -> None:
        """Let these futures start anew from a context each."""
        fresh = LatentImagination(self._network, context).state_dict()
        own = self.state_dict()
        self.load_state_dict({name: own[name].index_copy(0, rows, fresh[name]) for name in own})

    def state_dict(self) -> Tree:
        """Tensors with a row for each future."""
        return self._moment._asdict() | {"context": self._context, "context_points": self._context_points}

    def load_state_dict(self, state: Tree) -> None:
        self._moment = Moment(*(state[name] for name in Moment._fields))
        self._context = state["context"]
        self._context_points = state["context_points"]
