"""A Gymnasium vector env, in any autoreset mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gambol.envs.batch import EnvStep, Restored, read_success
from gambol.envs.faults import call_failed, reset_observation
from gambol.envs.info import read_vector_numbers
from gambol.envs.masks import checked_masks, offered_masks
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations
from gambol.spaces.precision import FLOAT32_MAX
from gambol.storage import Tree

_NOT_REPLAYABLE = "a vector env cannot be replayed"


class VectorEnvs:
    """`LendableEnvs`. In next-step mode, the step that an env spends on resetting is marked as not valid."""

    def __init__(self, env: VectorEnv, name: str, *, owns: bool = True, info_keys: Sequence[str] = ()) -> None:
        self.count = env.num_envs
        self.description = f"as {type(env.unwrapped).__name__}"
        self._mode = _autoreset_mode(env, name)
        self._env = env
        self._name = name
        self._owns = owns
        self._info_keys = info_keys
        self._observation_layout = ObservationLayout(env.single_observation_space)
        self._action_layout = ActionLayout(env.single_action_space)
        self._lengths = np.zeros(self.count, np.int64)  # for error messages
        self._resetting = np.zeros(self.count, bool)
        self._infos: list[Any] = [None] * self.count  # the batched info that each env was last part of

    def reset(self, seeds: Sequence[int]) -> Observations:
        self._lengths[:] = 0
        self._resetting = np.zeros(self.count, bool)
        return self._reset(seed=seeds[0])

    def step(self, actions: np.ndarray) -> EnvStep:
        valid = ~self._resetting
        self._lengths += valid
        try:
            observation, reward, terminated, truncated, info = self._env.step(self._action_layout.to_batch(actions))
            rewards = np.where(valid, np.asarray(reward, np.float64).reshape(self.count), 0.0)
            terminated = np.asarray(terminated, bool).reshape(self.count) & valid
            truncated = np.asarray(truncated, bool).reshape(self.count) & valid
        except Exception as error:
            raise call_failed(self._name, "step", "as a vector env", error) from error
        self._check_rewards(rewards)
        self._infos = [info] * self.count
        ended = terminated | truncated
        observations = self._observe(observation)
        final_observations = observations
        final_info: Any = info
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif self._mode is AutoresetMode.SAME_STEP and ended.any():
            final_observations = self._final_observations(observations, ended, info)
            final_info = info.get("final_info")
        elif ended.any():
            self._lengths[ended] = 0
            observations = self._reset(options={"reset_mask": ended})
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
            is_ongoing=bool(valid.all() and not ended.any()),
        )

    def hold(self) -> None:
        """A vector env resets when it likes. A borrower's `reset` then drops an episode that has had no step."""

    def go_on(self, seeds: Sequence[int]) -> Observations:
        return self.reset(seeds)

    def action_masks(self) -> np.ndarray | None:
        try:
            offered = offered_masks(self._env, self._infos)
            acting = {row: offered[row] for row in np.flatnonzero(~self._resetting).tolist()}
        except Exception as error:
            raise call_failed(self._name, "action_masks", "as a vector env", error) from error
        return checked_masks(
            acting, self._action_layout, count=self.count, where=lambda row: f"{self._name}, {self._where(row)}"
        )

    def state_dict(self) -> Tree:
        return {"envs": [{"lost": _NOT_REPLAYABLE}] * self.count}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        return Restored(
            observations=self.reset(seeds),
            returns=np.zeros(self.count),
            lengths=np.zeros(self.count, np.int64),
            reasons=[_NOT_REPLAYABLE] * self.count,
        )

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
        """In same-step mode, the last observation of an episode is found only in the info."""
        if "final_obs" not in info:
            raise EnvError(f"{self._name} resets in the same step, but its info has no 'final_obs'")
        finals = {name: rows.copy() for name, rows in observations.items()}
        for env in np.flatnonzero(ended).tolist():
            try:
                final = self._observation_layout.stack([info["final_obs"][env]])
            except BadObservationError as error:
                raise EnvError(f"{self._name}, {self._where(env)}: the final {error}") from None
            for name, rows in final.items():
                finals[name][env] = rows[0]
        return finals

    def _reset(self, **arguments: Any) -> Observations:
        try:
            result = self._env.reset(**arguments)
            observation = reset_observation(self._name, result)
        except Exception as error:
            raise call_failed(self._name, "reset", "as a vector env", error) from error
        for row in np.flatnonzero(self._lengths == 0).tolist():
            self._infos[row] = result[1]
        return self._observe(observation)

    def _observe(self, observation: Any) -> Observations:
        try:
            return self._observation_layout.from_batch(observation, self.count)
        except BadObservationError as error:
            raise EnvError(f"{self._name}, {self._where(error.row or 0)}: {error}") from None

    def _where(self, env: int) -> str:
        return f"env {env}, step {self._lengths[env]} of its episode"


def _autoreset_mode(env: VectorEnv, name: str) -> AutoresetMode:
    """The outermost `autoreset_mode` attribute of the env and its wrappers, or else the one in the metadata.

    Up to Gymnasium 1.3, vector envs of one env class share a `metadata`, which holds the mode of the last one made.
    """
    layer = env
    while isinstance(layer, VectorWrapper) and not hasattr(layer, "autoreset_mode"):
        layer = layer.env
    try:
        return AutoresetMode(getattr(layer, "autoreset_mode", None) or env.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise InputError(
            f"{name} does not say when it resets its envs: set metadata['autoreset_mode'] to a "
            "gymnasium.vector.AutoresetMode"
        ) from None


def _successes(info: Any, ended: np.ndarray) -> np.ndarray:
    successes = np.full(len(ended), np.nan)
    flags = read_success(info)
    if flags is not None:
        for env in np.flatnonzero(ended):
            successes[env] = np.all(flags[env])
    return successes
