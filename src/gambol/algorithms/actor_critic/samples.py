"""The arrays that an update reads, and the terms of its loss."""

from typing import Any, NamedTuple

from torch import Tensor

ADVANTAGE_EPSILON = 1e-8


class Samples(NamedTuple):
    """A rollout's valid steps, flattened. They are tensors on the reference path, and arrays on the compiled one."""

    inputs: Any  # (batch, features), standardised, with the prior's mean last; PolicyInputs for a policy with a trunk
    actions: Any  # (batch, width)
    log_probs: Any  # (batch,), under the policy that acted
    advantages: Any  # (batch,)
    values: Any  # (batch, signals), before the update
    targets: Any  # (batch, signals)
    masks: Any  # (batch, choices), true where a choice was legal; (batch, 0) without masks


class LossTerms(NamedTuple):
    """A loss and its parts. A log of an update has a row of these for each minibatch, then the gradient's norm."""

    loss: Any
    policy_loss: Any
    value_loss: Any
    entropy: Any
    approx_kl: Any
    clip_fraction: Any


# The columns of such a log, for the kernels.
LOSS = LossTerms._fields.index("loss")
POLICY_LOSS = LossTerms._fields.index("policy_loss")
VALUE_LOSS = LossTerms._fields.index("value_loss")
ENTROPY = LossTerms._fields.index("entropy")
APPROX_KL = LossTerms._fields.index("approx_kl")
CLIP_FRACTION = LossTerms._fields.index("clip_fraction")
GRAD_NORM = len(LossTerms._fields)
LOG_COLUMNS = GRAD_NORM + 1


def total_loss(policy_loss: Tensor, value_loss: Tensor, entropy: Tensor, *, vf_coef: float, ent_coef: float) -> Tensor:
    """policy_loss + vf_coef · value_loss − ent_coef · entropy"""
    loss = policy_loss.add(value_loss, alpha=vf_coef)
    return loss.sub(entropy, alpha=ent_coef) if ent_coef else loss
