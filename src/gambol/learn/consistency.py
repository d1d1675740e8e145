"""Teaching a policy to act on changed frames as it does on the true ones (as in DrAC; Raileanu et al. 2021)."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from gambol.explore import gaussian
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs

Augment = Callable[[Mapping[str, Tensor]], dict[str, Tensor] | None]  # None while it has nothing to change them with


class Consistency:
    """weight · mean log(1 + KL(π(clean) ‖ π(changed)) + ½ (V(changed) − V(clean))²), on half of a minibatch.

    The clean side is the target and gets no gradient. σ is taken as the clean frame's on both sides. The logarithm
    mutes frames in which an object hides what matters, where no policy could agree.
    """

    def __init__(self, policy: Policy, augment: Augment, weight: float) -> None:
        self._policy, self._augment, self._weight = policy, augment, weight
        self._losses: list[Tensor] = []

    def __call__(self, sight: PolicyInputs, features: Tensor) -> Tensor:
        policy, half = self._policy, slice((len(sight) + 1) // 2)
        if (images := self._augment(sight[half].images)) is None:
            return features.new_zeros(())
        with torch.no_grad():
            (hidden, targets), values = policy.actor.forward(features[half]), policy.values(features[half])
        changed = policy.features(replace(sight[half], images=images))
        sizes = [policy.actions.dims, *policy.actions.branches]
        (mean, *logits), (true_mean, *true_logits) = (
            x.split(sizes, dim=1) for x in (policy.actor.forward(changed)[1], targets)
        )
        losses = (policy.values(changed) - values).square().mean(dim=1) / 2
        if policy.std is not None:
            std = gaussian.marginal_std(true_mean, policy.std.forward(hidden).detach())
            losses = losses + ((mean - true_mean) / std).square().sum(dim=1) / 2
        for new, true in zip(logits, true_logits, strict=True):
            losses = losses + (true.softmax(dim=1) * (true.log_softmax(dim=1) - new.log_softmax(dim=1))).sum(dim=1)
        self._losses.append((loss := losses.log1p().mean()).detach())
        return self._weight * loss

    def take_metrics(self) -> dict[str, float]:
        losses, self._losses = self._losses, []
        return {"train/consistency_loss": torch.stack(losses).mean().item()} if losses else {}
