"""A run's workers, as the learner sees them."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

import cloudpickle
import numpy as np

from gambol.distributed.cluster import open_cluster
from gambol.distributed.pool import Pool
from gambol.errors import InputError
from gambol.jobs.plan import Plan
from gambol.jobs.seeds import derive_seeds
from gambol.jobs.workers.worker import Recipe, SignalOutline, Worker
from gambol.signals import Signal
from gambol.storage import Tree


class Crew:
    """`weights` gives the policy as it is now, and `step` is where the run begins or resumes."""

    def __init__(
        self, plan: Plan, weights: Callable[[], np.ndarray], signals: Sequence[Signal], objects: Tree | None, step: int
    ) -> None:
        self._plan, self.weights, self._objects, self._step = plan, weights, objects, step
        self._signals = [SignalOutline(each.strength, each.gamma, each.survives_termination) for each in signals]
        options, self.envs = plan.config.workers, plan.config.env.envs
        self.count = options.workers
        self._recipe(0, 0)  # what cannot be sent is refused before Ray starts
        with ExitStack() as self._resources:
            cluster = self._resources.enter_context(open_cluster(options.address, self.count))
            self.pool = Pool(cluster, self._recipe, self.count, options.worker_timeout, options.max_restarts)
            self._resources.enter_context(closing(self.pool)).start()
            self._resources = self._resources.pop_all()
        self.description = (
            f"{self.envs} in each of {self.count} worker{'s' * (self.count > 1)}, on {cluster.description}"
        )

    def envs_of(self, worker: int) -> slice:
        """Its place among the envs of all workers."""
        return slice(worker * self.envs, (worker + 1) * self.envs)

    def mask_of(self, worker: int) -> np.ndarray:
        return np.arange(self.count * self.envs) // self.envs == worker

    def close(self) -> None:
        self._resources.close()

    def _recipe(self, worker: int, life: int) -> bytes:
        """The first worker of a new run has the seeds of a run without workers."""
        plan, config, again = self._plan, self._plan.config, f", life {life}" * bool(life)
        env_seeds = derive_seeds(config.run.seed, f"envs{again}", self.count * self.envs, self._step)
        seeds = derive_seeds(config.run.seed, f"noise{again}", self.count, self._step)
        noise = config.explore.noise if plan.custom.noise is None else plan.custom.noise
        parts = plan.supply.source.portable(), noise, self.weights(), self._signals, self._objects
        try:
            return cloudpickle.dumps(
                partial(Worker, Recipe(config, *parts, env_seeds[self.envs_of(worker)], seeds[worker]))
            )
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"cannot send {plan.supply.name} to a worker: {error}") from error
