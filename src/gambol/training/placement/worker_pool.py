"""A run's workers, as the learner sees them."""

import pickle
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

import cloudpickle
import numpy as np

from gambol.distributed.cluster import open_cluster
from gambol.distributed.pool import Pool
from gambol.envs.batch import EnvBatch
from gambol.errors import InputError
from gambol.learn.algorithm import Algorithm
from gambol.runs.seeds import derive_seeds
from gambol.signals import Signal
from gambol.storage import Tree
from gambol.training.placement.worker import SignalOutline, Worker, WorkerRecipe, pack_weights
from gambol.training.setup import TrainingSetup


class WorkerPool:
    """Starts Ray and the workers, each with its own envs and seeds.

    Args:
        objects: The stored cache of objects, for workers that compute gradients.
        step: Where the run begins or resumes.

    Attributes:
        actors: Sends calls to the workers, and replaces those that fail.
    """

    def __init__(
        self, setup: TrainingSetup, algorithm: Algorithm, signals: Sequence[Signal], *, objects: Tree | None, step: int
    ) -> None:
        options = setup.config.workers
        self.count = options.workers
        self._setup = setup
        self._algorithm = algorithm
        self._signals = [SignalOutline(each.strength, each.gamma, each.survives_termination) for each in signals]
        self._objects = objects
        self._step = step
        self._env_here: EnvBatch | None = None
        self._envs_each = setup.config.env.envs
        self._recipe(worker=0, life=0)  # what cannot be sent is refused before Ray starts
        with ExitStack() as resources:
            cluster = resources.enter_context(open_cluster(options.address, self.count))
            self.actors = Pool(
                cluster, self._recipe, count=self.count, timeout=options.worker_timeout, restarts=options.max_restarts
            )
            resources.enter_context(closing(self.actors))
            self.actors.start()
            self._resources = resources.pop_all()
        workers = "1 worker" if self.count == 1 else f"{self.count} workers"
        self.description = f"{self._envs_each} in each of {workers}, on {cluster.description}"

    def weights(self) -> np.ndarray:
        """The learner's policy as it is now, as a worker takes it."""
        return pack_weights(self._algorithm.policy)

    def envs_of(self, worker: int) -> slice:
        """A worker's place among the envs of all workers."""
        return slice(worker * self._envs_each, (worker + 1) * self._envs_each)

    def mask_of(self, worker: int) -> np.ndarray:
        """A worker's envs as a mask over those of all workers."""
        return np.arange(self.count * self._envs_each) // self._envs_each == worker

    def metrics(self) -> dict[str, float]:
        return {"workers/replaced": self.actors.replaced}

    def hand_over_env(self) -> EnvBatch:
        """Stop the one worker, which closes its env, and only then open the env in this process."""
        if self._env_here is None:
            self._resources.close()
            self._env_here = self._resources.enter_context(closing(self._setup.supply.for_evaluation(1)))
        return self._env_here

    def close(self) -> None:
        self._resources.close()

    def _recipe(self, worker: int, life: int) -> bytes:
        """A pickled function that makes a worker. Each replacement has the next `life`, and so other seeds.

        The first worker of a new run has the seeds of a run without workers.
        """
        setup = self._setup
        seed = setup.config.run.seed
        suffix = f", life {life}" if life else ""
        env_seeds = derive_seeds(seed, f"envs{suffix}", count=setup.config.all_envs, step=self._step)
        noise_seeds = derive_seeds(seed, f"noise{suffix}", count=self.count, step=self._step)
        recipe = WorkerRecipe(
            config=setup.config,
            spec=setup.config.spec,
            source=setup.supply.source.portable(),
            noise=setup.noise_spec,
            encoder=setup.custom.encoder,
            weights=self.weights(),
            signals=self._signals,
            objects=self._objects,
            env_seeds=env_seeds[self.envs_of(worker)],
            seed=noise_seeds[worker],
        )
        try:
            return cloudpickle.dumps(partial(Worker, recipe))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"cannot send {setup.supply.name} to a worker: {error}") from error
