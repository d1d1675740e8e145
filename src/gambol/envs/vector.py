"""A Gymnasium vector env, in any autoreset mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gambol.envs.autoreset import autoreset_mode, read_final_observations
from gambol.envs.batch import EnvStep, Restored, read_success
from gambol.envs.faults import call_failed, reset_observation
from gambol.envs.info import read_vector_numbers
from gambol.envs.masks import checked_batch_of_masks, offered_masks
from gambol.envs.pool import PoolEnv
from gambol.errors import EnvError, GambolError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations
from gambol.spaces.precision import FLOAT32_MAX
from gambol.storage import Tree

_NOT_REPLAYABLE = "a vector env cannot be replayed"


class VectorEnvs:
    """`LendableEnvs`. In next-step mode, the step that an env spends on resetting is marked as not valid."""

    def __init__(self, env: VectorEnv, name: str, *, owns: bool = True, info_keys: Sequence[str] = ()) -> None:
        self.count = env.num_envs
        inner = env.unwrapped
        self.description = f"as {type(inner).__name__}"
        if isinstance(inner, PoolEnv):
            self.description = f"in EnvPool, on {inner.threads} thread{'s' * (inner.threads != 1)}"
        self._mode = autoreset_mode(env, name)
        self._env = env
        self._name = name
        self._owns = owns
        self._info_keys = info_keys
        self._observation_layout = ObservationLayout(env.single_observation_space)
        self._action_layout = ActionLayout(env.single_action_space)
        self._lengths = np.zeros(self.count, np.int64)  # for error messages
        self._resetting = np.zeros(self.count, bool)
        self._info: Any = None  # of the last step, or of the reset of all envs
        self._reset_info: Any = None  # of a reset since then, in the envs of the mask `_were_reset`
        self._were_reset: np.ndarray | None = None

    def reset(self, seeds: Sequence[int]) -> Observations:
        self._lengths[:] = 0
        self._resetting = np.zeros(self.count, bool)
        self._were_reset = None
        observations, self._info = self._reset(seed=seeds[0])
        return observations

    def step(self, actions: np.ndarray) -> EnvStep:
        return self._step(actions, valid=~self._resetting)

    def step_without(self, actions: np.ndarray, resting: np.ndarray) -> EnvStep:
        """Only EnvPool can step some of its envs."""
        pool = self._env.unwrapped
        assert isinstance(pool, PoolEnv)
        pool.resting = resting
        return self._step(actions, valid=~resting)

    def _step(self, actions: np.ndarray, *, valid: np.ndarray) -> EnvStep:
        self._lengths += valid
        try:
            observation, reward, terminated, truncated, info = self._env.step(self._action_layout.to_batch(actions))
            rewards = np.where(valid, np.asarray(reward, np.float64).reshape(self.count), 0.0)
            terminated = np.asarray(terminated, bool).reshape(self.count) & valid
            truncated = np.asarray(truncated, bool).reshape(self.count) & valid
        except Exception as error:
            raise self._failure("step", error) from error
        self._check_rewards(rewards)
        self._info = info
        self._were_reset = None
        ended = terminated | truncated
        observations = self._observe(observation)
        final_observations = observations
        final_info: Any = info
        if np.count_nonzero(valid) == self.count and not np.count_nonzero(ended):
            infos = self._read_infos(info, final_info, ended) if self._info_keys else None
            return EnvStep.ongoing(observations, rewards, infos)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif self._mode is AutoresetMode.SAME_STEP and ended.any():
            final_observations = self._final_observations(observations, ended, info)
            final_info = info.get("final_info")
        elif ended.any():
            self._lengths[ended] = 0
            observations, self._reset_info = self._reset(options={"reset_mask": ended})
            self._were_reset = ended
        self._lengths[ended] = 0
        return EnvStep(
            observations=observations,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            final_observations=final_observations,
            successes=_successes(final_info, ended),
            infos=self._read_infos(info, final_info, ended) if self._info_keys else None,
        )

    def hold(self) -> None:
        """A vector env resets when it likes. A borrower's `reset` then drops an episode that has had no step."""

    def go_on(self, seeds: Sequence[int]) -> Observations:
        return self.reset(seeds)

    def action_masks(self) -> np.ndarray | None:
        try:
            offered = offered_masks(self._env, self._info, reset_info=self._reset_info, were_reset=self._were_reset)
        except Exception as error:
            raise self._failure("action_masks", error) from error
        return checked_batch_of_masks(
            offered, ~self._resetting, self._action_layout, where=lambda row: f"{self._name}, {self._where(row)}"
        )

    def state_dict(self) -> Tree:
        return {"envs": [{"lost": _NOT_REPLAYABLE}] * self.count}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        return self._start_anew(seeds, reason=_NOT_REPLAYABLE)

    def close(self) -> None:
        if self._owns:
            self._owns = False
            self._env.close()

    def _read_infos(self, info: Any, final_info: Any, ended: np.ndarray) -> np.ndarray:
        numbers = read_vector_numbers(info, self._info_keys, self.count)
        if final_info is not info:
            numbers[ended] = read_vector_numbers(final_info, self._info_keys, self.count)[ended]
        return numbers

    def _check_rewards(self, rewards: np.ndarray) -> None:
        finite = np.abs(rewards) <= FLOAT32_MAX
        if not finite.all():
            env = int(finite.argmin())
            cause = f"the reward is {rewards[env]}, not a finite float32 number"
            raise EnvError(f"{self._name}, {self._where(env)}: {cause}")

    def _final_observations(self, observations: Observations, ended: np.ndarray, info: Any) -> Observations:
        try:
            given = self._observation_layout.stack(read_final_observations(info, ended, self._name))
        except BadObservationError as error:
            env = np.flatnonzero(ended)[error.row or 0]
            raise EnvError(f"{self._name}, {self._where(env)}: the final {error}") from None
        finals = {name: rows.copy() for name, rows in observations.items()}
        for name, rows in finals.items():
            rows[ended] = given[name]
        return finals

    def _reset(self, **arguments: Any) -> tuple[Observations, Any]:
        try:
            result = self._env.reset(**arguments)
            observation = reset_observation(self._name, result)
        except Exception as error:
            raise self._failure("reset", error) from error
        return self._observe(observation), result[1]

    def _start_anew(self, seeds: Sequence[int], *, reason: str) -> Restored:
        return Restored(
            observations=self.reset(seeds),
            returns=np.zeros(self.count),
            lengths=np.zeros(self.count, np.int64),
            reasons=[reason] * self.count,
        )

    def _failure(self, call: str, error: Exception) -> GambolError:
        """A wrapper of gambol's own may be the first to meet a bad observation."""
        if isinstance(error, BadObservationError):
            return EnvError(f"{self._name}, {self._where(error.row or 0)}: {error}")
        return call_failed(self._name, call, "as a vector env", error)

    def _observe(self, observation: Any) -> Observations:
        try:
            return self._observation_layout.from_batch(observation, self.count)
        except BadObservationError as error:
            raise EnvError(f"{self._name}, {self._where(error.row or 0)}: {error}") from None

    def _where(self, env: int) -> str:
        return f"env {env}, step {self._lengths[env]} of its episode"


def _successes(info: Any, ended: np.ndarray) -> np.ndarray:
    successes = np.full(len(ended), np.nan)
    flags = read_success(info)
    if isinstance(flags, np.ndarray) and flags.shape == ended.shape and flags.dtype != object:
        successes[ended] = flags[ended] != 0
    elif flags is not None:
        for env in np.flatnonzero(ended):
            successes[env] = np.all(flags[env])
    return successes
