"""Spaces as JSON, so that a policy can be rebuilt without its env."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError

MAX_VALUES = 2**23
_MAX_TEXT_LENGTH = 2**16


def is_text(space: Space) -> bool:
    """Say whether a space holds text. MiniGrid's mission is a space of its own, whose dtype is str."""
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U")


def describe(space: Space) -> dict[str, Any]:
    """Return a space as plain values that JSON can hold. `rebuild` is the inverse."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "entries": [[key, describe(child)] for key, child in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "entries": [describe(child) for child in space.spaces]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    if is_text(space):
        return {"type": "Text"}
    raise InputError(f"gambol cannot use the space {space}")


def rebuild(description: dict[str, Any]) -> Space:
    """Make the space that `describe` described."""
    if math.prod(description.get("shape", ())) > MAX_VALUES:
        raise InputError(f"a space of shape {description['shape']} is past the limit of {MAX_VALUES:_} values")
    match description["type"]:
        case "Dict":
            return spaces.Dict([(key, rebuild(child)) for key, child in description["entries"]])
        case "Tuple":
            return spaces.Tuple(rebuild(child) for child in description["entries"])
        case "Box":
            shape = tuple(description["shape"])
            dtype = np.dtype(description["dtype"])
            low = np.resize(np.array(description["low"], dtype), shape)
            high = np.resize(np.array(description["high"], dtype), shape)
            return spaces.Box(low, high, shape, dtype.type)
        case "Discrete":
            # Older Gymnasiums have no dtype argument, and their spaces are all int64.
            extra: dict[str, Any] = {} if description["dtype"] == "int64" else {"dtype": description["dtype"]}
            return spaces.Discrete(description["n"], start=description["start"], **extra)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(description["nvec"], description["dtype"], start=description["start"])
        case "MultiBinary":
            shape = description["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "Text":
            return spaces.Text(max_length=_MAX_TEXT_LENGTH)
    raise InputError(f"unknown kind of space {description['type']!r}")


def _bound(bound: np.ndarray) -> list[Any]:
    """List a bound, as one number if all are equal. Infinities become text, since JSON has none."""
    numbers = bound.ravel()
    if (numbers == numbers[:1]).all():
        numbers = numbers[:1]
    return [number if math.isfinite(number) else str(number) for number in numbers.tolist()]
