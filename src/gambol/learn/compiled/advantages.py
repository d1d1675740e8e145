"""`gambol.learn.advantages.gae` as a loop."""

import numpy as np

from gambol.nets.jit import entry_point


@entry_point
def gae(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, cuts: np.ndarray, gammas: np.ndarray, lam: float
) -> np.ndarray:
    """Advantages (steps, envs, signals), with the arguments and the result of the numpy version."""
    steps, envs, signals = rewards.shape
    advantages = np.empty(rewards.shape)
    for t in range(steps - 1, -1, -1):
        for env in range(envs):
            for signal in range(signals):
                gamma = gammas[signal]
                total = rewards[t, env, signal] + gamma * next_values[t, env, signal] - values[t, env, signal]
                if t + 1 < steps and not cuts[t, env]:
                    total += gamma * lam * advantages[t + 1, env, signal]
                advantages[t, env, signal] = total
    return advantages
