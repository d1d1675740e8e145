"""What differs between the autoreset modes of Gymnasium's vector envs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gambol.errors import EnvError, InputError
from gambol.spaces.tree import map_values


def autoreset_mode(env: VectorEnv, name: str) -> AutoresetMode:
    """The outermost `autoreset_mode` attribute of the env and its wrappers, or else the one in the metadata.

    Up to Gymnasium 1.3, vector envs of one env class share a `metadata`, which holds the mode of the last one made.
    """
    layer = env
    while isinstance(layer, VectorWrapper) and not hasattr(layer, "autoreset_mode"):
        layer = layer.env
    try:
        return AutoresetMode(getattr(layer, "autoreset_mode", None) or env.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise InputError(
            f"{name} does not say when it resets its envs: set metadata['autoreset_mode'] to a "
            "gymnasium.vector.AutoresetMode"
        ) from None


def row_of(space: Space, batch: Any, row: int) -> Any:
    """One env's value in a batch. `space` is that of one env."""
    return map_values(space, lambda column: column[row], batch)


def read_final_observations(info: Mapping[str, Any], ended: np.ndarray, name: str) -> list[Any]:
    """In same-step mode, the last observations of the episodes that have ended are found only in the info."""
    if "final_obs" not in info:
        raise EnvError(f"{name} resets in the same step, but its info has no 'final_obs'")
    return [info["final_obs"][row] for row in np.flatnonzero(ended).tolist()]


def final_observations_info(space: Space, finals: Any, ended: np.ndarray) -> dict[str, np.ndarray]:
    """The entries of a same-step info for a batch of `finals`, of which only the rows that have `ended` count."""
    by_env = np.full(len(ended), None, object)
    for row in np.flatnonzero(ended).tolist():
        by_env[row] = row_of(space, finals, row)
    return {"final_obs": by_env, "_final_obs": ended}
