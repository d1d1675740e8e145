"""Dense losses that teach an encoder to see a frame with pasted objects as it sees the clean one.

Each compares the two at every cell of a feature map, so one frame gives thousands of targets. A loss on a policy's
output gives a few, which is too little to learn from in an afternoon.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_LEAST_VARIANCE = 1e-8


def feature_map_loss(pasted: Sequence[Tensor], clean: Sequence[Tensor]) -> Tensor:
    """The mean over layers and frames of log(1 + ‖pasted − clean‖² / the clean maps' variance between frames).

    Each layer is (N, ...). The ratio does not change with the features' scale, so shrinking them gains nothing. The
    logarithm mutes frames in which an object hides what matters, where no encoder could agree.
    """
    losses = []
    for own, target in zip(pasted, clean, strict=True):
        gaps = (own - target).square().flatten(1).mean(dim=1)
        variance = (target - target.mean(dim=0)).square().mean()
        losses.append((gaps / (variance + _LEAST_VARIANCE)).log1p().mean())
    return torch.stack(losses).mean()


def heat_map_loss(pasted: Tensor, clean: Tensor) -> Tensor:
    """The mean over points of KL(clean ‖ pasted), from logits (N, points, cells). The clean side gets no gradient."""
    target = clean.detach().log_softmax(dim=2)
    return (target.exp() * (target - pasted.log_softmax(dim=2))).sum(dim=2).mean()
