"""What a plan is for: a goal, the learnt reward, or a user's cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.errors import InputError, log
from gambol.nets.tensors import to_tensor
from gambol.world.base import GoalScene
from gambol.world.inputs import to_pixels
from gambol.world.layout import Layout
from gambol.world.statistics import ColumnStats


class Candidates:
    """N imagined futures of T steps, as a user's cost sees them. Each array is computed when it is first read.

    Attributes:
        contexts: (N,), the number of the context that each future starts from, when a batch is planned.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        contexts: Tensor,
        actions: Tensor,
        states: Tensor,
        rewards: Tensor,
        decode: Callable[[], Tensor],
        points: Tensor | None = None,
    ) -> None:
        self.contexts = contexts.cpu().numpy()
        self._layout = layout
        self._actions = actions
        self._states = states
        self._rewards = rewards
        self._decode = decode
        self._points = points

    @cached_property
    def actions(self) -> np.ndarray:
        """(N, T, values of an action)."""
        return self._layout.actions.decode(self._actions.cpu().numpy())

    @cached_property
    def states(self) -> np.ndarray:
        """(N, T, values of the state), after each action."""
        if not self._layout.state_dim:
            raise InputError("the cost reads states, and this model has none. Train one with --state.")
        return self._layout.state.restore(self._states.cpu().numpy())

    @cached_property
    def rewards(self) -> np.ndarray:
        """(N, T), as the model has learnt them."""
        if self._layout.rewards is None:
            raise InputError("the cost reads rewards, and this model's data had none")
        return recorded_units(self._layout, self._rewards).cpu().numpy()

    @cached_property
    def points(self) -> np.ndarray:
        """(N, T, cameras, points, 2): a control model's points, as (row, column) in its frames."""
        if self._points is None or not self._layout.cameras:
            raise InputError("the cost reads points, which only a control model with a camera has")
        return to_pixel_places(self._points, self._layout)

    @cached_property
    def frames(self) -> Any:
        """uint8 (N, T, H, W, 3), or for several cameras a dict of those. A control model is slow to decode them."""
        cameras = self._layout.cameras
        if not cameras:
            raise InputError("the cost reads frames, and this model has no camera")
        videos = np.moveaxis(to_pixels(self._decode()), 2, 0)
        return videos[0] if len(cameras) == 1 else dict(zip(cameras, videos, strict=True))


UserCost = Callable[[Candidates], Any]


@dataclass(frozen=True, kw_only=True)
class Objective:
    """With neither a goal nor a cost, a plan seeks the learnt reward. With both, their costs add up."""

    goal: GoalScene | None = None
    cost: UserCost | None = None

    @property
    def seeks_reward(self) -> bool:
        return self.goal is None and self.cost is None

    def check(self, layout: Layout) -> None:
        """Refuse what this model cannot plan for."""
        if layout.actions.space is None:
            raise InputError("planning needs actions, and this model's data had none")
        if self.cost is not None and not callable(self.cost):
            raise InputError(f"cost must be a function of the candidates, got {type(self.cost).__name__}")
        if self.seeks_reward and layout.rewards is None:
            raise InputError("this model's data had no rewards, so give a goal to plan towards")
        if self.seeks_reward and layout.rewards is not None and not layout.has_ends and _is_constant(layout.rewards):
            log.warning("Every reward in this model's data was the same, so no plan is better. Give a goal or a cost.")

    def user_costs(self, candidates: Candidates, device: torch.device) -> Tensor:
        assert self.cost is not None
        costs = np.asarray(self.cost(candidates), np.float32)
        if costs.shape != candidates.contexts.shape or np.isnan(costs).any():
            found = f"the shape {costs.shape}" if costs.shape != candidates.contexts.shape else "NaN"
            raise InputError(
                f"cost must return a number for each of {len(candidates.contexts)} futures, and gave {found}"
            )
        return to_tensor(costs, device)


def _is_constant(stats: ColumnStats) -> bool:
    return bool((stats.low == stats.high).all())


def recorded_units(layout: Layout, rewards: Tensor) -> Tensor:
    """Predicted rewards as the env pays them. They go no further than the recorded ones.

    Otherwise a search or an agent would seek out the model's mistakes.
    """
    stats = layout.rewards
    assert stats is not None
    return (rewards * stats.std.item() + stats.mean.item()).clamp(stats.low.item(), stats.high.item())


def reward_costs(layout: Layout, rewards: Tensor, ends: Tensor) -> Tensor:
    """Minus the expected sum of (N, T) predicted rewards. None is paid after the episode has ended."""
    rewards = recorded_units(layout, rewards)
    if layout.has_ends:
        rewards[:, 1:] *= (1 - ends[:, :-1]).cumprod(dim=1)
    return -rewards.sum(dim=1)


def state_distances(states: Tensor, goal: Tensor) -> Tensor:
    """The root mean square of the gaps along the last axis, over the values that the goal gives."""
    return (states - goal).square().nanmean(dim=-1).sqrt()


def to_pixel_places(points: Tensor, layout: Layout) -> np.ndarray:
    """Points as (row, column), where (0, 0) is the centre of a frame's first pixel."""
    size = np.array(layout.size, np.float32)
    return (points.cpu().numpy() * size.max() + size - 1) / 2
