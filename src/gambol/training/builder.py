"""The one place where an algorithm is put together, for the learner and for each worker alike."""

from collections.abc import Sequence
from typing import Any

from gambol.config.options import Config
from gambol.envs.supply import EnvSupply
from gambol.learn.algorithm import Algorithm
from gambol.policy.network import Policy
from gambol.training.objects import TrainingObjects


def build_algorithm(
    config: Config,
    policy: Policy,
    signals: Sequence[Any],
    objects: TrainingObjects | None,
    *,
    envs: int,
    supply: EnvSupply | None = None,
) -> Algorithm:
    """The run's algorithm, for rollouts of `envs` envs. With objects, it and curiosity learn to ignore them."""
    algorithm: Algorithm = config.spec.load()(config, policy, signals, envs=envs, supply=supply)
    if objects is not None:
        algorithm.augment_with(objects.paste)
        objects.paste_for_curiosity(signals)
    return algorithm
