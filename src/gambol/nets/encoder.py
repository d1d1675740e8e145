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
        # A rare category would be blown up to the clip, so one-hot columns stay as they are.
        super().__init__((sum(sizes),), np.repeat([field.counts is None for field in fields], sizes))
        self.fields, self.features, self.normalize = fields, sum(sizes), normalize
        self._first_columns = {
            field.name: torch.from_numpy(field.counts.cumsum() - field.counts - field.starts)
            for field in fields
            if field.counts is not None
        }

    def flatten(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Fields (batch, ...) to raw float32 features (batch, features)."""
        parts = []
        for field in self.fields:
            values = observations[field.name]
            values = values.reshape(values.shape[0], -1)
            if field.counts is None:
                parts.append(values.float())
            else:
                columns = values.long() + self._first_columns[field.name].to(values.device)
                parts.append(self.mean.new_zeros(values.shape[0], field.features).scatter_(1, columns, 1.0))
        if not parts:
            return self.mean.new_empty(next(iter(observations.values())).shape[0], 0)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def standardize(self, values: Tensor) -> Tensor:
        return super().standardize(values) if self.normalize else values

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.standardize(self.flatten(observations))

    def update(self, values: Tensor) -> None:
        """Take raw features into the running moments."""
        if self.normalize and self.features:
            super().update(values)
