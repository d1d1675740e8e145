"""Keep rewards near unit size, whatever the env's."""

import math

import numpy as np
from torch import Tensor

from gambol.nets.moments import merge_moments
from gambol.storage import Tree

CLIP = 10.0
ALL_ENVS = slice(None)


class RewardScale:
    """Divides rewards by the running standard deviation of each env's discounted return.

    The divisor is at least the rewards' root mean square. Otherwise rewards of 1000 ± 1 in one-step episodes,
    whose returns hardly vary, would all hit the clip and look alike.
    """

    def __init__(self, envs: int, gamma: float) -> None:
        self.returns = np.zeros(envs)  # discounted, of the episodes under way
        self._gamma = gamma
        self._count = 0
        # Each holds the moment of the returns, and then that of the rewards.
        self._mean = np.zeros(2)
        self._variance = np.zeros(2)

    def __call__(self, rewards: np.ndarray, cuts: np.ndarray, valid: np.ndarray, envs: slice = ALL_ENVS) -> np.ndarray:
        """Take in the (steps, envs) rewards of these envs, and return them scaled."""
        discounts = self._gamma * ~cuts
        returns = rewards.copy()
        returns[0] += self.returns[envs]
        for t in range(1, len(rewards)):
            returns[t] += discounts[t - 1] * returns[t - 1]
        self.returns[envs] = discounts[-1] * returns[-1]

        divisor = self._next_divisor(np.stack([returns[valid], rewards[valid]], axis=1))
        return np.clip(rewards / divisor, -CLIP, CLIP)

    def _next_divisor(self, samples: np.ndarray | Tensor) -> float:
        """Take in rows of a return and a reward."""
        self._mean, self._variance = merge_moments(self._count, self._mean, self._variance, samples)
        self._count += len(samples)
        return_variance = self._variance[0]
        reward_mean_square = self._variance[1] + self._mean[1] ** 2
        return math.sqrt(max(return_variance, reward_mean_square)) or 1.0

    def state_dict(self, envs: slice = ALL_ENVS) -> Tree:
        return {
            "returns": self.returns[envs].copy(),
            "count": self._count,
            "mean": self._mean,
            "variance": self._variance,
        }

    def load_state_dict(self, state: Tree) -> None:
        self.returns[:] = state["returns"]
        self._count = int(state["count"])
        self._mean = np.array(state["mean"])
        self._variance = np.array(state["variance"])
