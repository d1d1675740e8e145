"""The losses of `gambol.learn.losses`, with their derivatives."""

import math

import numpy as np

from gambol.learn.losses import Objective, Samples
from gambol.nets.jit import helper


@helper
def ppo_policy_loss(
    log_probs: np.ndarray, batch: Samples, objective: Objective, d_log_probs: np.ndarray
) -> tuple[float, float, float]:
    """The clipped loss, the approximate KL and the share of clipped ratios."""
    count, centre, spread = len(log_probs), 0.0, 1.0
    if objective.normalize_advantage and count > 1:
        squares = 0.0
        for row in range(count):
            centre += batch.advantages[row]
        centre /= count
        for row in range(count):
            squares += (batch.advantages[row] - centre) ** 2
        spread = math.sqrt(squares / (count - 1)) + 1e-8
    loss = kl = clips = 0.0
    for row in range(count):
        advantage = (batch.advantages[row] - centre) / spread
        log_ratio = log_probs[row] - batch.log_probs[row]
        ratio = math.exp(log_ratio)
        clipped = min(max(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
        loss -= min(ratio * advantage, clipped * advantage)
        d_log_probs[row] = -ratio * advantage / count if ratio * advantage <= clipped * advantage else 0.0
        kl += ratio - 1 - log_ratio
        clips += ratio != clipped
    return loss / count, kl / count, clips / count


@helper
def a2c_policy_loss(log_probs: np.ndarray, batch: Samples, d_log_probs: np.ndarray) -> tuple[float, float, float]:
    loss = 0.0
    for row in range(len(log_probs)):
        loss -= log_probs[row] * batch.advantages[row]
        d_log_probs[row] = -batch.advantages[row]
    return loss, 0.0, 0.0


@helper
def value_loss(values: np.ndarray, batch: Samples, objective: Objective, d_values: np.ndarray) -> float:
    """PPO's mean of squared errors, or half of A2C's sum. `d_values` includes `vf_coef`."""
    weight = 1 / values.size if objective.is_ppo else 0.5
    loss = 0.0
    for row in range(values.shape[0]):
        for signal in range(values.shape[1]):
            value, slope = np.float64(values[row, signal]), 2 * weight * objective.vf_coef
            change = value - batch.values[row, signal]
            if objective.is_ppo and abs(change) > objective.clip_range_vf:
                value, slope = batch.values[row, signal] + math.copysign(objective.clip_range_vf, change), 0.0
            error = value - batch.targets[row, signal]
            loss += weight * error * error
            d_values[row, signal] = slope * error
    return loss
