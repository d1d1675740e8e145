"""Tiny goal envs with known answers."""

import gymnasium
import numpy as np
from gymnasium import spaces

PLANE = spaces.Box(-1, 1, (2,), np.float64)


class Reach(gymnasium.Env):
    """A point pays −1 a step until it is within `radius` of its goal, which random actions seldom are.

    It `ends` at its goal silently ("observed"), saying so through compute_terminated ("declared"), or not at all.
    With `cliff`, leaving through the top terminates it whatever the goal.
    """

    observation_space = spaces.Dict(observation=PLANE, achieved_goal=PLANE, desired_goal=PLANE)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, radius=0.1, ends=None, cliff=False, length=12):
        self.radius, self.ends, self.cliff, self.length = radius, ends, cliff, length
        if ends == "declared":
            self.compute_terminated = lambda achieved, desired, info: bool(np.linalg.norm(achieved - desired) < radius)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal, self.t = np.zeros(2), self.np_random.uniform(-0.8, 0.8, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + 0.2 * action, -1, 1)
        self.t += 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        terminated = bool((self.ends and reward == 0) or (self.cliff and self.position[1] > 0.5))
        return self.observe(), reward, terminated, self.t == self.length, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) >= self.radius).astype(float)

    def observe(self):
        return {"observation": self.position.copy(), "achieved_goal": self.position.copy(), "desired_goal": self.goal}


def expert(observation):
    return np.clip(5 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1).astype(np.float32)
