"""Running means and variances."""

import numpy as np
import torch
from torch import Tensor, nn

from gambol.spaces.precision import FLOAT32_MAX

CLIP = 10.0  # standard deviations
_VARIANCE_FLOOR = 1e-8


def batch_moments(batch: np.ndarray | Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance over the first axis, in float64. A batch on a GPU stays there."""
    if isinstance(batch, Tensor):
        if batch.device.type == "cuda":
            variance, mean = torch.var_mean(batch.double(), dim=0, correction=0)
            return mean.cpu().numpy(), variance.cpu().numpy()
        batch = batch.cpu().numpy()  # Apple's GPUs have no float64, and share the host's memory.
    if batch.ndim == 2 and batch.shape[1] > 1 and batch.flags.c_contiguous:
        # These are the same sums in the same order, and on short rows they take less than half the time.
        mean = np.einsum("ij->j", batch, dtype=np.float64) / len(batch)
        squares = batch - mean
        squares *= squares
        return mean, np.einsum("ij->j", squares) / len(batch)
    return batch.mean(axis=0, dtype=np.float64), batch.var(axis=0, dtype=np.float64)


def merge_moments(
    count: int, mean: np.ndarray, variance: np.ndarray, batch: np.ndarray | Tensor
) -> tuple[np.ndarray, ...]:
    """Return the mean and variance of `count` earlier rows together with a batch (Chan et al. 1979), in float64."""
    share = len(batch) / (count + len(batch))
    batch_mean, batch_variance = batch_moments(batch)
    shift = batch_mean - mean
    variance = (1 - share) * (variance + share * shift**2) + share * batch_variance
    return mean + share * shift, variance


class Moments(nn.Module):
    """Standardises values of `shape` by their running moments. Entries outside `numeric` are left as they are."""

    mean: Tensor
    variance: Tensor
    scale: Tensor  # 1 / standard deviation
    count: Tensor

    def __init__(self, shape: tuple[int, ...], *, numeric: np.ndarray | bool = True) -> None:
        super().__init__()
        self._numeric = numeric
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def standardize(self, values: Tensor) -> Tensor:
        """Return (values − mean) / std, clipped to ±`CLIP`."""
        return (values - self.mean).mul_(self.scale).clamp_(-CLIP, CLIP)

    def update(self, values: Tensor) -> None:
        """Take in values (batch, *shape)."""
        mean, variance = merge_moments(int(self.count), _wide(self.mean), self._wide_variance(), values)
        mean = np.where(self._numeric, mean, 0.0)
        variance = np.where(self._numeric, variance, 1.0)
        _store(self.mean, mean)
        _store(self.variance, np.minimum(variance, FLOAT32_MAX))
        _store(self.scale, (variance + _VARIANCE_FLOOR) ** -0.5)
        self.count += len(values)

    def _wide_variance(self) -> np.ndarray:
        """Return the variance as float64. That of values beyond 1e19 does not fit its buffer, but their scale does."""
        variance = _wide(self.variance)
        scale = _wide(self.scale)
        return np.power(scale, -2.0, out=variance, where=(variance >= FLOAT32_MAX) & (scale > 0))


def _wide(buffer: Tensor) -> np.ndarray:
    return buffer.cpu().numpy().astype(np.float64)


def _store(buffer: Tensor, values: np.ndarray) -> None:
    buffer.copy_(torch.from_numpy(values.astype(np.float32)))
