"""From named observations to one standardised vector."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gambol.spaces.observations import ObservationLayout

CLIP = 10.0
_VARIANCE_FLOOR = 1e-8


def merge_moments(count: int, mean: np.ndarray, variance: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean and variance of `count` earlier rows together with a batch (Chan et al. 1979), in float64."""
    share = len(batch) / (count + len(batch))
    shift = batch.mean(axis=0, dtype=np.float64) - mean
    variance = (1 - share) * (variance + share * shift**2) + share * batch.var(axis=0, dtype=np.float64)
    return mean + share * shift, variance


class VectorEncoder(nn.Module):
    """Flattens each field, one-hot encodes categorical ones, and standardises the others by running moments."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    count: Tensor

    def __init__(self, layout: ObservationLayout, normalize: bool) -> None:
        super().__init__()
        self.fields, self.normalize = layout.fields, normalize
        sizes = [field.features for field in self.fields]
        # A rare category would be blown up to the clip, so one-hot columns stay as they are.
        self._numeric = np.repeat([field.counts is None for field in self.fields], sizes)
        self.register_buffer("mean", torch.zeros(layout.features))
        self.register_buffer("variance", torch.ones(layout.features))
        self.register_buffer("scale", torch.ones(layout.features))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self._first_columns = {
            field.name: torch.from_numpy(field.counts.cumsum() - field.counts - field.starts)
            for field in self.fields
            if field.counts is not None
        }

    def flatten(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Fields (batch, ...) to raw float32 features (batch, features)."""
        parts = []
        for field in self.fields:
            values = observations[field.name]
            values = values.reshape(len(values), -1)
            if field.counts is None:
                parts.append(values.float())
            else:
                columns = values.long() + self._first_columns[field.name].to(values.device)
                parts.append(self.mean.new_zeros(len(values), field.features).scatter_(1, columns, 1.0))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def standardize(self, features: Tensor) -> Tensor:
        return ((features - self.mean) * self.scale).clamp_(-CLIP, CLIP) if self.normalize else features

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.standardize(self.flatten(observations))

    def update(self, features: Tensor) -> None:
        """Take raw features into the running moments."""
        if not self.normalize:
            return
        old_mean, old_variance = self.mean.cpu().double().numpy(), self.variance.cpu().double().numpy()
        mean, variance = merge_moments(int(self.count), old_mean, old_variance, features.cpu().numpy())
        mean, variance = np.where(self._numeric, mean, 0.0), np.where(self._numeric, variance, 1.0)
        scale = (variance + _VARIANCE_FLOOR) ** -0.5
        for buffer, moments in ((self.mean, mean), (self.variance, variance), (self.scale, scale)):
            buffer.copy_(torch.from_numpy(moments.astype(np.float32)))
        self.count += len(features)
