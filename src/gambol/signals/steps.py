"""Transitions as the signals' networks read them: the valid steps alone, in flat rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.errors import InputError
from gambol.nets.actions import TensorActions
from gambol.nets.tensors import to_plain, to_tensor
from gambol.signals.base import Transitions
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import Field, ObservationLayout, pick_field


@dataclass(frozen=True)
class Steps:
    """Transitions with one leading axis. Observations are named by their fields."""

    observations: dict[str, Tensor]
    actions: Tensor  # (rows, width): continuous values scaled to [-1, 1], then each branch's index
    next_observations: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: Tensor | slice) -> "Steps":
        return Steps(
            observations={name: part[rows] for name, part in self.observations.items()},
            actions=self.actions[rows],
            next_observations={name: part[rows] for name, part in self.next_observations.items()},
        )

    def split(self, size: int) -> list["Steps"]:
        """Cut it into pieces of at most `size` rows."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def joined(self) -> dict[str, Tensor]:
        """Return the observations followed by the next ones, for one pass through an encoder."""
        return {name: torch.cat([part, self.next_observations[name]]) for name, part in self.observations.items()}


def read_steps(
    batch: Transitions, observations: ObservationLayout, actions: ActionLayout, device: torch.device
) -> tuple[Steps, Tensor]:
    """Return a batch's valid steps, and their mask over the batch's leading axes."""
    first = observations.fields[0]
    shape = np.shape(pick_field(batch.observations, first))
    leading = tuple(shape[: max(0, len(shape) - len(first.shape))])
    valid = torch.ones(leading, dtype=torch.bool) if batch.valid is None else torch.as_tensor(batch.valid).bool()
    if valid.shape != leading:
        raise InputError(f"valid has shape {tuple(valid.shape)}, and the observations' leading axes are {leading}")

    def rows(nested: Any, field: Field) -> Tensor:
        values = pick_field(nested, field)
        values = values.detach().to(device) if isinstance(values, Tensor) else to_tensor(np.array(values), device)
        if values.shape != (*leading, *field.shape):
            raise InputError(f"{field.name} has shape {tuple(values.shape)}; expected {(*leading, *field.shape)}")
        return values.reshape(-1, *field.shape)

    if device.type == "cpu":
        action_rows = torch.from_numpy(actions.to_rows(to_plain(batch.actions), leading))
    else:
        action_rows = TensorActions(actions, device).to_rows(batch.actions, leading)
    steps = Steps(
        observations={field.name: rows(batch.observations, field) for field in observations.fields},
        next_observations={field.name: rows(batch.next_observations, field) for field in observations.fields},
        actions=action_rows,
    )
    valid = valid.to(device)
    if not valid.all():
        steps = steps[valid.flatten()]
    return steps, valid
