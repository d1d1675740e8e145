"""The first env of a vector env as a plain one, for whatever follows one env: a recording or a video."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gambol.envs.autoreset import autoreset_mode, read_final_observations, row_of
from gambol.envs.masks import checked_batch_of_masks, offered_masks
from gambol.envs.rendering import render_frame
from gambol.errors import log
from gambol.spaces.actions import ActionLayout
from gambol.spaces.tree import assemble, leaves, pick


def single_env(env: gymnasium.Env | VectorEnv, name: str) -> gymnasium.Env:
    """The env itself, or the first of a vector env's. `name` is the env's name in errors."""
    return FirstEnv(env, name) if isinstance(env, VectorEnv) else env


class FirstEnv(gymnasium.Env):
    """Any other envs step along, with the middle of each range and the first legal choice."""

    def __init__(self, envs: VectorEnv, name: str) -> None:
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.metadata = envs.metadata
        self.render_mode = envs.render_mode
        self.envs = envs
        self._name = name
        self._mode = autoreset_mode(envs, name)
        self._layout = ActionLayout(self.action_space)
        self._info: dict[str, Any] = {}
        self._reset_info: dict[str, Any] | None = None  # of the other envs that were reset after the last step
        self._have_ended = np.zeros(envs.num_envs, bool)
        self._frame: np.ndarray | None = None
        self._has_warned = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, self._info = self.envs.reset(seed=seed, options=options)
        self._have_ended = np.zeros(self.envs.num_envs, bool)
        self._reset_info = None
        return row_of(self.observation_space, observations, 0), _first_info(self._info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, self._info = self.envs.step(self._batch_of(action))
        ended = np.logical_or(terminated, truncated)
        observation = row_of(self.observation_space, observations, 0)
        info = self._info
        self._reset_info = None
        if ended[0] and self._mode is AutoresetMode.SAME_STEP:
            observation = read_final_observations(info, ended, self._name)[0]
            info = info.get("final_info", {})
        elif ended.any() and not ended[0] and self._mode is AutoresetMode.DISABLED:
            _, self._reset_info = self.envs.reset(options={"reset_mask": ended})
        self._have_ended = ended
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _first_info(info)

    def action_masks(self) -> np.ndarray | None:
        masks = self._all_masks()
        return None if masks is None else masks[0]

    def render(self) -> Any:
        """In same-step mode an episode's last state is gone before it can be drawn, so the frame before stands in."""
        if self._frame is None or not (self._have_ended[0] and self._mode is AutoresetMode.SAME_STEP):
            self._frame = render_frame(self.envs, self._name).copy()
        elif not self._has_warned:
            self._has_warned = True
            log.warning(f"{self._name} resets within a step, so each episode's last frame repeats the one before it.")
        return self._frame

    def close(self) -> None:
        self.envs.close()

    def _all_masks(self) -> np.ndarray | None:
        if not self._layout.branches:
            return None
        were_reset = None if self._reset_info is None else self._have_ended
        offered = offered_masks(self.envs, self._info, reset_info=self._reset_info, were_reset=were_reset)
        acting = ~self._have_ended if self._mode is AutoresetMode.NEXT_STEP else np.ones_like(self._have_ended)
        return checked_batch_of_masks(offered, acting, self._layout, where=lambda row: f"{self._name}, env {row}")

    def _batch_of(self, action: Any) -> Any:
        layout = self._layout
        rows = np.zeros((self.envs.num_envs, layout.width), np.float32)
        masks = self._all_masks() if len(rows) > 1 else None
        if masks is not None:
            rows[:, layout.dims :] = np.stack([masks[:, columns].argmax(axis=1) for columns in layout.mask_columns], 1)
        others = layout.to_batch(rows)
        parts = [pick(others, path) for path, _ in leaves(self.action_space)]
        for part, (path, _) in zip(parts, leaves(self.action_space), strict=True):
            part[0] = pick(action, path)
        return assemble(self.action_space, iter(parts))


def _first_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """The first env's entries. A vector env's info has a column for each key, and under "_key" a mask."""
    first = {}
    for key, column in info.items():
        if not str(key).startswith("_") and info.get(f"_{key}", [True])[0]:
            if isinstance(column, Mapping):
                first[key] = _first_info(column)
            else:
                first[key] = column[0] if isinstance(column, np.ndarray) and column.ndim else column
    return first
