"""Which part of an env's observation stands for each of the data's columns, and whether its actions fit."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import Space

from gambol.episodes.source import ACTION, OBSERVATION
from gambol.errors import InputError, log, unknown_name
from gambol.policy.chunks.layout import ChunkLayout, StateColumn
from gambol.spaces.flat import action_parts, value_ranges
from gambol.spaces.observations import Field, ObservationLayout
from gambol.spaces.tree import stored_name

_CAMERA_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_NOTABLE_EXCESS = 0.05  # of the demonstrations' range, by which it may pass the env's bounds without a notice
_ADVICE = "--state and --camera choose what imitate reads, and --env-keys COLUMN=KEY says where the env has it."


class Route(NamedTuple):
    """Where a column lies in an observation: the name of a field, and for a vector its first value in that field."""

    field: str
    start: int = 0


Routes = dict[str, Route]  # by the name of a camera or of a `StateColumn`


def find_routes(
    states: Sequence[StateColumn],
    cameras: Sequence[str],
    observations: ObservationLayout,
    env_keys: Mapping[str, str],
    env_name: str,
) -> Routes:
    """Match each column with a field: by `env_keys`, else by name, and else by a size that leaves no doubt.

    The env may observe more than the policy reads.
    """
    fields = observations.fields
    vectors = {state.name: state for state in states}
    columns = {state.name: state.column for state in states} | {camera: camera for camera in cameras}
    named = {_meant_input(key, columns): _field_by_key(value, fields) for key, value in env_keys.items()}
    for name, column in columns.items():
        if name not in named and (field := _field_by_name(name, column, fields)) is not None:
            named[name] = field

    routes = {}
    for name, field in named.items():
        route = _vector_route(vectors[name], field) if name in vectors else _camera_route(field)
        if route is None:
            wanted = f"{vectors[name].width} values" if name in vectors else "frames"
            raise InputError(f"the data's {name} has {wanted}, but {env_name}'s {_sized(field)}. {_ADVICE}")
        routes[name] = route

    free = [field for field in fields if not any(field is taken for taken in named.values())]
    routes |= _only_camera([camera for camera in cameras if camera not in routes], free)
    routes |= _by_size([state for state in states if state.name not in routes], free)
    missing = [name for name in columns if name not in routes]
    if missing:
        wanted = " and ".join(f"{name} ({vectors[name].width} values)" if name in vectors else name for name in missing)
        given = ", and ".join(map(_sized, fields))
        raise InputError(f"cannot tell where {env_name} observes the data's {wanted}: its {given}. {_ADVICE}")
    return routes


def describe_routes(routes: Routes, states: Sequence[StateColumn], observations: ObservationLayout) -> str:
    """Say where each column lies, such as "state[0:2] is observation['agent_pos']"."""
    sizes = {field.name: math.prod(field.shape) for field in observations.fields}
    places = {name: route.field for name, route in routes.items()}
    for state in states:
        field, start = routes[state.name]
        if state.width < sizes[field]:
            places[state.name] += f"[{start}:{start + state.width}]"
    return "; ".join(f"{name} is {place}" for name, place in places.items())


def check_actions(layout: ChunkLayout, space: Space, env_name: str) -> None:
    """Refuse a space whose actions are not those of the demonstrations."""
    low, high, is_choice = value_ranges(space)
    if len(low) != len(layout.low):
        raise InputError(f"the data's actions have {len(layout.low)} values, but {env_name} takes {space}")
    names = [stored_name(ACTION, part.path) for part in action_parts(space)]
    if is_choice.tolist() != layout.is_choice or (
        set(names) == set(layout.action_columns) and names != layout.action_columns
    ):
        raise InputError(
            f"{env_name} takes {space}, but the policy assumed another kind or order of actions from the data. Run "
            "imitate with --env, so that it takes the env's action space."
        )
    shown_low = np.array(layout.low)
    shown_high = np.array(layout.high)
    excess = np.maximum(low - shown_low, shown_high - high)
    is_foreign = np.where(is_choice, excess > 0, (shown_low > high) | (shown_high < low))
    is_notable = excess > _NOTABLE_EXCESS * (shown_high - shown_low)
    if is_foreign.any() or is_notable.any():
        place = int(is_foreign.argmax() if is_foreign.any() else is_notable.argmax())
        cause = (
            f"Value {place} of the data's actions lies in [{shown_low[place]:g}, {shown_high[place]:g}], but "
            f"{env_name} takes [{low[place]:g}, {high[place]:g}]. Check that the data is in the env's units."
        )
        if is_foreign.any():
            raise InputError(cause)
        log.warning(f"{cause} The policy's actions are clipped.")


def is_camera(field: Field) -> bool:
    return field.image is not None and field.counts is None and field.image.channels in _CAMERA_CHANNELS


def _last_part(name: str) -> str:
    return re.split(r"[./]", name)[-1]


def _key(field: Field) -> str:
    return "/".join(map(str, field.path)) or OBSERVATION


def _sized(field: Field) -> str:
    return f"{field.name} has shape {field.shape}"


def _meant_input(key: str, columns: Mapping[str, str]) -> str:
    """Find an input by its name, or by a last part that only one has."""
    matches = [key] if key in columns else [name for name in columns if _last_part(name) == key]
    if len(matches) != 1:
        raise InputError(f"--env-keys: {unknown_name('column', key, columns)}")
    return matches[0]


def _field_by_key(key: str, fields: Sequence[Field]) -> Field:
    by_key = {_key(field): field for field in fields}
    if key not in by_key:
        raise InputError(f"--env-keys: {unknown_name('key', key, by_key)}")
    return by_key[key]


def _field_by_name(name: str, column: str, fields: Sequence[Field]) -> Field | None:
    """The field that a recording would store under this name, or else the only one whose key ends as it does."""
    exact = [field for field in fields if name == _key(field) or column == stored_name(OBSERVATION, field.path)]
    alike = exact or [field for field in fields if field.path and _last_part(_key(field)) == _last_part(column)]
    return alike[0] if len(alike) == 1 else None


def _vector_route(state: StateColumn, field: Field) -> Route | None:
    """A field may hold the whole column, or only the stretch that is read."""
    starts = {state.column_width: state.start, state.width: 0}
    size = math.prod(field.shape)
    return Route(field.name, starts[size]) if size in starts else None


def _camera_route(field: Field) -> Route | None:
    return Route(field.name) if is_camera(field) else None


def _only_camera(cameras: Sequence[str], fields: Sequence[Field]) -> Routes:
    images = [field for field in fields if is_camera(field)]
    return {cameras[0]: Route(images[0].name)} if len(cameras) == len(images) == 1 else {}


def _by_size(states: Sequence[StateColumn], fields: Sequence[Field]) -> Routes:
    """Lay the vectors side by side in an env's only vector. Failing that, give each the only field of its size."""
    vectors = [field for field in fields if not is_camera(field)]
    widths = [state.width for state in states]
    if len(vectors) == 1 and math.prod(vectors[0].shape) == sum(widths):
        return {state.name: Route(vectors[0].name, sum(widths[:index])) for index, state in enumerate(states)}
    routes = {}
    for state in states:
        fitting = [route for field in vectors if (route := _vector_route(state, field)) is not None]
        has_rival = any(other.width == state.width and other.column != state.column for other in states)
        if len(fitting) == 1 and not has_rival:
            routes[state.name] = fitting[0]
    is_one_to_one = len(set(routes.values())) == len(routes)
    return routes if is_one_to_one else {}
