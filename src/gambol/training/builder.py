"""The one place where an algorithm is put together, for the learner and for each worker alike."""

from collections.abc import Sequence
from typing import Any, overload

from gambol.config.options import Config
from gambol.envs.supply import EnvSupply
from gambol.learn.algorithm import Acting, Algorithm
from gambol.policy.network import Policy
from gambol.training.objects import TrainingObjects


@overload
def build_algorithm(
    config: Config,
    policy: Policy,
    signals: Sequence[Any],
    objects: TrainingObjects | None,
    *,
    envs: int,
    supply: EnvSupply,
) -> Algorithm: ...


@overload
def build_algorithm(
    config: Config, policy: Policy, signals: Sequence[Any], objects: TrainingObjects | None, *, envs: int
) -> Acting: ...


def build_algorithm(
    config: Config,
    policy: Policy,
    signals: Sequence[Any],
    objects: TrainingObjects | None,
    *,
    envs: int,
    supply: EnvSupply | None = None,
) -> Acting:
    """The run's algorithm, for rollouts of `envs` envs. With objects, it and curiosity learn to ignore them.

    Only the learner has the `supply`. Without it, the result is just what a worker needs of the algorithm.
    """
    kind: type[Algorithm] = config.spec.load()
    if supply is None:
        algorithm = kind.for_worker(config, policy, signals, envs=envs)
    else:
        algorithm = kind(config, policy, signals, envs=envs, supply=supply)
    if objects is not None:
        assert isinstance(algorithm, Algorithm)
        algorithm.augment_with(objects.paste)
        objects.paste_for_curiosity(signals)
    return algorithm
