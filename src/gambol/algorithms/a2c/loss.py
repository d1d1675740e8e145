"""A2C's loss, as a pure function."""

from torch import Tensor

from gambol.algorithms.actor_critic.samples import LossTerms, Samples, total_loss


def a2c_loss(
    log_probs: Tensor, entropies: Tensor, values: Tensor, batch: Samples, *, vf_coef: float, ent_coef: float
) -> LossTerms:
    """−Σ log π(a)·A + vf_coef · ½ Σ (V − target)² − ent_coef · Σ H. With sums, the gradients of workers add up."""
    policy_loss = -(log_probs * batch.advantages).sum()
    value_loss = 0.5 * (values - batch.targets).square().sum()
    entropy = entropies.sum()
    zero = log_probs.new_zeros(())
    loss = total_loss(policy_loss, value_loss, entropy, vf_coef=vf_coef, ent_coef=ent_coef)
    return LossTerms(loss, policy_loss, value_loss, entropy, approx_kl=zero, clip_fraction=zero)
