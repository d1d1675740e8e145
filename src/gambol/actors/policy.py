"""A policy as an actor."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import torch

from gambol.explore import Noise
from gambol.nets.tensors import to_tensor, to_tensors
from gambol.policy.base import BasePolicy, Step
from gambol.policy.control import State
from gambol.spaces.observations import Observations

Kind = TypeVar("Kind", bound=BasePolicy)
_FEW_ROWS = 3  # are cleared more quickly one by one than through a tensor of their indices


class PolicyActor(Generic[Kind]):
    """Takes the policy's most likely action, or with a `noise`, samples one.

    `prior_means` holds the means of the action prior that the last actions were drawn with, (envs, prior_dims).
    """

    def __init__(self, policy: Kind, noise: Noise | None = None) -> None:
        self.policy = policy
        self.noise = noise
        self.follows_masks = policy.follows_masks
        self.prior_means = np.empty((0, policy.prior_dims), np.float32)

    def initial_state(self, envs: int) -> State:
        if self.noise is not None:
            self.noise.reset()
        return self.policy.initial_state(envs)

    def act(self, observations: Observations, state: State) -> tuple[np.ndarray, State]:
        return self._run(self.policy.step, observations, state)

    def draw(self, observations: Observations, state: State) -> tuple[np.ndarray, State]:
        """As `BasePolicy.draw`, for a collector, which keeps the draws and holds the actions itself."""
        return self._run(self.policy.draw, observations, state)

    def restart(self, state: State, envs: np.ndarray) -> None:
        """Clear the state, in place, for the envs of a mask, whose episodes begin while the others go on."""
        for tensor in state.values():
            rows = np.flatnonzero(envs)
            if len(rows) > _FEW_ROWS:
                tensor[to_tensor(rows, tensor.device)] = 0
            else:
                for row in rows.tolist():
                    tensor[row] = 0
        if self.noise is not None:
            self.noise.reset(envs)

    def _run(self, method: Callable[..., Step], observations: Observations, state: State) -> tuple[np.ndarray, State]:
        sample_noise = None if self.noise is None else self.noise.sample
        with torch.no_grad():
            step = method(to_tensors(observations, self.policy.device), state, sample_noise)
        self.prior_means = step.prior_mean.cpu().numpy()
        return step.actions.cpu().numpy(), step.state
