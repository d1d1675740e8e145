"""What runs in a worker: its envs, its copy of the policy, and for A3C its gradients."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gambol.config.options import Config
from gambol.envs.source import EnvSource
from gambol.envs.supply import EnvSupply
from gambol.errors import log
from gambol.explore import make_noise
from gambol.jobs.plan import Custom, Plan
from gambol.learn.backend import choose_backend
from gambol.learn.collector import Collector
from gambol.learn.learner import Learner
from gambol.learn.rewards import Rewards
from gambol.learn.rollout import Rollout
from gambol.nets.adam import FlatAdam
from gambol.policy.network import Policy
from gambol.storage import Tree


class SignalOutline(NamedTuple):
    """All that a gradient needs of a signal, which itself stays with the learner."""

    strength: float
    gamma: float
    survives_termination: bool


@dataclass(frozen=True)
class Recipe:
    config: Config
    source: EnvSource
    noise: Any
    weights: np.ndarray
    signals: list[SignalOutline]
    objects: Tree | None
    env_seeds: list[int]
    seed: int  # of its noise, and of the objects that it pastes


class Fragment(NamedTuple):
    rollout: Rollout | None  # None if the learner has it already
    gradient: np.ndarray | None
    metrics: dict[str, float]


def pack_weights(policy: Policy, adam: FlatAdam) -> np.ndarray:
    """The weights, the observations' moments and the prior as one array of bytes: quicker to send than many."""
    return np.concatenate([tensor.cpu().numpy().reshape(-1).view(np.uint8) for tensor in _tensors(policy, adam)])


def _tensors(policy: Policy, adam: FlatAdam) -> list[torch.Tensor]:
    return [adam.weights, *policy.buffers()]


class Worker:
    def __init__(self, recipe: Recipe) -> None:
        log.disabled = True  # the learner has made the same env, and has given its notices
        torch.set_num_threads(1)
        config, envs, self._seeds = recipe.config, recipe.config.env, recipe.env_seeds
        supply = EnvSupply(recipe.source.arrived(), envs.envs, envs.vector == "native")
        policy = Plan(config, supply, Custom()).make_policy()
        adam = FlatAdam(policy)
        self._bytes = [tensor.numpy().reshape(-1).view(np.uint8) for tensor in _tensors(policy, adam)]
        self._load(recipe.weights)
        backend = choose_backend(config.run.backend, policy, adam)[0]
        threadpool_limits(1, "blas")
        self._envs = supply.for_training(envs, steps=0)  # so that "auto" starts no second process
        noise = make_noise(recipe.noise, (envs.envs, policy.actions.outputs), recipe.seed)
        self._collector, self._n_steps = Collector(self._envs, policy, backend.act, noise), config.learn.n_steps
        self._collector.start(self._seeds)
        rewards = Rewards.of(config, policy, envs.envs, recipe.signals)
        self._learner = Learner(policy, adam, backend, rewards, config.run.algo, config.learn, 0)
        self._objects = None
        if recipe.objects is not None:
            from gambol.jobs.training_objects import TrainingObjects

            stored = recipe.objects | {"pasting": np.random.default_rng(recipe.seed).bit_generator.state}
            self._objects = TrainingObjects(config, policy, (), None, stored)
            self._objects.attach(backend)

    def collect(self, weights: np.ndarray) -> tuple[Rollout, float]:
        """A rollout, and the seconds that its envs took."""
        self._load(weights)
        self._rollout = self._collector.collect(self._n_steps)
        return self._rollout, self._collector.env_seconds

    def gradient(self, rewards: np.ndarray) -> Fragment:
        """On the last rollout, with the rewards that the learner's signals gave it."""
        gradient, metrics = self._learner.gradient(self._rollout, rewards.copy())
        return Fragment(None, gradient, metrics | (self._objects.metrics() if self._objects else {}))

    def fragment(self, weights: np.ndarray, reward_scale: Tree) -> Fragment:
        """Both in one call, where there are no signals to ask."""
        rollout, rewards = self.collect(weights)[0], self._learner.rewards
        if not rollout.steps:
            return Fragment(rollout, None, {})
        rewards.scale.load_state_dict(reward_scale)
        return self.gradient(rewards.give(rollout)[0])._replace(rollout=rollout)

    def state_dict(self) -> Tree:
        return self._collector.state_dict()

    def load_state_dict(self, state: Tree) -> np.ndarray:
        return self._collector.load_state_dict(deepcopy(state), self._seeds)  # Ray's arrays are read-only

    def close(self) -> None:
        self._envs.close()

    def _load(self, weights: np.ndarray) -> None:
        start = 0
        for part in self._bytes:
            part[:] = weights[start : (start := start + len(part))]
