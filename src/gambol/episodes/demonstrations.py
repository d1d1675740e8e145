"""A data set's steps, in the spaces of an env that is to imitate them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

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
Shapes = Mapping[str, tuple[int, ...]]  # of one row, by the name that gambol and Minari store it under


class Demonstration(NamedTuple):
    """One episode of N steps, as a policy would have met it."""

    observations: Observations  # N + 1 rows
    actions: np.ndarray  # N of a policy's rows
    rewards: np.ndarray | None  # float32 (N,)
    terminated: bool  # whether the last step ended the episode, and was not just the last to be recorded


def read_episodes(path: Path, observations: ObservationLayout, actions: ActionLayout) -> Iterator[Demonstration]:
    """Yield each episode that has a step, with its rewards and its end."""
    data = _open(path, observations)
    for episode, length in _with_steps(data):
        seen = _observations(data, episode, length, observations)
        rows = _action_rows(data, episode, length, actions)
        steps = data.reader.alignment.steps(episode, length)
        terminated = steps.terminated is not None and bool(steps.terminated[-1])
        yield Demonstration(seen, rows, steps.rewards, terminated)


def read_demonstrations(
    path: Path, observations: ObservationLayout, actions: ActionLayout | None
) -> tuple[Observations, np.ndarray | None]:
    """Read the observation before each step, and if `actions` is given, the step's action as a policy's row."""
    data = _open(path, observations)
    episodes = _with_steps(data)
    seen = join_observations([_observations(data, episode, length - 1, observations) for episode, length in episodes])
    if actions is None:
        return seen, None
    if not data.source.actions:
        raise InputError(
            f"the actions of {path} are missing. To let gail imitate observations alone, set use_actions=false"
        )
    return seen, np.concatenate([_action_rows(data, episode, length, actions) for episode, length in episodes])


def _open(path: Path, observations: ObservationLayout) -> Episodes:
    """Open data that has a step, and whose observations fit into memory."""
    source = open_source(path, DataOptions())
    data = Episodes(path, source, DataOptions(camera=() if source.states else tuple(source.cameras[:1])))
    steps = sum(data.lengths) - len(data)
    size = steps * sum(math.prod(field.shape) * field.dtype.itemsize for field in observations.fields)
    if not steps or size > MAX_BYTES:
        raise InputError(
            f"{path} holds {steps:,} steps ({size / 2**30:.1f} GB); demonstrations need at least 1 step, and may "
            "take at most 4 GB"
        )
    return data


def _with_steps(data: Episodes) -> list[tuple[StoredEpisode, int]]:
    return [(episode, length) for episode, length in data.stored if length > 1]


def _observations(data: Episodes, episode: StoredEpisode, count: int, layout: ObservationLayout) -> Observations:
    """Read an episode's first `count` observations."""
    shapes = {stored_name(OBSERVATION, field.path): field.shape for field in layout.fields}
    arrays = _arrays(data, episode, shapes, data.source.states, kind="observations")
    named = {field.name: array[:count] for field, array in zip(layout.fields, arrays, strict=True)}
    try:
        return layout.from_batch(layout.nest(named), count)
    except BadObservationError as error:
        raise InputError(f"{episode.path}: {error}") from None


def _action_rows(data: Episodes, episode: StoredEpisode, length: int, layout: ActionLayout) -> np.ndarray:
    shapes = {stored_name(ACTION, path): leaf.shape or () for path, leaf in leaves(layout.space)}
    filled = {name: shape for name, shape in shapes.items() if 0 not in shape}  # an empty box need not be stored
    stored = dict(zip(filled, _arrays(data, episode, filled, data.source.actions, kind="actions"), strict=True))
    lined_up = (
        data.reader.alignment.action_rows(episode, length, ACTION, stored[name])
        if name in stored
        else np.empty((length - 1, *shape))
        for name, shape in shapes.items()
    )
    rows = layout.to_rows(assemble(layout.space, lined_up), (length - 1,))
    choices = rows[:, layout.dims :]
    is_bad_choice = (choices < 0) | (choices >= layout.branches) | (choices % 1 != 0)
    if not np.isfinite(rows).all() or is_bad_choice.any():
        raise InputError(f"{episode.path} has an action that is not in the env's space, {layout.space}")
    return rows


def _arrays(
    data: Episodes, episode: StoredEpisode, shapes: Shapes, vectors: Sequence[str], *, kind: str
) -> list[np.ndarray]:
    """Read the arrays by their names. A space of a single array may instead take the data's `vectors`, side by side."""
    columns = data.source.columns
    if all(name in columns and columns[name].shape == shape for name, shape in shapes.items()):
        return [episode.array(name).reshape(-1, *shape) for name, shape in shapes.items()]
    if len(shapes) == 1 and vectors:
        (shape,) = shapes.values()
        if data.source.width(vectors) == math.prod(shape):
            tables = [data.reader.alignment.table(episode, name) for name in vectors]
            return [np.hstack(tables).reshape(-1, *shape)]
    stored = {name: column.shape for name, column in columns.items() if name in vectors or name in shapes}
    raise InputError(f"the env's {kind} are {shapes}, and those of {data.path} are {stored or 'missing'}")
