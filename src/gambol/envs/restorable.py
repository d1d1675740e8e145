"""One env whose episode can be brought back without pickling it."""

import json
import math
from typing import Any

import gymnasium
import numpy as np

from gambol.envs.faults import call_failed, reset_observation
from gambol.envs.masks import offered_mask
from gambol.errors import EnvError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import ObservationLayout
from gambol.spaces.precision import FLOAT32_MAX
from gambol.storage import Tree, digest

_LEGACY = "legacy np_random"  # with its space, this is the name of no attribute


class RestorableEnv:
    """Keeps the env's random state at the last reset and the actions since, up to `cap`, and checks its results."""

    def __init__(self, env: gymnasium.Env, name: str, index: int, cap: int) -> None:
        self.env = env
        self.name = name
        self.index = index
        self._cap = cap
        self._inner = env.unwrapped
        self._overrides_np_random = type(self._inner).np_random is not gymnasium.Env.np_random
        self.observation: Any = None
        self.info: Any = None
        self.total_reward = 0.0
        self.length = 0
        self._start: Tree = {}
        self._rows: list[np.ndarray] = []

    @property
    def where(self) -> str:
        """The env and its step, for error messages."""
        return f"env {self.index}, step {self.length} of its episode"

    def reset(self, seed: int | None = None) -> None:
        self._start = {"seed": seed} if seed is not None else {"random_at_reset": self._random_states()}
        self.total_reward = 0.0
        self.length = 0
        self._rows = []
        try:
            result = self.env.reset(seed=seed)
            self.observation = reset_observation(self.name, result)
            self.info = result[1]
        except Exception as error:
            raise call_failed(self.name, "reset", self.where, error) from error

    def step(self, action: Any, row: np.ndarray) -> tuple[float, bool, bool, Any]:
        """Take an action of the space. `row` is the same action as the policy gave it."""
        self.length += 1
        try:
            self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        except Exception as error:
            raise call_failed(self.name, "step", self.where, error) from error
        try:
            number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) <= FLOAT32_MAX:
            raise EnvError(f"{self.name}, {self.where}: the reward is {reward}, not a finite float32 number")
        self.total_reward += number
        if self.length <= self._cap:
            self._rows.append(row)
        return number, terminated, truncated, self.info

    def action_mask(self) -> Any:
        """The env's present mask as it gives it, or None."""
        try:
            return offered_mask(self.env, self.info)
        except Exception as error:
            raise call_failed(self.name, "action_masks", self.where, error) from error

    def random_states_in_use(self) -> Tree | None:
        """The generators' states, for `reset_with`. None if the env has not drawn from them since before its reset."""
        states = self._random_states()
        at_reset = self._start.get("random_at_reset", {})
        is_unchanged = json.dumps(states, default=np.ndarray.tolist) == json.dumps(at_reset, default=np.ndarray.tolist)
        return None if is_unchanged else states

    def reset_with(self, random_states: Tree) -> None:
        """Start the episode that follows from these states of the generators."""
        self._set_random_states(random_states)
        self.reset()

    def snapshot(self, observations: ObservationLayout) -> Tree:
        """What `restore` needs to replay the episode so far, or under "lost", why it cannot be replayed."""
        if self._is_past_cap(self.length):
            return {"lost": self._past_cap_reason}
        since = {"actions": np.array(self._rows, np.float32), "random_now": self._random_states()}
        return self._start | since | {"outcome": self._outcome(observations)}

    def restore(self, snapshot: Tree, seed: int, observations: ObservationLayout, actions: ActionLayout) -> str | None:
        """Replay the episode. If that fails, start a new one and return why."""
        reason = snapshot.get("lost")
        if reason is None and self._is_past_cap(len(snapshot["actions"])):
            reason = self._past_cap_reason
        if reason is None and not self._replay(snapshot, seed, observations, actions):
            reason = "replaying its actions gave another result, so it has randomness or state outside np_random"
        if reason is not None:
            self.reset(seed)
        return reason

    def _is_past_cap(self, length: int) -> bool:
        return length > self._cap or not self._cap

    @property
    def _past_cap_reason(self) -> str:
        return f"its episode is past --replay-cap ({self._cap:,} steps)"

    def _replay(self, snapshot: Tree, seed: int, observations: ObservationLayout, actions: ActionLayout) -> bool:
        """Take the stored actions again, and return whether they led to the stored observation and return."""
        self.reset(snapshot.get("seed", seed))
        if "random_at_reset" in snapshot:
            self.reset_with(snapshot["random_at_reset"])
        rows = snapshot["actions"].reshape(-1, actions.width)
        for action, row in zip(actions.to_list(rows), rows, strict=True):
            _, terminated, truncated, _ = self.step(action, row)
            if terminated or truncated:
                return False
        self._set_random_states(snapshot["random_now"])
        return self._outcome(observations) == snapshot["outcome"]

    def _generators(self) -> dict[str, np.random.Generator]:
        """np_random, and any other numpy generator that the env holds."""
        return {name: value for name, value in vars(self._inner).items() if isinstance(value, np.random.Generator)}

    def _legacy_generator(self) -> np.random.RandomState | None:
        """An env of DeepMind Control overrides `np_random`, to give its task's generator of numpy's older kind."""
        if not self._overrides_np_random:
            return None
        generator: Any = self._inner.np_random
        return generator if isinstance(generator, np.random.RandomState) else None

    def _random_states(self) -> Tree:
        states: Tree = {name: generator.bit_generator.state for name, generator in self._generators().items()}
        legacy = self._legacy_generator()
        if legacy is not None:
            states[_LEGACY] = legacy.get_state(legacy=False)
        return states

    def _set_random_states(self, states: Tree) -> None:
        if "_np_random" in states:
            _ = self._inner.np_random  # an env that ignores its seed makes this only at its first draw
        for name, generator in self._generators().items():
            if name in states:
                generator.bit_generator.state = states[name]
        legacy = self._legacy_generator()
        if legacy is not None and _LEGACY in states:
            legacy.set_state(states[_LEGACY])

    def _outcome(self, observations: ObservationLayout) -> str:
        return digest(observations.stack([self.observation]), repr(self.total_reward))
