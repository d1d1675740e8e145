"""Scaling rewards so that returns fit the bins of a categorical critic."""

import math

import numpy as np

from gambol.nets.moments import merge_moments
from gambol.storage import Tree

LARGEST_RETURN = 4.0  # after scaling


class ReturnScale:
    """Follows each env's discounted sum of past rewards, which has the size that returns have.

    The sum runs on past a time limit, because values are bootstrapped there. Were it reset, the values of short
    episodes would outgrow the bins.
    """

    def __init__(self, *, envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._returns = np.zeros(envs)
        self._count = 0
        self._mean = np.zeros(())
        self._variance = np.zeros(())
        self._largest = 0.0

    @property
    def divisor(self) -> float:
        """The standard deviation of the sums, or if that would leave one too large, a quarter of the largest."""
        return max(math.sqrt(self._variance), self._largest / LARGEST_RETURN) or 1.0

    def add(self, env: int, rewards: np.ndarray, *, terminated: bool) -> None:
        """Take in one env's next rewards, of which only the last may end in a termination."""
        returns = np.empty(len(rewards))
        running = float(self._returns[env])
        for t, reward in enumerate(rewards.tolist()):
            running = self._gamma * running + reward
            returns[t] = running
        self._returns[env] = 0.0 if terminated else running
        self._mean, self._variance = merge_moments(self._count, self._mean, self._variance, returns)
        self._count += len(returns)
        self._largest = max(self._largest, float(np.abs(returns).max()))

    def state_dict(self) -> Tree:
        return {
            "returns": self._returns.copy(),
            "count": self._count,
            "mean": float(self._mean),
            "variance": float(self._variance),
            "largest": self._largest,
        }

    def load_state_dict(self, state: Tree) -> None:
        self._returns[:] = state["returns"]
        self._count = int(state["count"])
        self._mean = np.array(state["mean"], np.float64)
        self._variance = np.array(state["variance"], np.float64)
        self._largest = float(state["largest"])
