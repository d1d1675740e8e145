"""An env of your own: a puck on ice that must be brought to rest on a target.

gambol train examples/own_env.py:make_env --env-kwargs friction=0.02 --steps 100k
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Puck(gymnasium.Env):
    observation_space = spaces.Dict(
        offset=spaces.Box(-np.inf, np.inf, (2,), np.float64),
        velocity=spaces.Box(-np.inf, np.inf, (2,), np.float64),
    )
    action_space = spaces.Box(-5.0, 5.0, (2,), np.float32)  # newtons

    def __init__(self, friction: float) -> None:
        self.friction = friction

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        # Drawing only from self.np_random lets `gambol resume` replay the episode exactly.
        self.offset, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        self.velocity = (1 - self.friction) * self.velocity + 0.05 * action
        self.offset = self.offset + 0.05 * self.velocity
        distance = float(np.linalg.norm(self.offset))
        arrived = distance < 0.1 and float(np.linalg.norm(self.velocity)) < 0.3
        return self._observe(), -distance, arrived, False, {"is_success": arrived}

    def _observe(self) -> dict[str, np.ndarray]:
        return {"offset": self.offset, "velocity": self.velocity}


def make_env(friction: float = 0.05) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(Puck(friction), max_episode_steps=100)


if __name__ == "__main__":
    import gambol

    agent = gambol.train(make_env, steps=60_000)
    print(f"success rate: {agent.results['success_rate']:.0%}")
