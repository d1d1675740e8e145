"""Look at an env once, then open it as batches for training and for evaluation."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from gambol.config.options import EnvOptions
from gambol.envs.batch import LendableEnvs
from gambol.envs.cores import usable_cores
from gambol.envs.goals import find_goals
from gambol.envs.local import LocalEnvs
from gambol.envs.pace import Pace, paced
from gambol.envs.pool import PoolEnv
from gambol.envs.processes import ProcessEnvs
from gambol.envs.rendering import check_it_draws
from gambol.envs.simulator_on_host import SimulatorEnvs, SimulatorVectorEnv
from gambol.envs.source import AnyEnv, EnvSource
from gambol.envs.stacking import StackFrames, StackVectorFrames
from gambol.envs.vector import VectorEnvs
from gambol.envs.viewer import model_view_of
from gambol.errors import InputError

MAX_EVALUATION_ENVS = 10
# A second process pays once a round of steps outweighs its two messages, and the run outweighs its start.
_SHARED_ROUND_SECONDS = 400e-6
_SHARED_RUN_SECONDS = 3.0
_TIMED_STEPS = 21
_SIMULATORS = ("gymnasium.envs.", "gymnasium_robotics.", "minigrid.", "ale_py.")
# Where the classes of well-known simulators lie, and those of wrappers that reach nothing outside the process.
_KNOWN_CODE = (*_SIMULATORS, "gym_pusht.", "shimmy.dm_control", "gymnasium.wrappers.", "gambol.")


class EnvSupply:
    """Describes an env, and opens batches of it.

    One env is made at once, to read its spaces. Making one may be slow, so the next batch reuses it.
    """

    def __init__(self, source: EnvSource, envs: int, *, native: bool = False) -> None:
        self.source = source
        self.name = source.name
        self._native = native
        self._first_count = envs
        env = self._make(envs)
        self._spare: AnyEnv | None = env
        try:
            self._describe(env)
        except BaseException:
            self.close()
            raise

    def _describe(self, env: AnyEnv) -> None:
        self.vector_size = env.num_envs if isinstance(env, VectorEnv) else None
        if self._native and self.vector_size is None:
            raise InputError(f"--vector native needs a vector env, and {self.name} is a single one")
        if isinstance(env, VectorEnv):
            self.observation_space = env.single_observation_space
            self.action_space = env.single_action_space
        else:
            self.observation_space = env.observation_space
            self.action_space = env.action_space
            if self.source.view.pixels:
                check_it_draws(env, self.name)
        inner = env.unwrapped
        self.can_rest = self.vector_size in (None, 1) or isinstance(inner, PoolEnv)  # some envs, while others step
        self.tensor_device = inner.simulator.device if isinstance(inner, SimulatorVectorEnv) else None
        self.frame_stack = _frame_stack(env)
        self.goals = find_goals(env, self.name) if self.frame_stack == 1 else None
        self.model_view = model_view_of(env)
        self.is_known_simulator = _is_known_simulator(env)
        spec = getattr(env, "spec", None) or self.source.spec
        self.task_name: str = getattr(spec, "id", self.name)
        self.time_limit: int | None = _time_limit(env) or getattr(spec, "max_episode_steps", None)
        if isinstance(inner, PoolEnv):
            self.task_name = inner.task_name
        if isinstance(inner, PoolEnv | SimulatorVectorEnv):
            self.time_limit = inner.max_episode_steps

    @property
    def fixed_count(self) -> int | None:
        """How many envs there are, if that is already decided."""
        return self.vector_size or (1 if self.source.is_instance else None)

    def was_made_as(self, source: EnvSource, *, envs: int, native: bool) -> bool:
        """Whether a new supply with these arguments would be the same as this one."""
        return (source, envs, native) == (self.source, self._first_count, self._native)

    def check(self, options: EnvOptions) -> None:
        """Refuse options that an env which is already made, or already a vector env, cannot follow."""
        if self.fixed_count not in (None, options.envs):
            raise InputError(
                f"envs is {options.envs}, but {self.name} gives {self.fixed_count}. Give a function that makes one "
                "env, or leave --envs out."
            )
        is_ready = self.fixed_count is not None
        if (is_ready and options.vector == "subprocess") or (self.vector_size and options.vector == "sync"):
            raise InputError(
                f"--vector {options.vector} cannot apply to {self.name}, which is an env object or a vector env "
                "already. Leave --vector out, or give a function that makes one env."
            )

    def for_training(self, options: EnvOptions, steps: int, *, info_keys: Sequence[str] = ()) -> LendableEnvs:
        """The batch for a run of `steps`, in this process or shared out among several."""
        self.check(options)
        count = options.envs
        settings: dict[str, Any] = {"replay_cap": options.replay_cap, "info_keys": info_keys}
        if options.vector == "subprocess":
            self.close()
            processes = min(count, options.env_processes or usable_cores())
            return ProcessEnvs(self.source, count, processes=processes, steps_a_share=False, **settings)
        if options.vector == "auto" and self._second_core_pays(count, steps):
            self.close()
            return ProcessEnvs(self.source, count, processes=2, steps_a_share=True, **settings)
        return self._batch(count, **settings)

    def for_evaluation(self, envs: int, *, pace: Pace | None = None, info_keys: Sequence[str] = ()) -> LendableEnvs:
        """A batch of `envs`, unless their number is fixed, in which each plays one episode after each reset.

        A large vector env that can be made in any size is made smaller.
        """
        count = self.fixed_count or envs
        if count > max(envs, MAX_EVALUATION_ENVS) and (self.source.takes_count or self._is_registered_native):
            self.close()
            count = envs
        return self._batch(count, pace=pace, info_keys=info_keys, one_episode=True)

    def peek(self) -> AnyEnv:
        """The env that will be the first of the next batch."""
        self._spare = self._take()
        return self._spare

    def close(self) -> None:
        if self._spare is not None and not self.source.is_instance:
            self._take().close()

    @property
    def _is_registered_native(self) -> bool:
        return self._native and self.source.spec is not None

    def _take(self, envs: int = 1) -> AnyEnv:
        env = self._spare
        self._spare = None
        return env if env is not None else self._make(envs)

    def _make(self, envs: int) -> AnyEnv:
        return self.source.make_native(envs) if self._native else self.source.make(envs)

    def _batch(
        self, count: int, *, info_keys: Sequence[str], pace: Pace | None = None, **settings: Any
    ) -> LendableEnvs:
        """If the batch cannot be completed, the envs that were made for it are closed."""
        owns = not self.source.is_instance
        batch: LendableEnvs
        with ExitStack() as unfinished:
            first = self._take(count)
            if owns:
                unfinished.callback(first.close)
            envs = [paced(first, pace, self.name)]
            if isinstance(first, SimulatorVectorEnv):
                batch = SimulatorEnvs(first, self.name, owns=owns, info_keys=info_keys)
            elif isinstance(first, VectorEnv):
                batch = VectorEnvs(first, self.name, owns=owns, info_keys=info_keys)
            else:
                while len(envs) < count:
                    envs.append(self._make_further(number=len(envs) + 1, count=count))
                    unfinished.callback(envs[-1].close)
                batch = LocalEnvs(envs, self.name, owns=owns, info_keys=info_keys, **settings)
            unfinished.pop_all()
        return batch

    def _make_further(self, *, number: int, count: int) -> AnyEnv:
        try:
            return self.source.make()
        except InputError as error:
            hint = f"That was copy {number} of {count}. If there can be only one, as of a robot, give --envs 1."
            raise InputError(f"{error}\n{hint}") from error.__cause__

    def _second_core_pays(self, count: int, steps: int) -> bool:
        """Time a few steps. Only well-known simulators are tried: another env may share state, or be a robot."""
        spec = self.source.spec
        is_simulator = spec is not None and (
            str(spec.entry_point).startswith(_SIMULATORS) or spec.namespace == "dm_control"
        )
        if not is_simulator or self.source.wrappers or self.vector_size or count < 2 or usable_cores() < 2:
            return False
        env = cast(gymnasium.Env, self.peek())
        try:
            typical = _typical_step_seconds(env)
        except Exception:  # training meets the same fault at once, and reports it
            return False
        return typical * count >= _SHARED_ROUND_SECONDS and typical * steps >= _SHARED_RUN_SECONDS


def _frame_stack(env: AnyEnv) -> int:
    if isinstance(env, SimulatorVectorEnv):
        return env.simulator.frame_stack
    return env.count if isinstance(env, StackFrames | StackVectorFrames) else 1


def _is_known_simulator(env: Any) -> bool:
    """Whether the env and all of its wrappers are code that surely drives no hardware."""
    while type(env).__module__.startswith(_KNOWN_CODE) and not isinstance(env, SimulatorVectorEnv):
        if not isinstance(env, gymnasium.Wrapper | VectorWrapper):
            return True
        env = env.env
    return False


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
