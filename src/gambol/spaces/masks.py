"""Action masks: one flag for each choice of each discrete branch, side by side, as sb3-contrib lays them out."""

from typing import Any

import numpy as np

from gambol.errors import InputError
from gambol.spaces.actions import ActionLayout

ACTION_MASKS = "action_masks"  # the key under which masks (envs, choices) travel among the observations


def flat_mask(mask: Any, layout: ActionLayout) -> np.ndarray:
    """Check one mask, and return it as booleans (choices,). It may also be a sequence of each branch's mask."""
    choices = sum(layout.branches)
    try:
        parts = mask if isinstance(mask, list | tuple) and len(mask) == len(layout.branches) else [mask]
        flags = np.concatenate([np.ravel(part) for part in parts])
    except ValueError:
        raise InputError(f"the action mask is not an array of flags: {mask!r}") from None
    if flags.dtype != bool and (flags.dtype.kind not in "iuf" or ((flags != 0) & (flags != 1)).any()):
        raise InputError(f"an action mask holds only true and false, or 1 and 0; got {mask!r}")
    if len(flags) != choices:
        raise InputError(f"the action mask has {len(flags)} flags, and {layout.space} has {choices} choices")
    flags = flags.astype(bool, copy=False)
    for name, columns in zip(layout.names[layout.dims :], layout.mask_columns, strict=True):
        if not flags[columns].any():
            raise InputError(f"the action mask forbids every choice of {name}; at least one must be legal")
    return flags
