"""Look at an env once, then open it as batches for training and for evaluation."""

import os
import time
from typing import Any, cast

import gymnasium
from gymnasium.vector import VectorEnv

from gambol.config.options import EnvOptions
from gambol.config.resolve import parse_value
from gambol.config.values import whole
from gambol.envs.batch import EnvBatch
from gambol.envs.goals import find_goals
from gambol.envs.local import LocalEnvs
from gambol.envs.processes import ProcessEnvs
from gambol.envs.rendering import check_it_draws
from gambol.envs.source import AnyEnv, EnvSource
from gambol.envs.vector import VectorEnvs
from gambol.envs.wrappers import StackFrames
from gambol.errors import InputError

MAX_EVALUATION_ENVS = 10
CORES_VARIABLE = "GAMBOL_CORES"  # a sweep tells each run its share through it
# A second process pays once a round of steps outweighs its two messages, and the run outweighs its start.
_SHARED_ROUND_SECONDS = 400e-6
_SHARED_RUN_SECONDS = 3.0
_TIMED_STEPS = 21
_SIMULATORS = ("gymnasium.envs.", "gymnasium_robotics.", "minigrid.", "ale_py.")


def usable_cores() -> int:
    """The cores that this process may use."""
    if CORES_VARIABLE in os.environ:
        return int(parse_value(whole(1, 65_536), os.environ[CORES_VARIABLE], CORES_VARIABLE))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class EnvSupply:
    """Describes an env, and opens batches of it.

    One env is made at once, to read its spaces. Making one may be slow, so the next batch reuses it.
    """

    def __init__(self, source: EnvSource, envs: int, *, native: bool = False) -> None:
        self.source = source
        self.name = source.name
        self._native = native
        env = self._make(envs)
        self._spare: AnyEnv | None = env
        self.vector_size = env.num_envs if isinstance(env, VectorEnv) else None
        if native and self.vector_size is None:
            self.close()
            raise InputError(f"--vector native needs a vector env, and {self.name} is a single one")
        if isinstance(env, VectorEnv):
            self.observation_space = env.single_observation_space
            self.action_space = env.single_action_space
        else:
            self.observation_space = env.observation_space
            self.action_space = env.action_space
            if source.view.pixels:
                check_it_draws(env, self.name)
        self.frame_stack = env.count if isinstance(env, StackFrames) else 1
        self.goals = find_goals(env, self.name) if self.frame_stack == 1 else None
        spec = getattr(env, "spec", None) or source.spec
        self.task_name: str = getattr(spec, "id", self.name)
        self.time_limit: int | None = _time_limit(env) or getattr(spec, "max_episode_steps", None)

    @property
    def fixed_count(self) -> int | None:
        """How many envs there are, if that is already decided."""
        return self.vector_size or (1 if self.source.is_instance else None)

    def check(self, options: EnvOptions) -> None:
        """Refuse options that an env which is already made, or already a vector env, cannot follow."""
        if self.fixed_count not in (None, options.envs):
            raise InputError(
                f"envs is {options.envs}, but {self.name} gives {self.fixed_count}. Give a function that makes one env."
            )
        is_ready = self.fixed_count is not None
        if (is_ready and options.vector == "subprocess") or (self.vector_size and options.vector == "sync"):
            raise InputError(f"--vector {options.vector} cannot apply to {self.name}, which is made ready to step")

    def for_training(self, options: EnvOptions, steps: int) -> EnvBatch:
        """The batch for a run of `steps`, in this process or shared out among several."""
        self.check(options)
        count = options.envs
        cap = options.replay_cap
        if options.vector == "subprocess":
            self.close()
            processes = min(count, options.env_processes or usable_cores())
            return ProcessEnvs(self.source, count, processes=processes, replay_cap=cap, steps_a_share=False)
        if options.vector == "auto" and self._second_core_pays(count, steps):
            self.close()
            return ProcessEnvs(self.source, count, processes=2, replay_cap=cap, steps_a_share=True)
        return self._batch(count, replay_cap=cap)

    def for_evaluation(self, episodes: int) -> EnvBatch:
        """A batch in which each env plays one episode after each reset."""
        return self._batch(self.fixed_count or min(episodes, MAX_EVALUATION_ENVS), one_episode=True)

    def _take(self, envs: int = 1) -> AnyEnv:
        env = self._spare
        self._spare = None
        return env if env is not None else self._make(envs)

    def close(self) -> None:
        if self._spare is not None and not self.source.is_instance:
            self._take().close()

    def _make(self, envs: int) -> AnyEnv:
        return self.source.make_native(envs) if self._native else self.source.make(envs)

    def _batch(self, count: int, **settings: Any) -> EnvBatch:
        first = self._take(count)
        owns = not self.source.is_instance
        if isinstance(first, VectorEnv):
            return VectorEnvs(first, self.name, owns=owns)
        others = [cast(gymnasium.Env, self.source.make()) for _ in range(count - 1)]
        return LocalEnvs([first, *others], self.name, owns=owns, **settings)

    def _second_core_pays(self, count: int, steps: int) -> bool:
        """Time a few steps. Only well-known simulators are tried: another env may share state, or be a robot."""
        spec = self.source.spec
        is_simulator = spec is not None and (
            str(spec.entry_point).startswith(_SIMULATORS) or spec.namespace == "dm_control"
        )
        if not is_simulator or self.source.wrappers or self.vector_size or count < 2 or usable_cores() < 2:
            return False
        env = cast(gymnasium.Env, self._take())
        self._spare = env
        try:
            typical = _typical_step_seconds(env)
        except Exception:  # training meets the same fault at once, and reports it
            return False
        return typical * count >= _SHARED_ROUND_SECONDS and typical * steps >= _SHARED_RUN_SECONDS


def _time_limit(env: Any) -> int | None:
    """The limit of the outermost TimeLimit wrapper.

    Only an env with a spec makes its limit public, so this reads a private name, which Gymnasium 1.x keeps.
    """
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            return env._max_episode_steps  # noqa: SLF001
        env = env.env
    return None


def _typical_step_seconds(env: gymnasium.Env) -> float:
    env.reset(seed=0)
    action = env.action_space.sample()
    durations = []
    for _ in range(_TIMED_STEPS):
        start = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        durations.append(time.perf_counter() - start)
        if terminated or truncated:
            env.reset()
    return sorted(durations)[len(durations) // 2]
