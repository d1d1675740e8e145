"""MiniGrid's preprocessing: its success, its category codes, and a quicker way to the same observation."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils.env_checker import data_equivalence

from gambol.errors import EnvError
from gambol.spaces.tree import map_leaves

_CODES = (11, 6, 4)  # objects, colours, and a door's states or the agent's directions
_EMPTY, _WALL = (1, 0, 0), (2, 5, 0)
_HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))


def is_minigrid(env: Any) -> bool:
    return any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__)


class MiniGridSuccess(gymnasium.Wrapper):
    """MiniGrid pays only for success, and its info does not say so."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # It compares the action with an enum, which for a numpy integer doubles the time of a step.
        action = int(action) if isinstance(action, np.integer) else action
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {"is_success": terminated and float(reward) > 0} | info
        return observation, reward, terminated, truncated, info


class MiniGridCodes(gymnasium.Wrapper):
    """Declares MiniGrid's grids as the categories that they are. The observations themselves stay the same."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        inner: Any = env.unwrapped
        self._grids = (inner.agent_view_size, inner.agent_view_size, 3), (inner.width, inner.height, 3)
        self.observation_space = map_leaves(env.observation_space, self._declare)

    def _declare(self, space: Space) -> Space:
        if isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[-3:] in self._grids:
            return spaces.MultiDiscrete(np.broadcast_to(_CODES, space.shape), np.uint8)
        return space


def observe_quickly(env: gymnasium.Env) -> None:
    """Replace the env's `gen_obs`, which takes most of a step. At each reset the two are compared."""
    inner: Any = env.unwrapped
    original = inner.gen_obs

    def observe() -> dict[str, Any]:
        observation = {"image": _look(inner), "direction": inner.agent_dir, "mission": inner.mission}
        if inner.step_count == 0 and not data_equivalence(observation, original()):
            raise EnvError("this version of MiniGrid observes otherwise than gambol expects; add --no-preprocess")
        return observation

    inner.gen_obs = observe


def _look(env: Any) -> np.ndarray:
    """Reads only the cells that are seen. Light spreads from the agent along each row, and on into the next."""
    side, cells, width, height = env.agent_view_size, env.grid.grid, env.grid.width, env.grid.height
    dx, dy = _HEADINGS[env.agent_dir]
    x, y = int(env.agent_pos[0]) + side // 2 * dy, int(env.agent_pos[1]) - side // 2 * dx  # the row's left end
    codes, sees_all = bytearray(3 * side * side), env.see_through_walls
    lit = set(range(side)) if sees_all else {side // 2}
    for row in reversed(range(side)):
        pending, lit_next = list(lit), set()
        for column in pending:
            at_x, at_y = x - column * dy, y + column * dx
            if not (0 <= at_x < width and 0 <= at_y < height):
                code, is_clear = _WALL, False
            elif (cell := cells[at_y * width + at_x]) is None:
                code, is_clear = _EMPTY, True
            else:
                code, is_clear = cell.encode(), cell.see_behind()
            start = 3 * (column * side + row)
            codes[start : start + 3] = code
            if is_clear or sees_all:
                for neighbour in (column - 1, column, column + 1):
                    if 0 <= neighbour < side:
                        lit_next.add(neighbour)
                        if neighbour not in lit:
                            lit.add(neighbour)
                            pending.append(neighbour)
        lit, x, y = lit_next, x + dx, y + dy
    start = 3 * (side // 2 * side + side - 1)
    codes[start : start + 3] = env.carrying.encode() if env.carrying else _EMPTY
    return np.frombuffer(codes, np.uint8).reshape(side, side, 3)
