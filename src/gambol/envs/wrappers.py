"""Rendered frames as an env's observations."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gambol.envs.rendering import render_frame
from gambol.frames import resize


class Pixels(gymnasium.ObservationWrapper):
    """Observes the rendered frame alone, as uint8 (size, size, 3). `name` is the env's name in errors."""

    def __init__(self, env: gymnasium.Env, size: int, name: str) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(low=0, high=255, shape=(size, size, 3), dtype=np.uint8)
        self._size = size
        self._name = name

    def observation(self, observation: Any) -> np.ndarray:
        return resize(render_frame(self.env, self._name), self._size, self._size)
