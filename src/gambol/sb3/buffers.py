"""Buffers that keep the prior's mean in further columns of each action."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers


class _Widened:
    _means: int
    prior_means: Callable[[], list[np.ndarray]]  # of the step that is being added

    def __init__(self, size: int, observation_space: spaces.Space, action_space: spaces.Box, **settings: Any) -> None:
        wide = spaces.Box(-np.inf, np.inf, ((1 + self._means) * action_space.low.size,))
        super().__init__(size, observation_space, wide, **settings)  # type: ignore[call-arg]

    def _widen(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack([actions.reshape(len(actions), -1), *self.prior_means()])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not callable(value)}


class _Rollouts(_Widened):
    _means = 1

    def add(self, obs: Any, action: np.ndarray, *rest: Any) -> None:
        super().add(obs, self._widen(action), *rest)  # type: ignore[misc]


class _Replays(_Widened):
    """`on_sample` is given each batch, with the prior's means for its observations and for the next ones."""

    _means = 2
    on_sample: Callable[..., None]

    def add(self, obs: Any, next_obs: Any, action: np.ndarray, *rest: Any) -> None:
        super().add(obs, next_obs, self._widen(action), *rest)  # type: ignore[misc]

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = super().sample(batch_size, env)  # type: ignore[misc]
        actions, now, then = batch.actions.chunk(3, dim=1)
        self.on_sample(batch, now, then)
        return batch._replace(actions=actions)


class Rollouts(_Rollouts, buffers.RolloutBuffer):
    pass


class DictRollouts(_Rollouts, buffers.DictRolloutBuffer):
    pass


class Replays(_Replays, buffers.ReplayBuffer):
    pass


class DictReplays(_Replays, buffers.DictReplayBuffer):
    pass
