"""Where a control model predicts badly: a network that learns the size of its errors."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gambol.episodes import Clips
from gambol.nets.muon import Muon
from gambol.nets.tensors import to_tensor
from gambol.world.control.dynamics import GatedMLP, Moment
from gambol.world.control.network import ControlNetwork
from gambol.world.control.table import read_table
from gambol.world.layers import initialize

_WIDTH = 64
_LAYERS = 2
_UPDATES = 500
_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_LEAST_ERROR = 1e-9


class Surprise(nn.Module):
    """Predicts log(1 + e / mean e) for a step, where e is the dynamics' error in the points.

    Points follow what moves, so a camera's noise or a change of light hardly counts. The logarithm keeps a violent move
    from being worth much more than a gentle touch. A step is described by its latent, its action and the change that
    the dynamics predict, so the surprise of an imagined future costs one pass of a small network.
    """

    def __init__(self, network: ControlNetwork, *, seed: int) -> None:
        super().__init__()
        inputs = 2 * network.units.size + network.layout.actions.features
        self.mlp = GatedMLP(inputs, 1, replace(network.options, width=_WIDTH, layers=_LAYERS))
        initialize(self, torch.Generator().manual_seed(seed))
        self.to(network.device)
        self._describe = _Description(network)

    def forward(self, latents: Tensor, actions: Tensor, predicted: Tensor) -> Tensor:
        """The surprise (...,) of taking these actions at these latents, which the dynamics say lead to `predicted`."""
        return self.mlp.forward(self._describe(latents, actions, predicted))[..., 0]

    def fit(self, network: ControlNetwork, clips: Clips, random: np.random.Generator) -> None:
        """Learn the errors that the network makes on these clips."""
        inputs, errors = self._measure(network, clips)
        targets = (errors / errors.mean().clamp(min=_LEAST_ERROR)).log1p()
        optimizer = Muon(self)
        for update in range(_UPDATES):
            rows = to_tensor(random.integers(len(inputs), size=_BATCH_SIZE), network.device)
            (self.mlp.forward(inputs[rows])[:, 0] - targets[rows]).square().mean().backward()
            optimizer.step(_LEARNING_RATE * (1 - update / _UPDATES))

    @torch.no_grad()
    def _measure(self, network: ControlNetwork, clips: Clips) -> tuple[Tensor, Tensor]:
        table = read_table(network, clips)
        latents = network.units.join(table.points, table.states)
        starts = np.flatnonzero(table.has_next)
        rows = to_tensor(starts, network.device)
        before = to_tensor(np.maximum(starts - 1, table.firsts[starts]), network.device)
        moment = Moment(latents[rows], latents[before], table.actions[before], (before < rows)[:, None].float())
        predicted = network.step(moment, table.actions[rows]).moment.latent
        errors = (predicted - latents[rows + 1])[:, : network.units.point_values].abs().mean(dim=1)
        return self._describe(moment.latent, table.actions[rows], predicted), errors


class _Description:
    """A step as the network of surprise reads it. It is no module, so the model's weights stay out of the optimiser."""

    def __init__(self, network: ControlNetwork) -> None:
        self._units = network.units

    def __call__(self, latents: Tensor, actions: Tensor, predicted: Tensor) -> Tensor:
        change = torch.asinh((predicted - latents) / self._units.change)
        return torch.cat([latents, self._units.offsets_of(actions, latents), change], dim=-1)
