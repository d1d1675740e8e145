"""From named observations to one standardised vector."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gambol.nets.moments import Moments
from gambol.spaces.observations import Field


class VectorEncoder(Moments):
    """Flattens each field, one-hot encodes categorical ones, and standardises the others by running moments."""

    def __init__(self, fields: Sequence[Field], normalize: bool) -> None:
        sizes = [field.features for field in fields]
        # Standardising would blow a rare category up to the clip, so one-hot columns stay as they are.
        is_numeric = np.repeat([field.counts is None for field in fields], sizes)
        super().__init__((sum(sizes),), numeric=is_numeric)
        self.fields = fields
        self.features = sum(sizes)
        self.normalize = normalize
        # Adding its offset to a categorical value gives the column of its 1.
        self._one_hot_offsets = {
            field.name: torch.from_numpy(field.counts.cumsum() - field.counts - field.starts)
            for field in fields
            if field.counts is not None
        }

    def flatten(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Join fields (batch, ...) into raw float32 features (batch, features)."""
        parts = []
        for field in self.fields:
            values = observations[field.name]
            values = values.reshape(values.shape[0], -1)
            if field.counts is None:
                parts.append(values.float())
            else:
                columns = values.long() + self._one_hot_offsets[field.name].to(values.device)
                parts.append(self.mean.new_zeros(values.shape[0], field.features).scatter_(1, columns, 1.0))
        if not parts:
            batch_size = next(iter(observations.values())).shape[0]
            return self.mean.new_empty(batch_size, 0)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def standardize(self, values: Tensor) -> Tensor:
        return super().standardize(values) if self.normalize else values

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.standardize(self.flatten(observations))

    def update(self, values: Tensor) -> None:
        """Take raw features into the running moments."""
        if self.normalize and self.features:
            super().update(values)

    def mean_of(self, field: Field) -> Tensor:
        """Return the running mean of one numeric field, in the field's shape."""
        position = [each.name for each in self.fields].index(field.name)
        start = sum(each.features for each in self.fields[:position])
        return self.mean[start : start + field.features].reshape(field.shape)
