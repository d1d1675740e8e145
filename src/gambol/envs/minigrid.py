"""MiniGrid's preprocessing: its success, its category codes, and a quicker way to the same observation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils.env_checker import data_equivalence

from gambol.errors import EnvError
from gambol.spaces.tree import map_leaves

# A cell is three codes: its object, its colour, and a door's state or the agent's direction.
_CODE_COUNTS = (11, 6, 4)
_CHANNELS = len(_CODE_COUNTS)
_EMPTY = (1, 0, 0)
_WALL = (2, 5, 0)
_FORWARD_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # (dx, dy) for each direction of the agent


def is_minigrid(env: Any) -> bool:
    """Tell by the class's name, so that MiniGrid need not be installed."""
    return any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__)


class MiniGridSuccess(gymnasium.Wrapper):
    """Adds `is_success` to an episode's last info. MiniGrid pays only for success, and its info does not say so."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if isinstance(action, np.integer):
            # MiniGrid compares the action with an enum, which for a numpy integer doubles the time of a step.
            action = int(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {"is_success": terminated and float(reward) > 0} | info
        return observation, reward, terminated, truncated, info


class MiniGridCodes(gymnasium.Wrapper):
    """Declares MiniGrid's grids as the categories that they are. The observations themselves stay the same."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        base: Any = env.unwrapped
        view_shape = (base.agent_view_size, base.agent_view_size, _CHANNELS)
        full_shape = (base.width, base.height, _CHANNELS)
        self._grid_shapes = (view_shape, full_shape)
        self.observation_space = map_leaves(env.observation_space, self._as_categories)

    def _as_categories(self, space: Space) -> Space:
        if isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[-3:] in self._grid_shapes:
            return spaces.MultiDiscrete(np.broadcast_to(_CODE_COUNTS, space.shape), dtype=np.uint8)
        return space


def make_fast_minigrid(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    """Make one of MiniGrid's registered envs, as a subclass that computes the same observations more quickly."""
    env = gymnasium.make(replace(spec, entry_point=_fast_subclass(str(spec.entry_point))), **kwargs)
    # A spec can be stored, as Minari does, only if its entry point is a name.
    base: Any = env.unwrapped
    base.spec = replace(base.spec, entry_point=spec.entry_point)
    return env


@cache
def _fast_subclass(entry_point: str) -> Any:
    env_class: Any = load_env_creator(entry_point)

    class FastObservation(env_class):
        """Overrides `gen_obs`, which takes most of a step. At each reset, the two observations are compared."""

        def gen_obs(self) -> dict[str, Any]:
            observation = {"image": _agent_view(self), "direction": self.agent_dir, "mission": self.mission}
            if self.step_count == 0 and not data_equivalence(observation, super().gen_obs()):
                raise EnvError(
                    "this version of MiniGrid gives observations that gambol's preprocessing does not expect; add "
                    "--no-preprocess"
                )
            return observation

    return FastObservation


def _agent_view(env: Any) -> np.ndarray:
    """Encode what the agent sees, as uint8 (column, row, 3). The agent is in the middle of the last row, facing up.

    Only visible cells are read, and the others stay 0. Visibility starts at the agent. From each transparent cell, it
    spreads to the two neighbours in the same row, and to the three nearest cells of the row ahead.
    """
    side = env.agent_view_size
    middle = side // 2
    cells = env.grid.grid
    width = env.grid.width
    height = env.grid.height
    sees_through_walls = env.see_through_walls
    dx, dy = _FORWARD_STEPS[env.agent_dir]
    # This is the place in the grid of the present row's left end. One step to the agent's right is (-dy, dx).
    left_x = int(env.agent_pos[0]) + middle * dy
    left_y = int(env.agent_pos[1]) - middle * dx

    codes = bytearray(side * side * _CHANNELS)
    visible = set(range(side)) if sees_through_walls else {middle}
    for row in reversed(range(side)):
        columns = list(visible)  # It grows during the loop, as visibility spreads along the row.
        visible_ahead = set()
        for column in columns:
            x = left_x - column * dy
            y = left_y + column * dx
            if 0 <= x < width and 0 <= y < height:
                cell = cells[y * width + x]
                code = _EMPTY if cell is None else cell.encode()
                is_transparent = cell is None or cell.see_behind()
            else:
                code = _WALL
                is_transparent = False
            start = (column * side + row) * _CHANNELS
            codes[start : start + _CHANNELS] = code
            if not (is_transparent or sees_through_walls):
                continue
            for neighbour in (column - 1, column, column + 1):
                if 0 <= neighbour < side:
                    visible_ahead.add(neighbour)
                    if neighbour not in visible:
                        visible.add(neighbour)
                        columns.append(neighbour)
        visible = visible_ahead
        left_x += dx
        left_y += dy

    # The agent's own cell shows what it carries.
    start = (middle * side + side - 1) * _CHANNELS
    codes[start : start + _CHANNELS] = env.carrying.encode() if env.carrying else _EMPTY
    return np.frombuffer(codes, np.uint8).reshape(side, side, _CHANNELS)
