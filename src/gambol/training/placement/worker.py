"""What runs in a worker: its envs, its copy of the policy, and if it is asynchronous, its gradients."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gambol.config.algorithm_spec import AlgorithmSpec
from gambol.config.options import Config, register_algorithm
from gambol.envs.source import EnvSource
from gambol.envs.supply import EnvSupply
from gambol.errors import log
from gambol.explore import make_noise
from gambol.learn.algorithm import GradientAlgorithm
from gambol.learn.collector import Collector
from gambol.learn.rollout import Rollout
from gambol.policy.network import Policy
from gambol.storage import Tree
from gambol.training.builder import build_algorithm
from gambol.training.objects import open_training_objects
from gambol.training.setup import Custom, TrainingSetup


class SignalOutline(NamedTuple):
    """All that a gradient needs of a signal, which itself stays with the learner."""

    strength: float
    gamma: float
    survives_termination: bool


@dataclass(frozen=True, kw_only=True)
class WorkerRecipe:
    """What a worker is built from."""

    config: Config
    spec: AlgorithmSpec  # the algorithm may have been registered only in the learner's process
    source: EnvSource
    noise: Any
    encoder: Any
    weights: np.ndarray
    signals: list[SignalOutline]
    objects: Tree | None
    env_seeds: list[int]
    seed: int  # of its noise, and of the objects that it pastes


class Fragment(NamedTuple):
    """An asynchronous worker's rollout, with the gradient that it computed from it."""

    rollout: Rollout | None  # None if the learner has it already
    gradient: np.ndarray | None  # None if no env acted
    metrics: dict[str, float]


def pack_weights(policy: Policy) -> np.ndarray:
    """The weights, the observations' moments and the prior as one array of bytes, which is quick to send."""
    return np.concatenate(_byte_views(policy))


def _byte_views(policy: Policy) -> list[np.ndarray]:
    """On the CPU these share the policy's memory."""
    tensors = [*policy.parameters(), *policy.buffers()]
    return [tensor.detach().cpu().numpy().reshape(-1).view(np.uint8) for tensor in tensors]


class Worker:
    """Its public methods are what the learner calls through Ray."""

    def __init__(self, recipe: WorkerRecipe) -> None:
        log.disabled = True  # the learner has made the same env, and has given its notices
        torch.set_num_threads(1)
        config = recipe.config
        envs = config.env.envs
        register_algorithm(config.run.algo, recipe.spec)
        supply = EnvSupply(recipe.source.arrived(), envs=envs, native=config.env.vector == "native")
        policy = TrainingSetup(config, supply, Custom(encoder=recipe.encoder)).make_policy()
        _unpack_weights(recipe.weights, _byte_views(policy))

        objects = None
        if recipe.objects is not None:
            own_pasting = {"pasting": np.random.default_rng(recipe.seed).bit_generator.state}
            objects = open_training_objects(config, policy, stored=recipe.objects | own_pasting)
        self._algorithm = build_algorithm(config, policy, recipe.signals, objects, envs=envs)
        self._weights = _byte_views(policy)  # the algorithm has moved them into its optimiser's vector
        threadpool_limits(1, "blas")

        noise = make_noise(recipe.noise, shape=(envs, policy.actions.outputs), seed=recipe.seed)
        info_keys = config.watch.log_info
        # With no steps, "auto" starts no second process.
        self._envs = supply.for_training(config.env, steps=0, info_keys=info_keys)
        self._env_seeds = recipe.env_seeds
        self._n_steps = config.learn.n_steps
        self._collector = Collector(self._envs, self._algorithm.make_actor(noise), info_keys=len(info_keys))
        self._collector.start(self._env_seeds)

    def collect(self, weights: np.ndarray) -> tuple[Rollout, float]:
        """A rollout, and the seconds that its envs took."""
        _unpack_weights(weights, self._weights)
        self._rollout = self._collector.collect(self._n_steps)
        return self._rollout, self._collector.env_seconds

    def gradient(self, rewards: np.ndarray) -> Fragment:
        """The gradient of the last rollout, with the rewards that the learner's signals gave it."""
        assert isinstance(self._algorithm, GradientAlgorithm)
        gradient, metrics = self._algorithm.compute_gradient(self._rollout, rewards.copy())
        return Fragment(rollout=None, gradient=gradient, metrics=metrics)

    def fragment(self, weights: np.ndarray, reward_scale: Tree) -> Fragment:
        """A rollout and its gradient in one call, where there are no signals to ask."""
        assert isinstance(self._algorithm, GradientAlgorithm)
        rollout, _ = self.collect(weights)
        if not rollout.steps:
            return Fragment(rollout=rollout, gradient=None, metrics={})
        self._algorithm.rewards.scale.load_state_dict(reward_scale)
        rewards, _ = self._algorithm.rewards.compute(rollout)
        return self.gradient(rewards)._replace(rollout=rollout)

    def state_dict(self) -> Tree:
        return self._collector.state_dict()

    def load_state_dict(self, state: Tree) -> np.ndarray:
        return self._collector.load_state_dict(deepcopy(state), self._env_seeds)  # Ray's arrays are read-only

    def close(self) -> None:
        self._envs.close()


def _unpack_weights(packed: np.ndarray, views: list[np.ndarray]) -> None:
    start = 0
    for view in views:
        view[:] = packed[start : start + len(view)]
        start += len(view)
