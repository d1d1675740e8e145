"""A Gymnasium vector env, in any autoreset mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gambol.envs.batch import Ending, EnvStep, read_success
from gambol.envs.faults import call_failed, reset_observation
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations
from gambol.storage import Tree


class VectorEnvs:
    """An `EnvBatch`."""

    def __init__(self, env: VectorEnv, name: str, *, owns: bool = True) -> None:
        try:
            self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        except (KeyError, ValueError):
            raise InputError(
                f"{name} does not say when it resets its envs: set metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode"
            ) from None
        self.count, self.description = env.num_envs, f"as {type(env.unwrapped).__name__}"
        self._env, self._name, self._owns = env, name, owns
        self._observations = ObservationLayout(env.single_observation_space)
        self._actions = ActionLayout(env.single_action_space)
        self._totals, self._lengths = np.zeros(self.count), np.zeros(self.count, np.int64)
        self._resetting = np.zeros(self.count, bool)

    def reset(self, seeds: Sequence[int]) -> Observations:
        self._totals[:], self._lengths[:], self._resetting[:] = 0, 0, False
        return self._reset(seed=seeds[0])

    def step(self, actions: np.ndarray) -> EnvStep:
        idle = self._resetting
        self._lengths += ~idle
        try:
            observation, reward, terminated, truncated, info = self._env.step(self._actions.to_batch(actions))
            rewards = np.where(idle, 0.0, np.asarray(reward, np.float64).reshape(self.count))
            ended = (np.asarray(terminated, bool) | np.asarray(truncated, bool)).reshape(self.count) & ~idle
        except Exception as error:
            raise call_failed(self._name, "step", "as a vector env", error) from error
        if not (finite := np.isfinite(rewards)).all():
            env = int(finite.argmin())
            raise EnvError(f"{self._name}, {self._where(env)}: the reward is {rewards[env]}, not a finite number")
        self._totals += rewards
        observations = self._observe(observation)
        endings = []
        for env in np.flatnonzero(ended).tolist():
            final, final_info = self._final(env, observations, info)
            flags = bool(terminated[env]), bool(truncated[env]), _success(final_info, env)
            endings.append(Ending(env, final, float(self._totals[env]), int(self._lengths[env]), *flags))
            self._totals[env] = self._lengths[env] = 0
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif self._mode is AutoresetMode.DISABLED and endings:
            observations = self._reset(options={"reset_mask": ended})
        return EnvStep(observations, rewards.tolist(), endings, np.flatnonzero(idle).tolist())

    def snapshots(self) -> list[Tree]:
        return [{"lost": "a vector env cannot be replayed"}] * self.count

    def restore(self, snapshots: Sequence[Tree], seeds: Sequence[int]) -> tuple[Observations, list[str | None]]:
        return self.reset(seeds), [snapshot["lost"] for snapshot in self.snapshots()]

    def close(self) -> None:
        if self._owns:
            self._env.close()

    def _final(self, env: int, observations: Observations, info: Any) -> tuple[Observations, Any]:
        if self._mode is not AutoresetMode.SAME_STEP:
            return {name: batch[env : env + 1].copy() for name, batch in observations.items()}, info
        if "final_obs" not in info:
            raise EnvError(f"{self._name} resets in the same step, but its info has no 'final_obs'")
        try:
            return self._observations.stack([info["final_obs"][env]]), info.get("final_info")
        except BadObservationError as error:
            raise EnvError(f"{self._name}, {self._where(env)}: the final {error}") from None

    def _reset(self, **arguments: Any) -> Observations:
        try:
            observation = reset_observation(self._name, self._env.reset(**arguments))
        except Exception as error:
            raise call_failed(self._name, "reset", "as a vector env", error) from error
        return self._observe(observation)

    def _observe(self, observation: Any) -> Observations:
        try:
            return self._observations.from_batch(observation, self.count)
        except BadObservationError as error:
            raise EnvError(f"{self._name}, {self._where(error.row or 0)}: {error}") from None

    def _where(self, env: int) -> str:
        return f"env {env}, step {self._lengths[env]} of its episode"


def _success(info: Any, env: int) -> bool | None:
    flags = read_success(info)
    return None if flags is None else bool(np.all(flags[env]))
