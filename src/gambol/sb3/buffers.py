"""Buffers that keep the prior's mean in further columns of each action.

Saved models name the four public classes, so those cannot move or change their names.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from torch import Tensor

from gambol.errors import InputError


class PriorBuffer:
    """What all four buffers share. The algorithm sets `prior_means`, arrays (envs, dims), before each `add`."""

    _means_per_step: int
    prior_means: Sequence[np.ndarray] | None = None

    def __init__(self, size: int, observation_space: spaces.Space, action_space: spaces.Box, **settings: Any) -> None:
        columns = (1 + self._means_per_step) * action_space.low.size
        super().__init__(size, observation_space, spaces.Box(-np.inf, np.inf, (columns,)), **settings)  # type: ignore[call-arg]

    def _with_prior_means(self, actions: np.ndarray) -> np.ndarray:
        if self.prior_means is None:
            raise InputError(
                "this buffer keeps the action prior's mean beside each action, and only SmoothPPO and SmoothSAC know "
                "that mean. Load the model with one of those, and let it collect the steps."
            )
        rows = np.hstack([actions.reshape(len(actions), -1), *self.prior_means])
        self.prior_means = None
        return rows


class _PriorRollouts(PriorBuffer):
    """Keeps the mean that each action was drawn with. `SmoothDistribution.log_prob` splits it off again."""

    _means_per_step = 1

    def add(self, obs: Any, action: np.ndarray, *rest: Any, **keywords: Any) -> None:
        super().add(obs, self._with_prior_means(action), *rest, **keywords)  # type: ignore[misc]


class _PriorReplays(PriorBuffer):
    """Keeps the mean before and after each action. A sampled batch holds the actions alone, as any other does."""

    _means_per_step = 2
    _sampled: Sequence[tuple[Any, Tensor]] = ()  # the last batch's two sets of observations, each with its means

    def add(self, obs: Any, next_obs: Any, action: np.ndarray, *rest: Any, **keywords: Any) -> None:
        super().add(obs, next_obs, self._with_prior_means(action), *rest, **keywords)  # type: ignore[misc]

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = super().sample(batch_size, env)  # type: ignore[misc]
        actions, means, next_means = batch.actions.chunk(3, dim=1)
        self._sampled = [(batch.observations, means), (batch.next_observations, next_means)]
        return batch._replace(actions=actions)

    def sampled_prior_mean(self, observations: Any) -> Tensor:
        """Return the prior's mean for the `observations` or the `next_observations` of the last sampled batch."""
        for sampled, means in self._sampled:
            if sampled is observations:
                return means
        raise InputError("with a prior, the actor can learn only from the batch that its buffer sampled last")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampled"}


class Rollouts(_PriorRollouts, buffers.RolloutBuffer):
    """PPO's buffer with a prior."""


class DictRollouts(_PriorRollouts, buffers.DictRolloutBuffer):
    """PPO's buffer with a prior and `Dict` observations."""


class Replays(_PriorReplays, buffers.ReplayBuffer):
    """SAC's buffer with a prior."""


class DictReplays(_PriorReplays, buffers.DictReplayBuffer):
    """SAC's buffer with a prior and `Dict` observations."""


def choose_buffer_class(given: type | None, with_prior: type, *, has_prior: bool) -> type | None:
    """Return `with_prior` if there is a prior, and otherwise the class given. None is Stable-Baselines3's default.

    A loaded model names the class that it was trained with, although `load` may have added or removed the prior.
    """
    is_ours = given is not None and issubclass(given, PriorBuffer)
    if not has_prior:
        return None if is_ours else given
    if given is not None and given not in (Rollouts, DictRollouts, Replays, DictReplays, *with_prior.__bases__):
        raise InputError(f"a prior needs a buffer of gambol's, which keeps its mean, and not {given}")
    return with_prior
