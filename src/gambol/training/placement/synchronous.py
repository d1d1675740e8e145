"""Workers in step: every worker adds its envs to each rollout, and the learner waits for all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gambol.envs.batch import EnvBatch
from gambol.errors import GambolError, log
from gambol.learn.algorithm import Algorithm
from gambol.learn.rollout import Rollout, join_rollouts
from gambol.storage import Tree
from gambol.training.placement.base import Placement
from gambol.training.placement.worker_pool import WorkerPool

_SHARED_BYTES = 100_000  # Ray sends a smaller argument within the call


class SynchronousWorkers(Placement):
    """A worker that fails is replaced, and the new one is asked again, from new episodes."""

    def __init__(self, algorithm: Algorithm, workers: WorkerPool) -> None:
        super().__init__(algorithm)
        self.description = workers.description
        self._workers = workers
        self._last_state: Tree | None = None  # from before the env was given up

    def collect(self) -> Rollout:
        weights = self._workers.weights()
        argument = self._workers.actors.share(weights) if weights.nbytes > _SHARED_BYTES else weights
        answers = self._ask_all("collect", [(argument,)] * self._workers.count)
        rollouts, seconds = zip(*answers, strict=True)
        self.env_seconds = max(seconds)
        return join_rollouts(rollouts)

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        return super().learn(rollout, remaining) | self._workers.metrics()

    def give_up_env(self) -> EnvBatch:
        self._last_state = self.state_dict()
        return self._workers.hand_over_env()

    def state_dict(self) -> Tree:
        return self._last_state or {"workers": self._ask_all("state_dict", [()] * self._workers.count)}

    def load_state_dict(self, state: Tree) -> np.ndarray:
        stored = state["workers"]
        if len(stored) != self._workers.count:
            raise GambolError(f"the checkpoint holds {len(stored)} workers, and the config {self._workers.count}")
        lost = np.concatenate(self._ask_all("load_state_dict", [(each,) for each in stored]))
        if lost.any():
            log.warning(
                f"Starting new episodes in {lost.sum()} of {len(lost)} envs, which could not be replayed. "
                "The run goes on, but not bit for bit as if it had never stopped."
            )
        return lost

    def close(self) -> None:
        self._workers.close()

    def _ask_all(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every worker, each with its own arguments, and return their answers in order."""
        actors = self._workers.actors
        for worker, its_arguments in enumerate(arguments):
            actors.send(worker, method, *its_arguments)
        answers: dict[int, Any] = {}
        while len(answers) < len(arguments):
            worker, answered, value = actors.receive()
            if answered == "start":  # a replacement is ready
                self.algorithm.restart(self._workers.mask_of(worker))
                actors.send(worker, method, *arguments[worker])
            else:
                answers[worker] = value
        return [answers[worker] for worker in range(len(arguments))]
