"""Collection for PPO and A2C: every worker adds its envs to each rollout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gambol.errors import GambolError, log
from gambol.jobs.workers.crew import Crew
from gambol.learn.rollout import Rollout, join_rollouts
from gambol.storage import Tree

_SHARED_BYTES = 100_000  # Ray sends a smaller argument within the call


class SharedCollector:
    """Stands in for a `Collector`. `restart` is told the envs whose episodes were lost with their worker."""

    steps_done = 0

    def __init__(self, crew: Crew, restart: Callable[[np.ndarray], None]) -> None:
        self._crew, self._restart, self.env_seconds = crew, restart, 0.0

    def collect(self, n_steps: int) -> Rollout:
        crew, weights = self._crew, self._crew.weights()
        shared = crew.pool.share(weights) if weights.nbytes > _SHARED_BYTES else weights
        rollouts, seconds = zip(*self._ask_all("collect", [(shared,)] * crew.count), strict=True)
        self.env_seconds = max(seconds)
        return join_rollouts(rollouts)

    def state_dict(self) -> Tree:
        return {"workers": self._ask_all("state_dict", [()] * self._crew.count)}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> np.ndarray:
        if len(state["workers"]) != self._crew.count:
            raise GambolError(
                f"the checkpoint holds {len(state['workers'])} workers, and the config {self._crew.count}"
            )
        lost = np.concatenate(self._ask_all("load_state_dict", [(each,) for each in state["workers"]]))
        if lost.any():
            log.warning(
                f"Starting new episodes in {lost.sum()} of {len(lost)} envs, which could not be replayed. "
                "The run goes on, but not bit for bit as if it had never stopped."
            )
        return lost

    def _ask_all(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        pool, answers = self._crew.pool, dict[int, Any]()
        for worker, its_arguments in enumerate(arguments):
            pool.send(worker, method, *its_arguments)
        while len(answers) < len(arguments):
            worker, answered, value = pool.receive()
            if answered == "start":
                self._restart(self._crew.mask_of(worker))
                pool.send(worker, method, *arguments[worker])
            else:
                answers[worker] = value
        return [answers[worker] for worker in range(len(arguments))]
