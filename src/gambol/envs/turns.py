"""One env that training and evaluation use in turn."""

from collections.abc import Callable, Sequence

import numpy as np

from gambol.envs.batch import EnvBatch, EnvStep, LendableEnvs, Restored
from gambol.spaces.observations import Observations
from gambol.storage import Tree


class SharedEnv:
    """An `EnvBatch` of one env, which it lends out between two episodes.

    The loan falls within the step that ends an episode, after its final observation and before the next reset. So
    whoever steps this batch sees nothing of it. It needs no `step_without`, since one env never waits for another.
    """

    def __init__(self, envs: LendableEnvs) -> None:
        assert envs.count == 1
        self.count = 1
        self.description = envs.description
        self._envs = envs
        self._borrower: Callable[[EnvBatch], None] | None = None
        self._seed = 0

    def lend_after_episode(self, borrower: Callable[[EnvBatch], None], *, seed: int) -> None:
        """Call `borrower` once, when the episode under way has ended. `seed` is for `LendableEnvs.go_on`."""
        self._envs.hold()
        self._borrower = borrower
        self._seed = seed

    def give_up(self) -> EnvBatch:
        """Drop the episode under way, and return the env for whole episodes. Do not step this batch afterwards."""
        self._envs.hold()
        return self._envs

    def reset(self, seeds: Sequence[int]) -> Observations:
        return self._envs.reset(seeds)

    def action_masks(self) -> np.ndarray | None:
        return self._envs.action_masks()

    def step(self, actions: np.ndarray) -> EnvStep:
        step = self._envs.step(actions)
        borrower = self._borrower
        if borrower is not None and step.ended[0]:
            self._borrower = None
            borrower(self._envs)
            step.observations = self._envs.go_on([self._seed])
        return step

    def state_dict(self) -> Tree:
        return self._envs.state_dict()

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        return self._envs.load_state_dict(state, seeds)

    def close(self) -> None:
        self._envs.close()
