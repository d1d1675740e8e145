"""A memory of where a control model's points are, for frames in which something hides them or draws them away."""

from typing import NamedTuple

import torch
from torch import Tensor

from gambol.world.base import Context
from gambol.world.control.dynamics import Moment
from gambol.world.control.network import ControlNetwork

# A sighting is as uncertain as one step's prediction when its heat map's spread is off the usual one by this share.
_TOLERATED_CHANGE = 0.5
_LEAST_SPREAD = 1e-3  # about a pixel's, in a frame of 64


class Belief(NamedTuple):
    """Where the points of N scenes are thought to be."""

    moment: Moment
    variances: Tensor  # (N, cameras × points), as multiples of the variance that one step's prediction adds


class Tracker:
    """A Kalman filter for each point, which weighs the model's prediction against what the camera shows.

    A point is the mean of a heat map. An object that hides or resembles its thing changes the spread of that map, so
    the change says how little to trust the sighting. `clean_frames` (N, cameras, 3, H, W) show the usual spreads.
    """

    @torch.no_grad()
    def __init__(self, network: ControlNetwork, clean_frames: Tensor) -> None:
        self._network = network
        self._usual_spreads = self._spreads(clean_frames).median(dim=0).values

    @torch.no_grad()
    def update(self, belief: Belief | None, context: Context, last_action: Tensor | None) -> Belief:
        """Take in a context's last moment, to which `last_action` led from `belief`. An episode starts with neither."""
        network = self._network
        seen = network.start(context, last_action)
        changes = (self._spreads(context.frames[:, -1]) / self._usual_spreads - 1).abs() / _TOLERATED_CHANGE
        # The points of one thing are disturbed together, so each shares in the doubt about the others.
        doubts = ((changes + changes.mean(dim=2, keepdim=True)) / 2).square().flatten(1)
        if belief is None or last_action is None:
            return Belief(seen, doubts)

        predicted = network.step(belief.moment, last_action).moment
        variances = belief.variances + 1
        gains = variances / (variances + doubts)
        weights = torch.ones_like(seen.latent)  # The state is measured, and nothing hides it.
        weights[:, : network.units.point_values] = gains.repeat_interleave(2, dim=1)
        moment = predicted._replace(latent=predicted.latent.lerp(seen.latent, weights))
        return Belief(moment, variances=(1 - gains) * variances)

    def _spreads(self, frames: Tensor) -> Tensor:
        """The variance of the place under each heat map, as (N, cameras, points)."""
        spreads = []
        for index, camera in enumerate(self._network.cameras):
            with self._network.autocast():
                heat_maps = camera.encoder.heat_maps(frames[:, index] - camera.background)
            shares = heat_maps.softmax(dim=2)
            cells = camera.encoder.cells
            spreads.append((shares @ cells.square() - (shares @ cells).square()).sum(dim=2))
        return torch.stack(spreads, dim=1) + _LEAST_SPREAD
