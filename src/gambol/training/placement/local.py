"""Collection without workers."""

from dataclasses import replace

import numpy as np

from gambol.config.options import OPTIONS
from gambol.envs.batch import EnvBatch
from gambol.envs.turns import SharedEnv
from gambol.learn.algorithm import Algorithm
from gambol.learn.collector import Collector
from gambol.learn.rollout import Rollout
from gambol.runs.seeds import derive_seeds
from gambol.storage import Tree
from gambol.training.one_env import has_one_env, may_be_robot
from gambol.training.placement.base import Borrower, Placement
from gambol.training.setup import TrainingSetup

_REPLAY_CAP = OPTIONS["replay_cap"].default
_NOT_REPLAYED = f"one env may be a robot, so its actions are replayed only if you ask with --replay-cap {_REPLAY_CAP}"


class InProcess(Placement):
    """The policy acts in this process. Its batch of envs may still use others."""

    def __init__(self, setup: TrainingSetup, algorithm: Algorithm, *, step: int) -> None:
        super().__init__(algorithm)
        config = setup.config
        self.actor = algorithm.make_actor(setup.make_noise(algorithm.policy, envs=config.env.envs, purpose="noise"))
        # A robot's actions are stored all the same, so that a user can still ask for a replay when resuming.
        options = replace(config.env, replay_cap=_REPLAY_CAP) if may_be_robot(config) else config.env
        envs = setup.supply.for_training(options, steps=config.run.steps, info_keys=config.watch.log_info)
        self.envs: EnvBatch = SharedEnv(envs) if has_one_env(config) else envs
        self.collector = Collector(self.envs, self.actor, info_keys=len(config.watch.log_info))
        self.description = f"{self.envs.count} {self.envs.description}"
        self._config = config
        self._step = step
        self._env_seeds = derive_seeds(config.run.seed, "envs", count=config.env.envs, step=step)
        self._last_state: Tree | None = None  # from before the env was given up

    @property
    def steps_done(self) -> int:
        return self.collector.steps_done

    def start(self) -> None:
        self.collector.start(self._env_seeds)

    def collect(self) -> Rollout:
        rollout = self.collector.collect(self._config.learn.n_steps)
        self.env_seconds = self.collector.env_seconds
        self._step += rollout.steps
        return rollout

    def lend_after_episode(self, borrower: Borrower) -> None:
        assert isinstance(self.envs, SharedEnv)
        (seed,) = derive_seeds(self._config.run.seed, "envs after an evaluation", count=1, step=self._step)
        self.envs.lend_after_episode(lambda envs: borrower(envs, self.algorithm.policy), seed=seed)

    def give_up_env(self) -> EnvBatch:
        assert isinstance(self.envs, SharedEnv)
        self._last_state = self.state_dict()
        return self.envs.give_up()

    def state_dict(self) -> Tree:
        return self._last_state or self.collector.state_dict()

    def load_state_dict(self, state: Tree) -> np.ndarray:
        if may_be_robot(self._config):
            state = state | {"envs": [{"lost": _NOT_REPLAYED}]}
        return self.collector.load_state_dict(state, self._env_seeds)

    def close(self) -> None:
        self.envs.close()
