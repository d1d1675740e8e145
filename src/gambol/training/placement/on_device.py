"""Collection and learning on the device of a tensor simulator."""

from collections.abc import Sequence
from typing import Any

from gambol.envs.simulator_on_host import SimulatorEnvs
from gambol.errors import log
from gambol.learn.algorithm import Algorithm, DeviceLearner
from gambol.learn.tensors.collector import TensorCollector, can_be_drawn_ahead
from gambol.signals import Signal
from gambol.training.one_env import has_one_env
from gambol.training.placement.local import InProcess
from gambol.training.setup import TrainingSetup


def choose_device_learner(
    setup: TrainingSetup, algorithm: Algorithm, signals: Sequence[Signal]
) -> DeviceLearner | None:
    """The learner that leaves a tensor simulator's steps on its device. A notice says if they must leave a GPU."""
    device = setup.supply.tensor_device
    if device is None:
        return None
    obstacle = _why_not_on_device(setup, algorithm)
    learner = None if obstacle else algorithm.learner_on_device(signals)
    if learner is None and device.type != "cpu":
        cause = obstacle or f"{setup.config.run.algo} keeps its steps there; ppo and a2c do not"
        log.warning(f"Each step of {setup.supply.name} is copied to the host, because {cause}.")
    return learner


def _why_not_on_device(setup: TrainingSetup, algorithm: Algorithm) -> str | None:
    """What needs the steps of a tensor simulator on the host, or None if nothing does."""
    config = setup.config
    policy = algorithm.policy
    device = setup.supply.tensor_device
    obstacles = {
        f"the policy is on {policy.device}; give --device {device}": policy.device != device,
        "the compiled kernels read arrays": algorithm.backend.is_compiled,
        "workers send arrays": config.workers.workers > 0,
        "one env takes turns with its evaluations": has_one_env(config),
        "--wrappers work on arrays; wrap the simulator in its factory instead": bool(setup.supply.source.wrappers),
        "--objects mines and pastes there": config.objects.objects is not None,
        "--first-visits counts observations there": config.rewards.first_visits,
    }
    for obstacle, is_met in obstacles.items():
        if is_met:
            return obstacle
    if not can_be_drawn_ahead(setup.make_noise(policy, envs=config.env.envs, purpose="noise")):
        return f"the noise {config.explore.noise} follows each step; white, coloured and plain Perlin noises do not"
    return None


class OnDevice(InProcess):
    """Its rollouts are `TensorRollout`s, of which the host sees only summaries."""

    def __init__(self, setup: TrainingSetup, algorithm: Algorithm, learner: DeviceLearner, *, step: int) -> None:
        super().__init__(setup, algorithm, step=step)
        assert isinstance(self.envs, SimulatorEnvs)
        self.collector: TensorCollector = TensorCollector(self.envs, self.actor, info_keys=setup.config.watch.log_info)
        self.description += ", where their steps stay"
        self._learner = learner

    def collect(self) -> Any:
        rollout = self.collector.collect_on_device(self._config.learn.n_steps)
        self.env_seconds = self.collector.env_seconds
        return rollout

    def learn(self, rollout: Any, remaining: float) -> dict[str, float]:
        return self._learner.learn(rollout, remaining)
