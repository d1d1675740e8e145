"""What a trainer asks of the place where its envs are stepped."""

from abc import ABC, abstractmethod

import numpy as np

from gambol.learn.algorithm import Algorithm
from gambol.learn.rollout import Rollout
from gambol.storage import Tree


class Placement(ABC):
    """Collects rollouts with the algorithm's present policy.

    Attributes:
        description: The envs and where they are, for the run's headline.
        env_seconds: How much of the last `collect` was spent in the envs, or waiting for workers.
        steps_done: The steps of the rollout under way, where they are known, for an env's error message.
        holds_first_env: Whether the last rollout's first env is the run's first, whose actions the report plots.
    """

    description: str

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.env_seconds = 0.0
        self.holds_first_env = True

    @property
    def steps_done(self) -> int:
        return 0

    def start(self) -> None:  # noqa: B027
        """Begin the first episodes of a new run. Workers have begun theirs by themselves."""

    @abstractmethod
    def collect(self) -> Rollout:
        """The next rollout."""

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Learn from the rollout that `collect` has just returned."""
        return self.algorithm.learn(rollout, remaining) if rollout.steps else {}

    @abstractmethod
    def state_dict(self) -> Tree:
        """What is needed to go on with the episodes that are under way."""

    @abstractmethod
    def load_state_dict(self, state: Tree) -> np.ndarray:
        """Go on with the stored episodes. Returns a mask of the envs that had to start new ones instead."""

    @abstractmethod
    def close(self) -> None: ...
