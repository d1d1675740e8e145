"""The npz format: which arrays are frames, actions, rewards and ends, and whose convention lines them up.

    Writer                  Actions   Rewards   Ends   Known by
    gambol record           one row fewer than frames
    DrQ-v2                  to        to        to     a first action of zeros; `discount` is 0 at an end
    DreamerV2               to        to        to     `is_first`, and a first action of zeros
    DreamerV3               from      to        to     `is_first`, and a first reward of 0
    RLDS                    from      from      to     `is_first`, and a first reward that is not 0
    Any other               from      from      from

"From" and "to" are explained in `alignment.py`, which also judges the actions' padding.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from gambol.config.values import whole
from gambol.episodes.alignment import is_padding
from gambol.episodes.boundaries import split_files
from gambol.episodes.files import reading_metadata
from gambol.episodes.markers import MARKERS
from gambol.episodes.names import ACTIONS, first_group, name_outcomes
from gambol.episodes.npz_file import IMAGE, NpzFile, pickled_objects
from gambol.episodes.pixels import colour_first, frame_axes, is_picture
from gambol.episodes.source import (
    FROM,
    NUMBER_KINDS,
    OBSERVATION,
    TO,
    Column,
    Convention,
    Limits,
    Source,
    StoredEpisode,
    first_of,
)
from gambol.errors import InputError, log

_FRAME_NAMES = (IMAGE, "images", "frames", "video", "pixels", "rgb", OBSERVATION, "observations", "obs", "arr_0")
_STATE_NAMES = ("state", "states", OBSERVATION, "observations", "obs")
_CERTAIN_NAMES = ("reward", "rewards", "terminated", "terminations", "is_terminal")
_LEAST_PICTURE_SIDE = 16
_DREAMER_FLAGS = ("is_first", "is_last", "is_terminal")
_EPISODES_TO_JUDGE = 8
_MOST_STEPS_PER_ROW = 10_000


@dataclass
class NpzSource(Source):
    """A source that also knows its files, so that another can be added."""

    files: list[NpzFile] = field(default_factory=list)


def open_npz(paths: Sequence[Path], limits: Limits) -> Source:
    """Open npz or npy files. The first decides which arrays play which part."""
    files = [NpzFile(path, limits) for path in paths]
    headers = files[0].headers()
    columns = {
        name: Column(header.shape[1:], header.dtype)
        for name, header in headers.items()
        if header.shape and header.dtype.kind in NUMBER_KINDS
    }
    actions = first_group(ACTIONS, list(columns))
    cameras = _find_cameras(columns, actions)
    source = NpzSource("npz", list(files), cameras, columns, actions=actions, files=files)

    description = files[0].description()
    if description is not None:
        with reading_metadata(paths[0]):
            source.format = "gambol recording"
            source.fps = float(description["fps"])
            source.action_space = dict(description["action_space"])
            source.observation_space = description.get("observation_space")
            source.env_steps_per_row = whole(1, _MOST_STEPS_PER_ROW)(description.get("env_steps_per_row", 1))
            # An observation that looks like frames may be a table, a grid of codes or a stack of grey frames.
            source.cameras = [name for name in cameras if name in description["cameras"]]

    pickled = [name for name, header in headers.items() if header.dtype.hasobject]
    if pickled:
        if not source.cameras or {*ACTIONS, *_FRAME_NAMES} & set(pickled):
            raise pickled_objects(paths[0], pickled)
        log.warning(f"{paths[0]}: leaving out the pickled objects under {', '.join(pickled)}.")

    _find_vectors(source, row_counts={name: headers[name].shape[0] for name in columns})
    per_frame = [*source.cameras, *source.states]
    if description is None and per_frame:
        if source.cameras:
            _refuse_one_picture(paths[0], source.cameras[0], headers[source.cameras[0]].shape)
        _warn_of_a_batch(paths[0], source)
        if columns.keys() & MARKERS:
            source.episodes = split_files(files, per_frame[0], source.actions)
        source.convention = _convention(source, per_frame[0])
    return source


def _refuse_one_picture(path: Path, name: str, shape: tuple[int, ...]) -> None:
    """One colour picture would otherwise pass for an episode of grey frames that are three pixels wide."""
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_PICTURE_SIDE:
        raise InputError(
            f"{path}: {name} {shape} is one picture, and a file must hold a whole episode. "
            "Stack the frames along a first axis, or save them as image files."
        )


def _warn_of_a_batch(path: Path, source: Source) -> None:
    """Rewards and actions that share a second axis may be those of several agents, envs or episodes."""
    if source.rewards is None or not source.actions or source.columns[source.rewards].width == 1:
        return
    count = source.columns[source.rewards].shape[0]
    if source.columns[source.actions[0]].shape[:1] == (count,):
        log.warning(
            f"{path} has {count:,} rewards and actions in each row. Reading a row as one step, and summing its "
            "rewards; if an axis counts envs or episodes, save each episode as a file of its own."
        )


def _find_cameras(columns: Mapping[str, Column], actions: Sequence[str]) -> list[str]:
    """Arrays with a usual name for frames come first, and may be of any size."""
    named = [name for name in _FRAME_NAMES if name in columns and _is_named_picture(name, columns[name])]
    others = [name for name, column in columns.items() if is_picture(column) and name not in (*named, *actions)]
    return colour_first({name: columns[name].shape for name in (*named, *others)})


def _is_named_picture(name: str, column: Column) -> bool:
    if name in _STATE_NAMES:
        return is_picture(column)
    return frame_axes(column.shape) is not None


def _find_vectors(source: Source, row_counts: Mapping[str, int]) -> None:
    """Name the state, the reward and the end. Most names count only with a row for each step."""
    vectors = [name for name in source.vector_names() if len(source.columns[name].shape) <= 2]
    source.states = first_group(_STATE_NAMES, vectors)
    frames = max((row_counts[name] for name in (*source.cameras, *source.states)), default=0)
    per_step = [name for name in vectors if row_counts[name] in (frames - 1, frames)]
    name_outcomes(source, [name for name in vectors if name in per_step or name in _CERTAIN_NAMES])
    if source.terminations is None:
        source.discounts = first_of(["discount"], per_step)


def _convention(source: Source, frames_name: str) -> Convention:
    """Dreamer and RLDS share their flags, which describe the frame of their own row. They differ in the reward."""
    if not source.columns.keys() & _DREAMER_FLAGS:
        return Convention()
    ends = TO if source.terminations in (None, "is_terminal") else None
    if source.rewards is None:
        return Convention(ends=ends)
    first_rewards = islice(_first_rewards(source.episodes, source.rewards, frames_name), _EPISODES_TO_JUDGE)
    pays_on_arrival = all(is_padding(reward) for reward in first_rewards)
    return Convention(rewards=TO if pays_on_arrival else FROM, ends=ends)


def _first_rewards(episodes: Sequence[StoredEpisode], name: str, frames_name: str) -> Iterator[np.ndarray]:
    """Yield the reward in the row of each reset. An episode with a row fewer than frames has no such row."""
    for episode in episodes:
        rewards, frames = episode.counts([name, frames_name])
        if episode.starts_at_reset and rewards == frames:
            yield from islice(episode.rows(name), 1)
