"""Collection without workers."""

import numpy as np

from gambol.learn.algorithm import Algorithm
from gambol.learn.collector import Collector
from gambol.learn.rollout import Rollout
from gambol.runs.seeds import derive_seeds
from gambol.storage import Tree
from gambol.training.placement.base import Placement
from gambol.training.setup import TrainingSetup


class InProcess(Placement):
    """The policy acts in this process. Its batch of envs may still use others."""

    def __init__(self, setup: TrainingSetup, algorithm: Algorithm, *, step: int) -> None:
        super().__init__(algorithm)
        config = setup.config
        actor = algorithm.make_actor(setup.make_noise(algorithm.policy, envs=config.env.envs, purpose="noise"))
        self.envs = setup.supply.for_training(config.env, steps=config.run.steps)
        self.collector = Collector(self.envs, actor)
        self.description = f"{self.envs.count} {self.envs.description}"
        self._n_steps = config.learn.n_steps
        self._env_seeds = derive_seeds(config.run.seed, "envs", count=config.env.envs, step=step)

    @property
    def steps_done(self) -> int:
        return self.collector.steps_done

    def start(self) -> None:
        self.collector.start(self._env_seeds)

    def collect(self) -> Rollout:
        rollout = self.collector.collect(self._n_steps)
        self.env_seconds = self.collector.env_seconds
        return rollout

    def state_dict(self) -> Tree:
        return self.collector.state_dict()

    def load_state_dict(self, state: Tree) -> np.ndarray:
        return self.collector.load_state_dict(state, self._env_seeds)

    def close(self) -> None:
        self.envs.close()
