"""What a trainer asks of the place where its envs are stepped."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gambol.envs.batch import EnvBatch
from gambol.learn.algorithm import Algorithm
from gambol.learn.rollout import Rollout
from gambol.policy.network import Policy
from gambol.runs.job import Event
from gambol.storage import Tree

# Plays whole episodes in a run's one env, with a policy that does not change meanwhile.
Borrower = Callable[[EnvBatch, Policy], None]


class Placement(ABC):
    """Collects rollouts with the algorithm's present policy.

    Attributes:
        description: The envs and where they are, for the run's headline.
        env_seconds: How much of the last `collect` was spent in the envs, or waiting for workers.
        steps_done: The steps of the rollout under way, where they are known, for an env's error message.
        holds_first_env: Whether the last rollout's first env is the run's first, whose actions the report plots.
        is_whole_after_failure: Whether a checkpoint can be made even when collecting or learning has raised.
    """

    description: str
    is_whole_after_failure = False

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.env_seconds = 0.0
        self.holds_first_env = True
        self._stop_is_requested: Callable[[], bool] = lambda: False

    @property
    def steps_done(self) -> int:
        return 0

    def heed(self, should_stop: Callable[[], bool]) -> None:
        """Keep the function that tells whether the user has asked the run to stop."""
        self._stop_is_requested = should_stop

    def should_stop(self) -> bool:
        """Whether the envs should take no more steps than they must."""
        return self._stop_is_requested()

    def drive(self, run_loop: Callable[[], Any]) -> None:
        """Call the run loop, in the thread that suits this placement, and return when it has ended."""
        run_loop()

    def give_way(self) -> None:  # noqa: B027
        """In a thread that works beside acting: let acting go first from now on."""

    def start(self) -> None:  # noqa: B027
        """Begin the first episodes of a new run. Workers have begun theirs by themselves."""

    @abstractmethod
    def collect(self) -> Rollout:
        """The next rollout."""

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Learn from the rollout that `collect` has just returned."""
        return self.algorithm.learn(rollout, remaining) if rollout.steps else {}

    def lend_after_episode(self, borrower: Borrower) -> None:  # noqa: B027
        """With one env: call `borrower` once, when the episode under way has ended. A worker's env is never lent."""

    def lend_for_good(self, borrower: Borrower) -> None:
        """With one env: call `borrower` from within the run loop, after the last rollout."""
        borrower(self.give_up_env(), self.algorithm.policy)

    @abstractmethod
    def give_up_env(self) -> EnvBatch:
        """With one env: end the collecting, and return the env for whole episodes. `state_dict` stays as it was."""

    def settle(self) -> Rollout | None:
        """Stop any acting that goes on beside learning. Returns the steps that this has added to the algorithm."""
        return None

    def take_events(self, step: int) -> list[Event]:
        """What has happened up to `step` that deserves its own rows of metrics."""
        return []

    def figures(self) -> dict[str, float]:
        """What this placement adds to the run's results."""
        return {}

    @abstractmethod
    def state_dict(self) -> Tree:
        """What is needed to go on with the episodes that are under way."""

    @abstractmethod
    def load_state_dict(self, state: Tree) -> np.ndarray:
        """Go on with the stored episodes. Returns a mask of the envs that had to start new ones instead."""

    @abstractmethod
    def close(self) -> None: ...
