"""Teaching a policy to see changed frames as it does the true ones, and to act alike on both."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from gambol.explore import gaussian
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs

Augment = Callable[[Mapping[str, Tensor]], dict[str, Tensor] | None]  # None while it has nothing to change them with
_INVARIANCE_ROWS = 32  # a frame gives thousands of targets, so a few frames are enough


class InvarianceLoss:
    """A dense loss on each camera's encoder, between the first frames of a minibatch and changed copies of them."""

    def __init__(self, policy: Policy, augment: Augment) -> None:
        assert policy.trunk is not None
        self._encoders = policy.trunk.encoders
        self._augment = augment
        self._weight = policy.net.invariance
        self._losses: list[Tensor] = []

    def __call__(self, images: Mapping[str, Tensor]) -> Tensor | float:
        clean = {name: rows[:_INVARIANCE_ROWS] for name, rows in images.items()}
        changed = self._augment(clean) if self._weight else None
        if changed is None:
            return 0.0
        names = [encoder.field.name for encoder in self._encoders]
        losses = [
            encoder.invariance_loss(changed[name], clean[name])
            for name, encoder in zip(names, self._encoders, strict=True)
        ]
        loss = torch.stack(losses).mean()
        self._losses.append(loss.detach())
        return self._weight * loss

    def take_metrics(self) -> dict[str, float]:
        """The mean loss since the last call."""
        losses = self._losses
        self._losses = []
        return {"train/invariance_loss": torch.stack(losses).mean().item()} if losses else {}


class ConsistencyLoss:
    """weight · mean log(1 + KL(π(clean) ‖ π(changed)) + ½ (V(changed) − V(clean))²), on half of a minibatch.

    The clean side is the target and gets no gradient. σ is taken as the clean frame's on both sides. The logarithm
    mutes frames in which an object hides what matters, where no policy could agree. This follows DrAC (Raileanu et al.
    2021). The encoders' `InvarianceLoss` is added to it.
    """

    def __init__(self, policy: Policy, augment: Augment, *, weight: float) -> None:
        self._policy = policy
        self._augment = augment
        self._weight = weight
        self._invariance = InvarianceLoss(policy, augment)
        self._losses: list[Tensor] = []

    def __call__(self, inputs: PolicyInputs, features: Tensor) -> Tensor:
        """The loss of a minibatch, from its clean `inputs` and the `features` that the policy made of them."""
        policy = self._policy
        half = slice((len(inputs) + 1) // 2)
        images = self._augment(inputs[half].images)
        if images is None:
            return features.new_zeros(())
        with torch.no_grad():
            clean_hidden, clean_outputs = policy.actor.forward(features[half])
            clean_values = policy.values(features[half])
        changed = policy.features(replace(inputs[half], images=images))
        _, outputs = policy.actor.forward(changed)
        sizes = [policy.actions.dims, *policy.actions.branches]
        mean, *branches = outputs.split(sizes, dim=1)
        clean_mean, *clean_branches = clean_outputs.split(sizes, dim=1)

        divergences = (policy.values(changed) - clean_values).square().mean(dim=1) / 2
        if policy.std is not None:
            std = gaussian.marginal_std(clean_mean, policy.std.forward(clean_hidden).detach())
            divergences = divergences + ((mean - clean_mean) / std).square().sum(dim=1) / 2
        for logits, clean_logits in zip(branches, clean_branches, strict=True):
            probabilities = clean_logits.softmax(dim=1)
            log_ratios = clean_logits.log_softmax(dim=1) - logits.log_softmax(dim=1)
            divergences = divergences + (probabilities * log_ratios).sum(dim=1)
        loss = divergences.log1p().mean()
        self._losses.append(loss.detach())
        return self._weight * loss + self._invariance(inputs.images)

    def take_metrics(self) -> dict[str, float]:
        """The mean losses since the last call."""
        losses = self._losses
        self._losses = []
        own = {"train/consistency_loss": torch.stack(losses).mean().item()} if losses else {}
        return own | self._invariance.take_metrics()
