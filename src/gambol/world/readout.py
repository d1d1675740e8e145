"""What a step means beside its picture: the next state, the reward, and whether the episode ends."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gambol.world import fsq
from gambol.world.layers import FeedForward, Linear


class Reading(NamedTuple):
    """In standard units."""

    change: Tensor  # (..., state)
    reward: Tensor
    end: Tensor  # a logit
    action: Tensor  # (..., features): the step's action, guessed from its two frames alone


class Readout(nn.Module):
    """It is apart from the transformer, so that tuning leaves it true, and it reads the frame that was drawn."""

    def __init__(self, grid: tuple[int, int, int], digits: int, width: int, actions: int, state: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(*grid, width))
        self.cells, self.mix = Linear(2 * digits + 2, width), FeedForward(width, local=False)
        seen, self._state = 2 * grid[0] * width, state
        self.outcome = nn.Sequential(
            Linear(seen + actions + 2 * state, 2 * width), FeedForward(2 * width, False), Linear(2 * width, state + 2)
        )
        self.guess = nn.Sequential(Linear(seen + 2 * state, 2 * width), FeedForward(2 * width, False))
        self.action = Linear(2 * width, max(1, actions))
        self._actions = actions

    def forward(self, before: Tensor, after: Tensor, actions: Tensor, states: Tensor) -> Reading:
        """`states` are the last one and its change, joined."""
        digits = torch.cat([after, after - before], dim=-1)
        places = cell_centres(digits.shape[-3], digits.shape[-2], digits.device).expand(*digits.shape[:-1], 2)
        cells = self.mix(self.cells(torch.cat([2 * digits / fsq.reach(digits), places], -1)) + self.places)
        cells = cells.flatten(-3, -2)
        seen = torch.cat([cells.mean(dim=-2), cells.amax(dim=-2)], dim=-1).flatten(-2)
        outcome = self.outcome(torch.cat([seen, actions, states], dim=-1)).float()
        guess = self.action(self.guess(torch.cat([seen, states], dim=-1))).float()[..., : self._actions]
        return Reading(outcome[..., : self._state], outcome[..., -2], outcome[..., -1] - 4, guess)


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows, columns, 2), from −2 to 2 along the longer side."""
    axes = (
        (torch.arange(count, device=device) - (count - 1) / 2) * 4 / max(rows, columns) for count in (rows, columns)
    )
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
