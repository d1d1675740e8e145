"""Find what a tensor simulator did wrong. Its values are checked once for each rollout, and not at each step."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from gambol.errors import EnvError
from gambol.learn.tensors.rollout import TensorRollout
from gambol.policy.network import Policy
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.precision import FLOAT32_MAX


def check_rollout(
    rollout: TensorRollout, policy: Policy, category_ranges: Mapping[str, Sequence[Tensor]], name: str
) -> None:
    """Name the earliest fault, since a bad value spoils the actions that follow it, and so further values."""
    causes, flags = zip(*_faults(rollout, policy, category_ranges), strict=True)
    faults = torch.stack(flags, dim=1)
    if faults.any():
        t, kind, env = faults.nonzero()[0].tolist()
        raise EnvError(f"{name}, env {env}, step {int(rollout.lengths[t, env])} of its episode: {causes[kind]}")


def _faults(
    rollout: TensorRollout, policy: Policy, category_ranges: Mapping[str, Sequence[Tensor]]
) -> Iterator[tuple[str, Tensor]]:
    """Each kind of fault, with a mask (steps, envs) of where it is, in the order of a step."""
    masks = rollout.states.observations.get(ACTION_MASKS)
    if masks is not None:
        layout = policy.actions
        for branch, columns in zip(layout.names[layout.dims :], layout.mask_columns, strict=True):
            yield f"the action mask forbids every choice of {branch}", ~masks[..., columns].any(dim=-1)
    for moment, states in (("before", rollout.states), ("after", rollout.next_states)):
        for field in policy.observations.fields:
            values = states.observations[field.name]
            if field.name in category_ranges:
                lowest, highest = category_ranges[field.name]
                yield f"{field.name} lies outside its space {moment} it", _any((values < lowest) | (values > highest))
            elif values.is_floating_point():
                yield f"{field.name} is not finite {moment} it", _any(~values.isfinite())
    yield "the reward is not a finite float32 number", ~(rollout.rewards.abs() <= FLOAT32_MAX)


def _any(flags: Tensor) -> Tensor:
    return flags.reshape(*flags.shape[:2], -1).any(dim=-1)
