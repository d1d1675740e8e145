"""Running means and variances."""

import numpy as np
import torch
from torch import Tensor, nn

CLIP = 10.0
_VARIANCE_FLOOR = 1e-8


def merge_moments(count: int, mean: np.ndarray, variance: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean and variance of `count` earlier rows together with a batch (Chan et al. 1979), in float64."""
    share = len(batch) / (count + len(batch))
    shift = batch.mean(axis=0, dtype=np.float64) - mean
    variance = (1 - share) * (variance + share * shift**2) + share * batch.var(axis=0, dtype=np.float64)
    return mean + share * shift, variance


class Moments(nn.Module):
    """Standardises values of `shape`. Entries outside `numeric` are left as they are."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...], numeric: np.ndarray | bool = True) -> None:
        super().__init__()
        self._numeric = numeric
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def standardize(self, values: Tensor) -> Tensor:
        return (values - self.mean).mul_(self.scale).clamp_(-CLIP, CLIP)

    def update(self, values: Tensor) -> None:
        """Take in (batch, *shape) values."""
        old_mean, old_variance = self.mean.cpu().double().numpy(), self.variance.cpu().double().numpy()
        mean, variance = merge_moments(int(self.count), old_mean, old_variance, values.cpu().numpy())
        mean, variance = np.where(self._numeric, mean, 0.0), np.where(self._numeric, variance, 1.0)
        scale = (variance + _VARIANCE_FLOOR) ** -0.5
        for buffer, moments in ((self.mean, mean), (self.variance, variance), (self.scale, scale)):
            buffer.copy_(torch.from_numpy(moments.astype(np.float32)))
        self.count += len(values)
