"""Stacks of an env's last observations.

Each array gains an axis of its last `count` values, oldest first, which an episode's first observation fills.
"""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from gambol.envs.autoreset import autoreset_mode, final_observations_info, read_final_observations
from gambol.envs.pool import RESTING
from gambol.spaces.description import is_text
from gambol.spaces.observations import ObservationLayout, Observations
from gambol.spaces.tree import assemble, leaf_name, leaves, map_leaves, pick


def stacked_space(space: Space, count: int) -> Space:
    """The space of `count` observations. Categories stay categorical, and text is not stacked."""

    def stack(leaf: Space) -> Space:
        if is_text(leaf):
            return leaf
        if isinstance(leaf, spaces.MultiDiscrete):
            counts = np.stack([leaf.nvec] * count)
            starts = np.stack([leaf.start] * count)
            return spaces.MultiDiscrete(counts, dtype=leaf.dtype.type, start=starts)
        if isinstance(leaf, spaces.MultiBinary):
            return spaces.MultiBinary((count, *leaf.shape))
        return batch_space(leaf, count)

    return map_leaves(space, stack)


class StackFrames(gymnasium.Wrapper):
    """Stacks one env's observations. Unlike Gymnasium's FrameStackObservation it copies an array that is reused."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._layout = ObservationLayout(env.observation_space)
        self.count = count
        self._stack: Observations = {}
        self.observation_space = stacked_space(env.observation_space, count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack = self._layout.stack([observation] * self.count)
        return _nested(self._layout.space, self._stack, newest=observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        newest = self._layout.stack([observation])
        self._stack = {name: np.concatenate([older[1:], newest[name]]) for name, older in self._stack.items()}
        return _nested(self._layout.space, self._stack, newest=observation), reward, terminated, truncated, info


class StackVectorFrames(VectorWrapper):
    """Stacks the observations of a vector env, in any autoreset mode. `name` is the env's name in errors."""

    def __init__(self, env: VectorEnv, count: int, name: str) -> None:
        super().__init__(env)
        self.count = count
        self.single_observation_space = stacked_space(env.single_observation_space, count)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._name = name
        self._mode = autoreset_mode(env, name)
        self._layout = ObservationLayout(env.single_observation_space)
        self._stacks = self._layout.empty(env.num_envs, count)
        self._have_ended = np.zeros(env.num_envs, bool)  # in the last step

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        starts = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observations, info = self.env.reset(seed=seed, options=options)
        self._stacks = {name: stacks.copy() for name, stacks in self._stacks.items()}
        self._fill(starts, self._layout.from_batch(observations, self.num_envs))
        self._have_ended = self._have_ended & ~starts
        return _nested(self._layout.space, self._stacks, newest=observations), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        newest = self._layout.from_batch(observations, self.num_envs)
        ended = np.logical_or(terminated, truncated)
        before = self._stacks
        self._stacks = {name: np.concatenate([before[name][:, 1:], newest[name][:, None]], axis=1) for name in before}
        if self._mode is AutoresetMode.NEXT_STEP:
            self._fill(self._have_ended, newest)
            self._have_ended = ended
        elif self._mode is AutoresetMode.SAME_STEP and ended.any():
            info = info | self._final_stacks(ended, info, observations)
            self._fill(ended, newest)
        elif RESTING in info:
            for name, stacks in self._stacks.items():
                stacks[info[RESTING]] = before[name][info[RESTING]]
        return _nested(self._layout.space, self._stacks, newest=observations), rewards, terminated, truncated, info

    def _fill(self, starts: np.ndarray, newest: Observations) -> None:
        for name, stacks in self._stacks.items():
            stacks[starts] = newest[name][starts, None]

    def _final_stacks(self, ended: np.ndarray, info: dict[str, Any], observations: Any) -> dict[str, Any]:
        finals = self._layout.stack(read_final_observations(info, ended, self._name))
        stacks = {name: rows.copy() for name, rows in self._stacks.items()}
        for name, rows in stacks.items():
            rows[ended, -1] = finals[name]
        space = self._layout.space
        return final_observations_info(space, _nested(space, stacks, newest=observations), ended)


def _nested(space: Space, stacks: Observations, *, newest: Any) -> Any:
    """Nest the stacks as the env nests its observation. Text has no stack, and comes from the `newest` one."""
    parts = (stacks.get(leaf_name("observation", path), pick(newest, path)) for path, _ in leaves(space))
    return assemble(space, parts)
