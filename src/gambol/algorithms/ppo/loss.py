"""PPO's clipped loss, as a pure function."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gambol.algorithms.actor_critic.samples import ADVANTAGE_EPSILON, LossTerms, Samples, total_loss


class PPOObjective(NamedTuple):
    """The settings of one update. A limit that is off is infinite."""

    batch_size: int
    normalize_advantage: bool
    clip_range: float
    clip_range_vf: float
    vf_coef: float
    ent_coef: float
    stop_kl: float  # the approximate KL past which the update ends
    max_grad_norm: float
    learning_rate: float


def ppo_loss(
    log_probs: Tensor, entropies: Tensor, values: Tensor, batch: Samples, objective: PPOObjective
) -> LossTerms:
    """mean(−min(r·A, clip(r)·A)) + vf_coef · mean((V − target)²) − ent_coef · mean(H), with r = π new / π old."""
    advantages = batch.advantages
    if objective.normalize_advantage and len(advantages) > 1:
        std, mean = torch.std_mean(advantages)
        advantages = (advantages - mean) / (std + ADVANTAGE_EPSILON)
    log_ratio = log_probs - batch.log_probs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - objective.clip_range, 1 + objective.clip_range)
    policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()

    if objective.clip_range_vf != math.inf:
        values = batch.values + (values - batch.values).clamp(-objective.clip_range_vf, objective.clip_range_vf)
    value_loss = torch.nn.functional.mse_loss(values, batch.targets)
    entropy = entropies.mean()

    with torch.no_grad():
        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = (ratio != clipped).float().mean()
    loss = total_loss(policy_loss, value_loss, entropy, vf_coef=objective.vf_coef, ent_coef=objective.ent_coef)
    return LossTerms(loss, policy_loss, value_loss, entropy, approx_kl, clip_fraction)
