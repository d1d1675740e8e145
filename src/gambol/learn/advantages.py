"""Bootstrapping at the ends of episodes, and generalised advantage estimation (Schulman et al. 2016)."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from gambol.learn.rollout import Rollout

Array = TypeVar("Array", np.ndarray, Tensor)


def bootstrap_values(
    rollout: Rollout, values: np.ndarray, final_values: np.ndarray, *, survives_termination: np.ndarray
) -> np.ndarray:
    """The value of the state that each step led to, (steps, envs, signals).

    A time limit is not death, so a truncated episode is bootstrapped from the value of its final observation.
    After a termination the value is 0, except for signals that survive one.

    Args:
        values: (steps + 1, envs, signals), of the rollout's observations.
        final_values: (ends, signals), of the final observations in `rollout.ends`.
        survives_termination: (signals,)
    """
    ends = rollout.ends
    terminated = rollout.terminated[ends.steps, ends.envs, None]
    next_values = values[1:].copy()
    next_values[ends.steps, ends.envs] = np.where(terminated, final_values * survives_termination, final_values)
    return next_values


def gae(rewards: Array, values: Array, next_values: Array, cuts: Array, gammas: Array, lam: float) -> Array:
    """δ = r + γ·V(next) − V(now), and A[t] = δ[t] + γλ·A[t + 1] unless `cuts[t]` ends the episode.

    `rewards`, `values`, `next_values` and the result are (steps, envs, signals), `cuts` is (steps, envs), and `gammas`
    (signals,). `next_values` is already 0 after a termination. With λ = 1 this is the discounted return minus V.
    """
    advantages = rewards + gammas * next_values - values
    discounts = gammas * lam * ~cuts[..., None]
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += discounts[t] * advantages[t + 1]
    return advantages
