"""Goal envs, as Gymnasium-Robotics defines them: the observation holds a goal, and the env can score any other."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gambol.envs.faults import describe_exception
from gambol.errors import InputError
from gambol.spaces.tree import leaf_name

ACHIEVED_GOAL = leaf_name("observation", ("achieved_goal",))
DESIRED_GOAL = leaf_name("observation", ("desired_goal",))


class Goals:
    """A goal env's own judgement of batches of goals. Its functions get an empty `info`, as in Stable-Baselines3."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        self._name = name
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        self._compute_terminated = None
        if env.has_wrapper_attr("compute_terminated"):
            self._compute_terminated = env.get_wrapper_attr("compute_terminated")

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The reward of arriving at each `achieved` goal while the `desired` one is wanted. Both are (batch, ...)."""
        try:
            rewards = np.asarray(self._compute_reward(achieved, desired, np.full(len(achieved), {})), np.float64)
        except Exception as error:
            raise self._refusal(f"raised {describe_exception(error)}") from error
        if rewards.size != len(achieved):
            raise self._refusal(f"gave rewards of shape {rewards.shape} for {len(achieved)} goals")
        if not np.isfinite(rewards).all():
            raise self._refusal("gave a reward that is not finite")
        return rewards.reshape(-1)

    def ends_at(self, goal: np.ndarray) -> bool:
        """Whether the env says that an episode terminates once it is exactly at this one goal."""
        if self._compute_terminated is None:
            return False
        try:
            return bool(np.all(self._compute_terminated(goal, goal, {})))
        except NotImplementedError:
            return False

    def reached(self, achieved: np.ndarray, desired: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Whether each goal counts as reached, given its `rewards`.

        An env that terminates at its goal is asked, one row at a time, since few such functions take batches. In any
        other, a goal is reached where the reward is as high as it is at the goal itself.
        """
        if self._compute_terminated is not None and self.ends_at(desired[0]):
            pairs = zip(achieved, desired, strict=True)
            return np.array([bool(np.all(self._compute_terminated(*pair, {}))) for pair in pairs])
        return rewards >= self.rewards(desired, desired)

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"hindsight needs a compute_reward that takes batches of goals and an empty info, and that of {self._name} "
            f"{cause}. Mend it, or train with --no-her."
        )


def find_goals(env: Any, name: str) -> Goals | None:
    """The env's goal functions, or None if it is no goal env."""
    if not isinstance(env, gymnasium.Env) or not isinstance(env.observation_space, spaces.Dict):
        return None
    space = env.observation_space
    achieved = space.spaces.get("achieved_goal")
    desired = space.spaces.get("desired_goal")
    if achieved is None or desired is None or achieved.shape is None or achieved.shape != desired.shape:
        return None
    return Goals(env, name) if env.has_wrapper_attr("compute_reward") else None
