"""The losses of PPO and A2C, as pure functions. Each owns its reduction."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Samples(NamedTuple):
    """Valid steps, flattened. Tensors on the reference path, and their arrays on the compiled one."""

    inputs: Any  # (batch, features), standardised, with the prior's mean last; a PolicyInputs for a policy with a trunk
    actions: Any  # (batch, width)
    log_probs: Any  # (batch,), under the policy that acted
    advantages: Any  # (batch,)
    values: Any  # (batch, signals), before the update
    targets: Any  # (batch, signals)


class Objective(NamedTuple):
    """The settings of one update. A limit that is off is infinite."""

    is_ppo: bool
    batch_size: int
    normalize_advantage: bool
    clip_range: float
    clip_range_vf: float
    vf_coef: float
    ent_coef: float
    stop_kl: float
    max_grad_norm: float
    learning_rate: float


class Terms(NamedTuple):
    """A loss and its parts. `entropy` is a mean for PPO and a sum for A2C."""

    loss: Any
    policy_loss: Any
    value_loss: Any
    entropy: Any
    approx_kl: Any
    clip_fraction: Any


def ppo_loss(log_probs: Tensor, entropies: Tensor, values: Tensor, batch: Samples, objective: Objective) -> Terms:
    """mean(−min(r·A, clip(r)·A)) + vf_coef · mean((V − target)²) − ent_coef · mean(H), with r = new / old."""
    advantages = batch.advantages
    if objective.normalize_advantage and len(advantages) > 1:
        std, mean = torch.std_mean(advantages)
        advantages = (advantages - mean) / (std + 1e-8)
    log_ratio = log_probs - batch.log_probs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - objective.clip_range, 1 + objective.clip_range)
    policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
    if objective.clip_range_vf != float("inf"):
        values = batch.values + (values - batch.values).clamp(-objective.clip_range_vf, objective.clip_range_vf)
    value_loss = torch.nn.functional.mse_loss(values, batch.targets)
    entropy = entropies.mean()
    with torch.no_grad():
        approx_kl, clip_fraction = (ratio - 1 - log_ratio).mean(), (ratio != clipped).float().mean()
    loss = _total(policy_loss, value_loss, entropy, objective)
    return Terms(loss, policy_loss, value_loss, entropy, approx_kl, clip_fraction)


def a2c_loss(log_probs: Tensor, entropies: Tensor, values: Tensor, batch: Samples, objective: Objective) -> Terms:
    """−Σ log π(a)·A + vf_coef · ½ Σ (V − target)² − ent_coef · Σ H. Sums, so that workers' gradients add up."""
    policy_loss = -(log_probs * batch.advantages).sum()
    value_loss = 0.5 * (values - batch.targets).square().sum()
    entropy, zero = entropies.sum(), log_probs.new_zeros(())
    return Terms(_total(policy_loss, value_loss, entropy, objective), policy_loss, value_loss, entropy, zero, zero)


def _total(policy_loss: Tensor, value_loss: Tensor, entropy: Tensor, objective: Objective) -> Tensor:
    loss = policy_loss.add(value_loss, alpha=objective.vf_coef)
    return loss.sub(entropy, alpha=objective.ent_coef) if objective.ent_coef else loss
