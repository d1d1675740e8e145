"""What a training run asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gambol.actors.policy import PolicyActor
from gambol.config.options import Config
from gambol.envs.supply import EnvSupply
from gambol.errors import DivergedError, InputError
from gambol.explore import Noise
from gambol.learn.backend import choose_backend
from gambol.learn.consistency import Augment
from gambol.learn.rewards import Rewards
from gambol.learn.rollout import Rollout
from gambol.learn.tensors.rollout import TensorRollout
from gambol.nets.adam import FlatAdam
from gambol.policy.network import Policy
from gambol.runs.folder import RunFolder
from gambol.storage import Tree


class Acting:
    """The part of an algorithm that collects rollouts: the path that it takes, and its actor."""

    def __init__(self, config: Config, policy: Policy) -> None:
        self.config = config
        self.policy = policy
        self.backend = choose_backend(config.run.backend, obstacle=self.why_not_compiled(config, policy))

    @classmethod
    def why_not_compiled(cls, config: Config, policy: Policy) -> str | None:
        """What keeps this run from the compiled path. An algorithm that has kernels overrides it."""
        return f"{config.run.algo} has no kernels"

    def make_actor(self, noise: Noise) -> PolicyActor[Policy]:
        """The actor that collects the rollouts."""
        return PolicyActor(self.policy, noise)


class DeviceLearner(Protocol):
    """Learns for an algorithm from the rollouts of a tensor simulator, which it leaves on their device."""

    def learn(self, rollout: TensorRollout, remaining: float) -> dict[str, float]: ...


class Algorithm(Acting, ABC):
    """Improves a policy from rollouts.

    Args:
        signals: The reward signals beside the env's reward.
        envs: How many envs its rollouts come from.
        supply: The env, for what can be asked of it without stepping it. A worker's copy of the algorithm gets None.

    Attributes:
        options: The algorithm's own options, of the dataclass that its `AlgorithmSpec` names.
    """

    def __init__(
        self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int, supply: EnvSupply | None = None
    ) -> None:
        super().__init__(config, policy)
        self.options = config.algorithm

    @classmethod
    def for_worker(cls, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int) -> Acting:
        """What a worker needs of the algorithm. By default that is a whole copy, which can also compute gradients."""
        return cls(config, policy, signals, envs=envs)

    @abstractmethod
    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Learn from a rollout that holds at least one step, and return metrics.

        `remaining` is the share of the run still to come, which linear schedules follow.
        """

    def learner_on_device(self, signals: Sequence[Any]) -> DeviceLearner | None:
        """Switch to learning from tensors, before any state is loaded. An algorithm that needs arrays returns None."""
        return None

    def describe(self) -> dict[str, str]:
        """Lines for the run's headline, by topic, that say what the algorithm has chosen by itself."""
        return {}

    def augment_with(self, augment: Augment) -> None:
        """Learn to ignore what `augment` pastes onto frames."""
        raise InputError(f"{self.config.run.algo} does not support --objects")

    @classmethod
    def check(cls, config: Config, policy: Policy, supply: EnvSupply) -> None:
        """Refuse a run that this algorithm cannot make, before anything is written."""
        if config.control.action_repeat > 1 and not supply.can_rest:
            raise InputError(
                f"--action-repeat needs envs that can wait for each other, and {supply.name} is a vector env. "
                "Take --vector sync or EnvPool, give a function that makes one env, or hold the action inside the env."
            )

    def start(self) -> None:
        """Prepare a new run. A resumed one loads its state instead."""

    @abstractmethod
    def restart(self, envs: np.ndarray) -> None:
        """The envs of this mask have begun new episodes, and no rollout has said so."""

    @abstractmethod
    def state_dict(self) -> Tree:
        """All that resuming needs beside the policy, as arrays and plain values."""

    @abstractmethod
    def load_state_dict(self, state: Tree) -> None: ...

    def save_files(self, folder: RunFolder) -> None:
        """Just before `state_dict` goes into a checkpoint, write any state that is too large for it."""

    def load_files(self, state: Tree, checkpoints: Path) -> None:
        """After `load_state_dict`, read what `save_files` wrote into the folder of `checkpoints`."""

    def learning_rate(self, remaining: float) -> float:
        """The learning rate at this point of its schedule."""
        options = self.config.learn
        return scheduled(options.learning_rate, options.lr_schedule, remaining)

    @staticmethod
    def check_finite(figures: np.ndarray | float, *, weights: Tensor) -> None:
        """Stop the run, before it is saved, if these figures or weights are NaN or infinite."""
        are_finite = np.isfinite(weights.numpy()).all() if weights.device.type == "cpu" else weights.isfinite().all()
        if not (np.isfinite(figures).all() and are_finite):
            raise DivergedError(
                "the loss or its gradient is no longer finite. Start a new run, with --init if you like: lower the "
                "learning rate, raise min_std, or keep observations and rewards normalised."
            )


class OnPolicyAlgorithm(Algorithm):
    """Learns from each rollout once. A subclass defines `learn`, and adds its own state to `state_dict`.

    Attributes:
        optimizer: Adam over all of the policy's weights, which it holds as one flat vector.
        rewards: Turns a rollout into the rewards to learn from.
    """

    def __init__(
        self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int, supply: EnvSupply | None = None
    ) -> None:
        super().__init__(config, policy, signals, envs=envs, supply=supply)
        self.optimizer = FlatAdam(policy)
        self.rewards = Rewards(config, policy, signals, envs=envs)

    def observe(self, rollout: Rollout) -> None:
        """Take a rollout into the running moments that standardise the observations."""
        self.policy.observe({name: rows[:-1][rollout.valid] for name, rows in rollout.observations.items()})

    def restart(self, envs: np.ndarray) -> None:
        self.rewards.restart(envs)

    def state_dict(self) -> Tree:
        return {"adam": self.optimizer.state_dict()} | self.rewards.state_dict()

    def load_state_dict(self, state: Tree) -> None:
        self.optimizer.load_state_dict(state["adam"])
        self.rewards.load_state_dict(state)


class OffPolicyAlgorithm(Algorithm):
    """Stores steps, and learns from its store. The two are apart, so that in real time the updates may lag behind."""

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        self.store(rollout)
        return self.update(self.updates_due, remaining)

    @abstractmethod
    def store(self, rollout: Rollout) -> None:
        """Keep a rollout's steps, which makes further updates due."""

    @abstractmethod
    def update(self, count: int, remaining: float) -> dict[str, float]:
        """Make `count` updates, which may be none, and return metrics."""

    @property
    @abstractmethod
    def updates_made(self) -> int:
        """The updates since the run began."""

    @property
    @abstractmethod
    def updates_due(self) -> int:
        """The updates that the stored steps allow, and that have not been made."""


class GradientAlgorithm(OnPolicyAlgorithm):
    """An algorithm whose update can be split, so that asynchronous workers compute the gradients."""

    @abstractmethod
    def compute_gradient(self, rollout: Rollout, rewards: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """In a worker: the unclipped gradient for a rollout with these rewards, and metrics."""

    @abstractmethod
    def apply_gradient(self, gradient: np.ndarray, remaining: float) -> dict[str, float]:
        """In the learner: take one step with a worker's gradient, and return metrics."""


def scheduled(value: float, schedule: str, remaining: float) -> float:
    """A value under a constant schedule, or under a linear one that falls to 0 as the `remaining` share does."""
    return value * remaining if schedule == "linear" else value
