"""Numbers from an env's `info`, for the metrics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

ABSENT = math.nan
NOT_A_NUMBER = math.inf  # stands for text, a list, or a number that is not finite


def read_numbers(info: Any, keys: Sequence[str]) -> list[float]:
    """Each key's number in a single env's info, or `ABSENT` or `NOT_A_NUMBER`. "a.b" may mean info["a"]["b"]."""
    places = [find_key(info, key) for key in keys]
    return [ABSENT if holder is None else as_number(holder[name]) for holder, name in places]


def read_vector_numbers(info: Any, keys: Sequence[str], envs: int) -> np.ndarray:
    """The same for a vector env, as (envs, keys). Its info has a column for each key, and under "_key" a mask."""
    numbers = np.full((envs, len(keys)), ABSENT)
    for index, key in enumerate(keys):
        holder, name = find_key(info, key)
        if holder is None:
            continue
        column = holder[name]
        rows = np.flatnonzero(holder.get(f"_{name}", np.ones(envs, bool)))
        if isinstance(column, np.ndarray) and column.shape == (envs,) and column.dtype.kind in "fiub":
            numbers[rows, index] = np.where(np.isfinite(column[rows]), column[rows], NOT_A_NUMBER)
        elif isinstance(column, np.ndarray | list) and np.shape(column)[:1] == (envs,):
            numbers[rows, index] = [as_number(column[env]) for env in rows]
        else:
            numbers[rows, index] = as_number(column)
    return numbers


def find_key(info: Any, key: str) -> tuple[Mapping[str, Any] | None, str]:
    """The mapping that holds a key, or None, and the key's name in it."""
    if not isinstance(info, Mapping):
        return None, key
    if key in info:
        return info, key
    outer, dot, inner = key.partition(".")
    return find_key(info.get(outer), inner) if dot else (None, key)


def as_number(value: Any) -> float:
    """A truth value counts as 0 or 1, and an array or a tensor of one value as that value."""
    if value is None:
        return ABSENT
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else NOT_A_NUMBER
