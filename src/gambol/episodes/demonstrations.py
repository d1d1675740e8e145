"""A data set's steps, in the spaces of an env that is to imitate them."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gambol.config.data import DataOptions
from gambol.episodes.dataset import Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.source import ACTION, OBSERVATION, StoredEpisode
from gambol.errors import InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations, join_observations
from gambol.spaces.tree import assemble, leaves, stored_name

MAX_BYTES = 4 * 2**30


def read_demonstrations(
    path: Path, observations: ObservationLayout, actions: ActionLayout | None
) -> tuple[Observations, np.ndarray | None]:
    """Each step's observation, and with `actions` its action as a policy's row."""
    source = open_source(path, DataOptions())
    data = Episodes(path, source, DataOptions(camera=() if source.states else tuple(source.cameras[:1])))
    steps = sum(data.lengths) - len(data)
    size = steps * sum(math.prod(field.shape) * field.dtype.itemsize for field in observations.fields)
    if not steps or size > MAX_BYTES:
        raise InputError(f"{path} holds {steps:,} steps ({size / 2**30:.1f} GB); demonstrations need 1 step to 4 GB")
    seen_shapes = {stored_name(OBSERVATION, field.path): field.shape for field in observations.fields}
    seen, acted = [], []
    for episode, length in (entry for entry in data._stored if entry[1] > 1):
        arrays = _arrays(data, episode, seen_shapes, data._source.states, "observations")
        named = {field.name: array[: length - 1] for field, array in zip(observations.fields, arrays, strict=True)}
        try:
            seen.append(observations.from_batch(observations.nest(named), length - 1))
        except BadObservationError as error:
            raise InputError(f"{episode.path}: {error}") from None
        if actions is not None:
            acted.append(_action_rows(data, episode, length, actions))
    return join_observations(seen), np.concatenate(acted) if acted else None


def _action_rows(data: Episodes, episode: StoredEpisode, length: int, actions: ActionLayout) -> np.ndarray:
    shapes = {stored_name(ACTION, path): leaf.shape or () for path, leaf in leaves(actions.space)}
    arrays = _arrays(data, episode, shapes, data._source.actions, "actions")
    lined_up = (data._reader.lined_up(episode, length, ACTION, array) for array in arrays)
    rows = actions.to_rows(assemble(actions.space, lined_up), (length - 1,))
    choices = rows[:, actions.dims :]
    if not np.isfinite(rows).all() or ((choices < 0) | (choices >= actions.branches) | (choices % 1 != 0)).any():
        raise InputError(f"{episode.path} has an action that is not in the env's space, {actions.space}")
    return rows


def _arrays(
    data: Episodes, episode: StoredEpisode, shapes: dict[str, Any], fallback: list[str], kind: str
) -> list[Any]:
    """By the names that gambol and Minari give, or else the data's vectors, side by side, for a single array."""
    columns = data._source.columns
    if all(name in columns and columns[name].shape == shape for name, shape in shapes.items()):
        return [episode.array(name).reshape(-1, *shape) for name, shape in shapes.items()]
    if len(shapes) == 1 and fallback and data._width(fallback) == math.prod(shape := next(iter(shapes.values()))):
        return [np.hstack([data._reader._table(episode, name) for name in fallback]).reshape(-1, *shape)]
    stored = {name: column.shape for name, column in columns.items() if name in fallback or name in shapes}
    hint = ". Without actions, set use_actions=false" * (kind == "actions" and not stored)
    raise InputError(f"the env's {kind} are {shapes}, and those of {data.path} are {stored or 'missing'}{hint}")
