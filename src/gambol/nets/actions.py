"""The arithmetic of an `ActionLayout`, for tensors on a device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.errors import InputError
from gambol.nets.tensors import to_tensor
from gambol.spaces.actions import ActionLayout
from gambol.spaces.tree import assemble, pick


class TensorActions:
    """Maps a policy's rows to actions of the space and back, as the layout does for arrays."""

    def __init__(self, layout: ActionLayout, device: torch.device) -> None:
        self._layout = layout
        self._float = torch.float32 if device.type == "mps" else torch.float64
        self._centre, self._scale, self._low, self._high = (
            torch.tensor(array, dtype=self._float, device=device)
            for array in (layout.centre, layout.scale, layout.low, layout.high)
        )
        self._is_whole = to_tensor(layout.is_whole, device)
        self._first_choices = [to_tensor(part.low, device) if part.is_choice else None for part in layout.parts]
        self._dtypes = [
            self._float if part.dtype == np.float64 else torch.from_numpy(np.empty(0, part.dtype)).dtype
            for part in layout.parts
        ]

    def values(self, rows: Tensor) -> Tensor:
        """Return the continuous values (..., dims) as the env gets them: in its units, clipped and rounded."""
        values = torch.addcmul(self._centre, rows[..., : self._layout.dims].to(self._float), self._scale)
        values = values.clamp(self._low, self._high)
        return values.round().where(self._is_whole, values) if self._layout.is_whole.any() else values

    def jitter(self, rows: Tensor, previous: Tensor) -> Tensor:
        """Return the mean of ((a − previous) / (high − low))² over the values that vary."""
        change = (self.values(rows) - self.values(previous)) / (2 * self._scale)
        return change.square().sum(dim=-1) / max(1, int(self._layout.varies.sum()))

    def to_batch(self, rows: Tensor) -> Any:
        """Turn rows (..., width) into actions with the same leading axes, nested as the space is."""
        layout = self._layout
        values = self.values(rows) if layout.dims else rows
        tensors = []
        for part, columns, first, dtype in zip(
            layout.parts, layout.columns, self._first_choices, self._dtypes, strict=True
        ):
            flat = values[..., columns] if first is None else rows[..., columns].long() + first
            tensors.append(flat.to(dtype).reshape((*rows.shape[:-1], *part.shape)))
        return assemble(layout.space, iter(tensors))

    def to_rows(self, actions: Any, leading: tuple[int, ...]) -> Tensor:
        """Turn actions with the `leading` axes into rows (count, width). This inverts `to_batch`, but for clipping."""
        layout = self._layout
        rows = self._centre.new_empty((*leading, layout.width))
        for part, columns, first in zip(layout.parts, layout.columns, self._first_choices, strict=True):
            try:
                values = torch.as_tensor(pick(actions, part.path), dtype=self._float, device=rows.device).detach()
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{part.name} is missing") from None
            if values.shape != leading + part.shape:
                raise InputError(f"{part.name} has shape {tuple(values.shape)}; expected {leading + part.shape}")
            flat = values.reshape(*leading, part.size)
            if first is None:
                rows[..., columns] = (flat - self._centre[columns]) / self._scale[columns]
            else:
                rows[..., columns] = flat - first
        return rows.reshape(-1, layout.width).float()
