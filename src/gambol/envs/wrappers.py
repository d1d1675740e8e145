"""gambol's own wrappers: rendered frames as observations, and stacks of observations."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from gambol.envs.rendering import render_frame
from gambol.frames import resize
from gambol.spaces.description import is_text
from gambol.spaces.observations import ObservationLayout, Observations
from gambol.spaces.tree import assemble, leaf_name, leaves, map_leaves, pick


class Pixels(gymnasium.ObservationWrapper):
    """Observes the rendered frame alone, as uint8 (size, size, 3). `name` is the env's name in errors."""

    def __init__(self, env: gymnasium.Env, size: int, name: str) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(low=0, high=255, shape=(size, size, 3), dtype=np.uint8)
        self._size = size
        self._name = name

    def observation(self, observation: Any) -> np.ndarray:
        return resize(render_frame(self.env, self._name), self._size, self._size)


class StackFrames(gymnasium.Wrapper):
    """Gives each array a first axis of its last `count` values, oldest first. An episode's first one fills it.

    Unlike Gymnasium's FrameStackObservation it copies an array that the env reuses, and keeps categories categorical.
    """

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._layout = ObservationLayout(env.observation_space)
        self.count = count
        self._stack: Observations = {}
        self.observation_space = map_leaves(env.observation_space, self._stacked_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack = self._layout.stack([observation] * self.count)
        return self._stacked_observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        newest = self._layout.stack([observation])
        self._stack = {name: np.concatenate([older[1:], newest[name]]) for name, older in self._stack.items()}
        return self._stacked_observation(observation), reward, terminated, truncated, info

    def _stacked_observation(self, newest: Any) -> Any:
        """Nest the stacks as the env nests its observation. Text has no stack, and comes from the newest one."""
        space = self._layout.space
        parts = (self._stack.get(leaf_name("observation", path), pick(newest, path)) for path, _ in leaves(space))
        return assemble(space, parts)

    def _stacked_space(self, space: Space) -> Space:
        if is_text(space):
            return space
        if isinstance(space, spaces.MultiDiscrete):
            counts = np.stack([space.nvec] * self.count)
            starts = np.stack([space.start] * self.count)
            return spaces.MultiDiscrete(counts, dtype=space.dtype.type, start=starts)
        if isinstance(space, spaces.MultiBinary):
            return spaces.MultiBinary((self.count, *space.shape))
        return batch_space(space, self.count)
