"""The module that is exported: a policy's deterministic step, from the env's observations to the env's actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gambol.policy.base import BasePolicy
from gambol.policy.control import LAST_ACTIONS
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Field
from gambol.spaces.precision import FLOAT32_MAX


class ExportedStep(nn.Module):
    """Takes each observation field, each state and any masks. Returns each action part, each next state and a flag.

    A graph cannot raise an error, so the flag is false for each row whose input was bad. Such a row keeps its state,
    and acts as if its bad entries had ordinary values. Under a limit on change it repeats its last action instead,
    which is the one that the kept state holds.
    """

    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        fields = self.policy.observations.fields
        checks = []
        observations = {}
        if self.policy.has_seen_masks:
            masks = inputs[-1]
            inputs = inputs[:-1]
            observations[ACTION_MASKS] = masks
            checks += [masks[:, columns].any(dim=1, keepdim=True) for columns in self.policy.actions.mask_columns]
        for field, values in zip(fields, inputs[: len(fields)], strict=True):
            is_good = _is_in_space(field, values)
            observations[field.name] = values
            if is_good is not None:
                observations[field.name] = torch.where(is_good, values, self.policy.stand_in(field).to(values.dtype))
                checks.append(is_good)
        state = {}
        for name, values in zip(self.policy.state_shapes, inputs[len(fields) :], strict=True):
            checks.append(_is_finite(values))
            state[name] = torch.where(checks[-1], values, 0.0)

        step = self.policy.step(observations, state)

        # Finite inputs can still overflow in a policy that does not standardise them.
        checks += [_is_finite(values) for values in (step.actions, *step.state.values())]
        valid = torch.stack([check.reshape(check.shape[0], -1).all(dim=1) for check in checks]).all(dim=0)
        rows = torch.where(_is_finite(step.actions), step.actions, 0.0)
        if self.policy.control.has_limit:
            dims = self.policy.actions.dims
            values = torch.where(valid[:, None], rows[:, :dims], state[LAST_ACTIONS][:, -1, :dims])
            rows = torch.cat([values, rows[:, dims:]], dim=1)
        next_state = []
        for name, before in state.items():
            keeps_step = valid.reshape(-1, *[1] * (before.ndim - 1))
            next_state.append(torch.where(keeps_step, step.state[name], before))
        return *self._actions(rows), *next_state, valid

    def _actions(self, rows: Tensor) -> list[Tensor]:
        """Do in torch what `ActionLayout.to_batch` does in numpy."""
        layout = self.policy.actions
        values = rows[:, : layout.dims].double() * torch.from_numpy(layout.scale) + torch.from_numpy(layout.centre)
        values = values.maximum(torch.from_numpy(layout.low)).minimum(torch.from_numpy(layout.high))
        actions = []
        for part, columns in zip(layout.parts, layout.columns, strict=True):
            if not part.size:
                continue
            if part.is_choice:
                flat = rows[:, columns].long() + torch.from_numpy(part.low)
            elif part.dtype.kind == "f":
                flat = values[:, columns]
            else:
                flat = values[:, columns].round()
            actions.append(flat.to(_torch_dtype(part.dtype)).reshape(-1, *part.shape))
        return actions


def _is_in_space(field: Field, values: Tensor) -> Tensor | None:
    """Flag each entry that the policy can read, or return None for a field that cannot be bad."""
    if field.counts is not None and field.starts is not None:
        offsets = values.long() - torch.from_numpy(field.starts).reshape(field.shape)
        return (offsets >= 0) & (offsets < torch.from_numpy(field.counts).reshape(field.shape))
    return _is_finite(values) if values.is_floating_point() else None


def _is_finite(values: Tensor) -> Tensor:
    """Flag finite entries by one comparison, which is false for NaN too."""
    return values.abs() <= FLOAT32_MAX


def _torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype
