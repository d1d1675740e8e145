"""The prediction heads: the next state, the reward, whether the episode ends, and the action that was taken.

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gambol.world import fsq
from gambol.world.layers import FeedForward, Linear, cell_centres

_END_BIAS = -4  # episodes seldom end, so an untrained head gives an end about 2%


class ReadoutOutput(NamedTuple):
    """The heads' predictions for a step, in standard units."""

    state_change: Tensor  # (..., state)
    reward: Tensor
    end_logit: Tensor
    action: Tensor  # (..., features): inverse dynamics, from the step's two frames alone


class Readout(nn.Module):
    """Reads a step's outcome from the digits of the frames before and after it.

    It shares no weights with the transformer, so tuning the transformer does not disturb it.
    """

    def __init__(self, grid: tuple[int, int, int], *, digits: int, width: int, actions: int, state: int) -> None:
        super().__init__()
        self._state = state
        self._actions = actions
        self.image_features = 2 * grid[0] * width  # a mean and a maximum over each camera's cells
        self.places = nn.Parameter(torch.zeros(*grid, width))  # the position embedding
        self.cells = Linear(2 * digits + 2, width)
        self.mix = FeedForward(width, local=False)
        self.outcome = nn.Sequential(
            Linear(self.image_features + actions + 2 * state, 2 * width),
            FeedForward(2 * width, local=False),
            Linear(2 * width, state + 2),
        )
        self.guess = nn.Sequential(
            Linear(self.image_features + 2 * state, 2 * width), FeedForward(2 * width, local=False)
        )
        self.action = Linear(2 * width, max(1, actions))

    def forward(self, before: Tensor, after: Tensor, actions: Tensor, states: Tensor) -> ReadoutOutput:
        """`before` and `after` are digits. `states` holds the last state, and then its last change."""
        digits = torch.cat([after, after - before], dim=-1)
        centres = cell_centres(digits.shape[-3], digits.shape[-2], digits.device).expand(*digits.shape[:-1], 2)
        inputs = torch.cat([2 * digits / fsq.largest_digits(digits), centres], dim=-1)
        cells = self.mix(self.cells(inputs) + self.places).flatten(-3, -2)
        pooled = torch.cat([cells.mean(dim=-2), cells.amax(dim=-2)], dim=-1).flatten(-2)
        outcome = self.outcome(torch.cat([pooled, actions, states], dim=-1)).float()
        action = self.action(self.guess(torch.cat([pooled, states], dim=-1))).float()[..., : self._actions]
        return ReadoutOutput(
            state_change=outcome[..., : self._state],
            reward=outcome[..., -2],
            end_logit=outcome[..., -1] + _END_BIAS,
            action=action,
        )
