"""A3C (Mnih et al. 2016): each gradient is applied as it arrives, and only its worker gets the new weights."""

from collections import deque
from copy import deepcopy

from gambol.config.options import Config
from gambol.jobs.workers.crew import Crew
from gambol.jobs.workers.worker import Fragment
from gambol.learn.learner import Learner
from gambol.learn.rollout import Rollout

_RECENT_GRADIENTS = 100
_RLLIB_NAMES = {
    "vf_loss": "value_loss",
    "grad_gnorm": "grad_norm",
    "cur_lr": "learning_rate",
    "vf_explained_var": "explained_variance",
}


class AsyncUpdates:
    """A gradient's staleness is the number of updates since the weights that it was computed with.

    Signals stay with the learner, so with them a worker sends its rollout first, and gets back its rewards.
    """

    def __init__(self, crew: Crew, learner: Learner, config: Config, has_signals: bool) -> None:
        self._crew, self._learner, self._config, self._has_signals = crew, learner, config, has_signals
        self._versions = [0] * crew.count
        self._scored: dict[int, tuple[Rollout, dict[str, float]]] = {}
        self._staleness: deque[int] = deque(maxlen=_RECENT_GRADIENTS)
        self._idle, self.dropped = list(range(crew.count)), 0

    def wait(self) -> tuple[int, Fragment]:
        """For the next gradient, and the worker that it is from."""
        pool, rewards = self._crew.pool, self._learner.rewards
        while True:
            while self._idle:
                self._ask(self._idle.pop(0))
            worker, method, value = pool.receive()
            if method == "start":
                rewards.restart(self._crew.mask_of(worker))
                self._idle.append(worker)
            elif method != "collect":
                return worker, value
            elif (rollout := deepcopy(value[0])).steps:  # Ray's arrays are read-only
                given, metrics = rewards.give(rollout, self._crew.envs_of(worker))
                self._scored[worker] = rollout, metrics
                pool.send(worker, "gradient", given)
            else:
                self._idle.append(worker)

    def learn(self, worker: int, fragment: Fragment, remaining: float) -> tuple[Rollout, dict[str, float]]:
        learner, bound = self._learner, self._config.workers.max_staleness
        rollout, metrics = self._scored.pop(worker) if fragment.rollout is None else (fragment.rollout, {})
        if fragment.gradient is not None:
            if not self._has_signals:
                learner.rewards.give(rollout, self._crew.envs_of(worker))  # for the scale of rewards
            learner.observe(rollout)
            self._staleness.append(learner.updates - self._versions[worker])
            if bound is not None and self._staleness[-1] > bound:
                self.dropped += 1
            else:
                metrics |= fragment.metrics | learner.apply(fragment.gradient, remaining)
        self._ask(worker)
        return rollout, metrics | self._metrics(metrics)

    def _ask(self, worker: int) -> None:
        crew, self._versions[worker] = self._crew, self._learner.updates
        if self._has_signals:
            crew.pool.send(worker, "collect", crew.weights())
        else:
            crew.pool.send(
                worker, "fragment", crew.weights(), self._learner.rewards.scale.state_dict(crew.envs_of(worker))
            )

    def _metrics(self, known: dict[str, float]) -> dict[str, float]:
        metrics = {
            f"train/{name}": known[tag] for name, own in _RLLIB_NAMES.items() if (tag := f"train/{own}") in known
        }
        metrics |= {"train/entropy_coeff": self._config.learn.ent_coef, "workers/dropped": self.dropped}
        if recent := self._staleness:
            metrics |= {"workers/staleness_mean": sum(recent) / len(recent), "workers/staleness_max": max(recent)}
        return metrics
