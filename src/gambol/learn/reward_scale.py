"""Keep rewards near unit size, whatever the env's."""

import math

import numpy as np

from gambol.nets.moments import merge_moments
from gambol.storage import Tree

CLIP, ALL = 10.0, slice(None)


class RewardScale:
    """Divides rewards by the running standard deviation of each env's discounted return.

    The divisor is at least the rewards' root mean square. Otherwise rewards of 1000 ± 1 in one-step episodes,
    whose returns hardly vary, would all hit the clip and look alike.
    """

    def __init__(self, envs: int, gamma: float) -> None:
        self._gamma = gamma
        self.returns = np.zeros(envs)
        self._count = 0
        self._mean, self._variance = np.zeros(2), np.zeros(2)  # of returns, and of rewards

    def __call__(self, rewards: np.ndarray, cuts: np.ndarray, valid: np.ndarray, envs: slice = ALL) -> np.ndarray:
        """Take in the (steps, envs) rewards of these envs, and return them scaled."""
        returns, carries = rewards.copy(), self._gamma * ~cuts
        returns[0] += self.returns[envs]
        for t in range(1, len(rewards)):
            returns[t] += carries[t - 1] * returns[t - 1]
        self.returns[envs] = carries[-1] * returns[-1]
        seen = np.stack([returns[valid], rewards[valid]], axis=1)
        self._mean, self._variance = merge_moments(self._count, self._mean, self._variance, seen)
        self._count += len(seen)
        spread = math.sqrt(max(self._variance[0], self._variance[1] + self._mean[1] ** 2))
        return np.clip(rewards / (spread or 1.0), -CLIP, CLIP)

    def state_dict(self, envs: slice = ALL) -> Tree:
        moments = {"count": self._count, "mean": self._mean, "variance": self._variance}
        return {"returns": self.returns[envs].copy()} | moments

    def load_state_dict(self, state: Tree) -> None:
        self.returns[:], self._count = state["returns"], int(state["count"])
        self._mean, self._variance = np.array(state["mean"]), np.array(state["variance"])
