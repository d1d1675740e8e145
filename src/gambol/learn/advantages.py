"""Generalised advantage estimation (Schulman et al. 2016)."""

import numpy as np


def gae(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, cuts: np.ndarray, gammas: np.ndarray, lam: float
) -> np.ndarray:
    """δ = r + γ·V(next) − V(now), and A[t] = δ[t] + γλ·A[t + 1] unless `cuts[t]` ends the episode.

    `rewards`, `values`, `next_values` and the result are (steps, envs, signals), `cuts` is (steps, envs), and `gammas`
    (signals,). `next_values` is already 0 after a termination. With λ = 1 this is the discounted return minus V.
    """
    advantages = rewards + gammas * next_values - values
    carries = gammas * lam * ~cuts[..., None]
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carries[t] * advantages[t + 1]
    return advantages
