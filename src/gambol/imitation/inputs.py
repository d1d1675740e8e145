"""Choosing which of a data set's columns a policy reads, and the spaces in which it then plays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from gambol.config.data import DataOptions, Size
from gambol.config.imitation import LONGEST_SIDE, ColumnOptions
from gambol.episodes.dataset import Episodes
from gambol.episodes.files import reading_metadata
from gambol.episodes.formats import open_source
from gambol.episodes.source import ACTION, OBSERVATION, Source, find_columns
from gambol.errors import InputError
from gambol.policy.chunks.keypoints import MIN_SIDE
from gambol.policy.chunks.layout import ChunkLayout, StateColumn
from gambol.policy.chunks.routes import Routes, find_routes, is_camera
from gambol.spaces.description import rebuild
from gambol.spaces.flat import action_parts
from gambol.spaces.observations import ObservationLayout
from gambol.spaces.tree import stored_name

_STRETCH = re.compile(r"(?P<column>.+)\[(?P<start>-?\d*):(?P<stop>-?\d*)\]")


class EnvSpaces(NamedTuple):
    """The spaces of the env that the demonstrations are of, and its name for messages."""

    observations: Space
    actions: Space
    name: str


class Inputs(NamedTuple):
    """A data set that is open for imitation. `env` is the user's, or else a recording's own, or None."""

    data: Episodes
    states: list[StateColumn]
    env: EnvSpaces | None


def open_inputs(path: Path, options: ColumnOptions, env: EnvSpaces | None) -> Inputs:
    """Open the data. Where the options name no columns, those are read that the env observes."""
    reading = replace(DataOptions(**vars(options)), size=None)
    source = open_source(path, reading)
    if not source.actions:
        raise InputError(f"{path} holds no actions to imitate. `gambol inspect` lists what it has.")
    recorded = _recorded_spaces(path, source) if env is None else None
    known = env or recorded
    usual_cameras, usual_states = _usual_columns(source, known)
    cameras = usual_cameras if options.camera is None else options.camera
    states = [_state_column(name, source) for name in (usual_states if options.state is None else options.state)]
    if known is not None:
        _order_actions(source, known.actions)

    columns = tuple(dict.fromkeys(state.column for state in states))
    if cameras == () and not columns:
        raise InputError(f"--camera and --state leave nothing of {path} for the policy to observe")
    data = Episodes(path, source, replace(reading, camera=cameras, state=columns))
    if data.cameras:
        data.resize(_reading_size(data.reader.size, options.size))
    return Inputs(data, states, known)


def observed_space(inputs: Inputs, env_keys: Mapping[str, str], *, has_env: bool) -> tuple[Space, Routes]:
    """Return the space of the policy's observations, and where each column lies in it.

    It is the env's space. Without an env, it is a recording's own if that holds every column, or else a `Dict` of them.
    """
    data, states, env = inputs
    if env is not None:
        layout = ObservationLayout(env.observations)
        recorded = {stored_name(OBSERVATION, field.path) for field in layout.fields}
        if has_env or recorded >= {*data.cameras, *data.state_names}:
            return env.observations, find_routes(states, data.cameras, layout, env_keys if has_env else {}, env.name)
    boxes: dict[str, Space] = {}
    for state in states:
        shape = data.source.columns[state.column].shape if state.name == state.column else (state.width,)
        boxes[state.name] = spaces.Box(-np.inf, np.inf, shape, np.float32)
    for camera in data.cameras:
        boxes[camera] = spaces.Box(0, 255, (*data.reader.stored_size(camera), 3), np.uint8)
    space = spaces.Dict(boxes)
    return space, find_routes(states, data.cameras, ObservationLayout(space), {}, "the data")


def demonstrated_action_space(layout: ChunkLayout) -> Space:
    """Return the space of actions for data that stores none. It reaches as far as the demonstrations do."""
    low = np.array(layout.low)
    high = np.array(layout.high)
    if not all(layout.is_choice):
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    counts = (high - low + 1).astype(np.int64)
    if len(counts) == 1:
        return spaces.Discrete(counts[0], start=int(low[0]))
    return spaces.MultiDiscrete(counts, start=low.astype(np.int64))


def _recorded_spaces(path: Path, source: Source) -> EnvSpaces | None:
    """The spaces that a recording stores, unless other actions than its own were chosen."""
    if source.observation_space is None or source.action_space is None:
        return None
    with reading_metadata(path, is_file=False):
        recorded = EnvSpaces(rebuild(source.observation_space), rebuild(source.action_space), "the recorded env")
    return recorded if set(_action_names(recorded.actions)) == set(source.actions) else None


def _usual_columns(source: Source, env: EnvSpaces | None) -> tuple[tuple[str, ...] | None, Sequence[str]]:
    """The cameras and the vectors to read by default. None stands for the first camera."""
    if env is None:
        return None, source.states
    fields = ObservationLayout(env.observations).fields
    names = [stored_name(OBSERVATION, field.path) for field in fields]
    cameras = [name for name, field in zip(names, fields, strict=True) if is_camera(field)]
    vectors = [name for name in names if name not in cameras]
    if set(cameras) <= set(source.cameras) and set(vectors) <= set(source.vector_names()):
        return tuple(cameras), vectors
    states = source.states if vectors else []
    if len(cameras) == 1:
        return None, states
    return (tuple(source.cameras) if cameras else ()), states


def _state_column(name: str, source: Source) -> StateColumn:
    """Find a vector, or a stretch of one that is written as a Python slice, such as state[0:2]."""
    stretch = None if name in source.columns else _STRETCH.fullmatch(name)
    (column,) = find_columns("state vector", [stretch["column"] if stretch else name], source.vector_names())
    width = source.columns[column].width
    if stretch is None:
        return StateColumn(column, column, start=0, stop=width, column_width=width)
    ends = [int(stretch[end]) if stretch[end] else None for end in ("start", "stop")]
    start, stop, _ = slice(*ends).indices(width)
    if start >= stop or any(abs(end or 0) > width for end in ends):
        raise InputError(f"--state {name} is not a valid slice of the {width} values of {column}")
    return StateColumn(f"{column}[{start}:{stop}]", column, start=start, stop=stop, column_width=width)


def _action_names(space: Space) -> list[str]:
    return [stored_name(ACTION, part.path) for part in action_parts(space) if part.size]


def _order_actions(source: Source, space: Space) -> None:
    """Read the parts of a nested action in the order of its space, whatever order the files have."""
    names = _action_names(space)
    if set(names) == set(source.actions):
        source.actions = names


def _reading_size(stored: Size, wanted: Size | None) -> Size:
    if wanted is not None:
        if min(wanted) < MIN_SIDE:
            raise InputError(f"--size must be at least {MIN_SIDE} on each side")
        return wanted
    factor = min(1.0, LONGEST_SIDE / max(stored))
    height, width = (max(MIN_SIDE, round(side * factor)) for side in stored)
    return height, width
