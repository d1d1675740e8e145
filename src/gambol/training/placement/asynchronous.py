"""Workers out of step, as in A3C: each gradient is applied as it arrives, and only its worker gets the new weights."""

import time
from collections import deque
from copy import deepcopy

import numpy as np

from gambol.envs.batch import EnvBatch
from gambol.learn.algorithm import GradientAlgorithm
from gambol.learn.rollout import Rollout
from gambol.storage import Tree
from gambol.training.placement.base import Placement
from gambol.training.placement.worker import Fragment
from gambol.training.placement.worker_pool import WorkerPool

_RECENT_GRADIENTS = 100
_RLLIB_NAMES = {
    "train/vf_loss": "train/value_loss",
    "train/grad_gnorm": "train/grad_norm",
    "train/cur_lr": "train/learning_rate",
    "train/vf_explained_var": "train/explained_variance",
}


class AsynchronousWorkers(Placement):
    """A gradient's staleness is the number of updates since the weights that it was computed with.

    Signals stay with the learner, so with them a worker sends its rollout first, and gets back its rewards.
    """

    algorithm: GradientAlgorithm

    def __init__(self, algorithm: GradientAlgorithm, workers: WorkerPool, *, has_signals: bool) -> None:
        super().__init__(algorithm)
        self.description = workers.description
        self._workers = workers
        self._has_signals = has_signals
        self._idle = list(range(workers.count))
        self._versions = [0] * workers.count  # the learner's count of updates when each worker got its weights
        self._scored: dict[int, tuple[Rollout, dict[str, float]]] = {}
        self._arrived: tuple[int, Fragment] | None = None
        self._staleness: deque[int] = deque(maxlen=_RECENT_GRADIENTS)
        self._dropped = 0

    def collect(self) -> Rollout:
        """The rollout behind the next gradient to arrive."""
        started = time.perf_counter()
        worker, fragment = self._wait_for_gradient()
        self.env_seconds = time.perf_counter() - started
        self.holds_first_env = worker == 0
        if fragment.rollout is None:
            rollout, signal_metrics = self._scored.pop(worker)
            fragment = Fragment(rollout, fragment.gradient, signal_metrics | fragment.metrics)
        else:
            rollout = fragment.rollout
        self._arrived = worker, fragment
        return rollout

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        assert self._arrived is not None
        worker, fragment = self._arrived
        metrics: dict[str, float] = {}
        if fragment.gradient is not None:
            if not self._has_signals:
                self.algorithm.rewards.compute(rollout, self._workers.envs_of(worker))  # for the scale of rewards
            self.algorithm.observe(rollout)
            staleness = self.algorithm.optimizer.steps - self._versions[worker]
            self._staleness.append(staleness)
            bound = self.algorithm.config.workers.max_staleness
            if bound is not None and staleness > bound:
                self._dropped += 1
            else:
                metrics = fragment.metrics | self.algorithm.apply_gradient(fragment.gradient, remaining)
        self._send_weights(worker)
        return metrics | self._metrics(metrics)

    def give_up_env(self) -> EnvBatch:
        return self._workers.hand_over_env()

    def state_dict(self) -> Tree:
        """Nothing is kept of the workers, which are in the midst of their fragments."""
        return {"dropped": self._dropped}

    def load_state_dict(self, state: Tree) -> np.ndarray:
        self._dropped = state["dropped"]
        return np.ones(self.algorithm.config.all_envs, bool)

    def close(self) -> None:
        self._workers.close()

    def _wait_for_gradient(self) -> tuple[int, Fragment]:
        """Serve the workers until one sends a gradient. Returns that worker and its fragment."""
        actors = self._workers.actors
        while True:
            while self._idle:
                self._send_weights(self._idle.pop(0))
            worker, method, value = actors.receive()
            if method == "start":  # a replacement is ready
                self.algorithm.restart(self._workers.mask_of(worker))
                self._idle.append(worker)
            elif method == "collect":
                self._score(worker, deepcopy(value[0]))  # Ray's arrays are read-only
            else:
                return worker, value

    def _score(self, worker: int, rollout: Rollout) -> None:
        """Let the signals reward a worker's rollout, and ask that worker for its gradient."""
        if not rollout.steps:
            self._idle.append(worker)
            return
        rewards, metrics = self.algorithm.rewards.compute(rollout, self._workers.envs_of(worker))
        self._scored[worker] = rollout, metrics
        self._workers.actors.send(worker, "gradient", rewards)

    def _send_weights(self, worker: int) -> None:
        """Start a worker on its next fragment, with the present weights."""
        workers = self._workers
        self._versions[worker] = self.algorithm.optimizer.steps
        if self._has_signals:
            workers.actors.send(worker, "collect", workers.weights())
        else:
            reward_scale = self.algorithm.rewards.scale.state_dict(workers.envs_of(worker))
            workers.actors.send(worker, "fragment", workers.weights(), reward_scale)

    def _metrics(self, known: dict[str, float]) -> dict[str, float]:
        """RLlib's names for the `known` metrics, and how the workers keep up."""
        metrics = {alias: known[tag] for alias, tag in _RLLIB_NAMES.items() if tag in known}
        metrics["workers/dropped"] = self._dropped
        if self._staleness:
            metrics["workers/staleness_mean"] = sum(self._staleness) / len(self._staleness)
            metrics["workers/staleness_max"] = max(self._staleness)
        return metrics | self._workers.metrics()
