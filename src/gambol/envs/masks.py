"""Where envs offer their action masks: from a method `action_masks`, or under "action_mask" in their info."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.masks import flat_mask

_METHOD = "action_masks"
_INFO_KEY = "action_mask"


def offered_mask(env: gymnasium.Env, info: Any) -> Any:
    """Return one env's mask as it gives it, or None. `info` is that of its last reset or step."""
    return env.get_wrapper_attr(_METHOD)() if env.has_wrapper_attr(_METHOD) else _in_info(info)


def offered_masks(env: VectorEnv, info: Any, *, reset_info: Any = None, were_reset: np.ndarray | None = None) -> Any:
    """Return the mask of each of a vector env's envs, or None.

    `info` is that of the last step. The envs that `were_reset` after it have their masks in `reset_info`.
    """
    inner = env.unwrapped
    for layer in (env, inner):
        if hasattr(layer, _METHOD):
            return getattr(layer, _METHOD)()
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", _METHOD)):
        return inner.call(_METHOD)
    if were_reset is None:
        return _in_info(info)
    batches = [_in_info(reset_info if was_reset else info) for was_reset in were_reset.tolist()]
    return [None if batch is None else batch[row] for row, batch in enumerate(batches)]


def checked_batch_of_masks(
    offered: Any, acting: np.ndarray, layout: ActionLayout, *, where: Callable[[int], str]
) -> np.ndarray | None:
    """As `checked_masks`, for what `offered_masks` gave and a mask of the envs that will act."""
    if offered is None:
        return None
    if isinstance(offered, np.ndarray) and offered.shape == (len(acting), sum(layout.branches)):
        masks = (offered == 1) | ~acting[:, None]
        holds_flags = (masks | (offered == 0)).all()
        if holds_flags and all(masks[:, columns].any(axis=1).all() for columns in layout.mask_columns):
            return masks
    if len(offered) != len(acting):
        raise EnvError(f"{where(0)}: there are {len(offered)} action masks for {len(acting)} envs")
    by_row = {row: offered[row] for row in np.flatnonzero(acting).tolist()}
    return checked_masks(by_row, layout, count=len(acting), where=where)


def checked_masks(
    offered: Mapping[int, Any], layout: ActionLayout, *, count: int, where: Callable[[int], str]
) -> np.ndarray | None:
    """Return masks (count, choices) from what the envs that will act have `offered`, or None if they have none.

    An env that will not act may do anything. `where` names the env of a row in errors.
    """
    if offered and all(mask is None for mask in offered.values()):
        return None
    masks = np.ones((count, sum(layout.branches)), bool)
    for row, mask in offered.items():
        if mask is None:
            raise EnvError(f"{where(row)}: it gave no action mask, and other envs did")
        try:
            masks[row] = flat_mask(mask, layout)
        except InputError as error:
            raise EnvError(f"{where(row)}: {error}. To train without masks, add --no-action-masks.") from None
    return masks


def _in_info(info: Any) -> Any:
    return info.get(_INFO_KEY) if isinstance(info, Mapping) else None
