"""Add an episode to a folder of npz files, under the names and types that the folder uses."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gambol.episodes.npz import NpzSource
from gambol.episodes.npz_file import NpzFile
from gambol.episodes.reader import Episode
from gambol.episodes.source import NUMBER_KINDS, Source
from gambol.episodes.writer import Recording
from gambol.errors import InputError

_NUMBERED_STEM = re.compile(r"(.*_)(\d{6})")  # as `gambol record` names its files


def append_episode(folder: Path, source: Source, episode: Episode, *, needed: Sequence[str]) -> NpzFile:
    """Write the episode into a new file that sorts last. If it does not fit the data, nothing is written.

    `needed` names the columns that the open data set reads.
    """
    if not isinstance(source, NpzSource) or not folder.is_dir() or source.files[0].path.suffix.lower() != ".npz":
        raise InputError(f"episodes can be added to a folder of npz files, and {folder} is not one")
    arrays = _stored_arrays(source, episode)
    for name in needed:
        if name not in arrays:
            raise InputError(f"cannot add an episode while {name} is read: it is not part of the default state")

    files = source.files
    recording = Recording(files[-1].path.parent, files[0].description())
    with recording.claimed(alone=False):
        path = _next_path(files[-1].path)
        recording.write(path.name, arrays, seed=episode.seed)
    added = NpzFile(path, files[0].limits)
    files.append(added)
    return added


def _next_path(last: Path) -> Path:
    numbered = _NUMBERED_STEM.fullmatch(last.stem)
    prefix = numbered[1] if numbered else f"{last.stem}_"
    number = int(numbered[2]) + 1 if numbered else 1
    while last.with_name(f"{prefix}{number:06d}.npz").exists():
        number += 1
    return last.with_name(f"{prefix}{number:06d}.npz")


def _stored_arrays(source: Source, episode: Episode) -> dict[str, np.ndarray]:
    """With one row fewer for the steps than for the frames, the file leaves no doubt about how they line up."""
    if set(episode.frames) != set(source.cameras):
        raise InputError(f"the episode's cameras are {list(episode.frames)}, and the data's are {source.cameras}")
    arrays = {camera: np.asarray(episode.frames[camera]) for camera in source.cameras}
    per_frame = [*arrays.values(), *([] if episode.states is None else [episode.states])]
    length = len(per_frame[0]) if per_frame else 0
    if length < 2:
        raise InputError("an episode needs at least one step, and so two frames or states")
    for camera, frames in arrays.items():
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[::3] != (length, 3) or not frames.size:
            raise InputError(f"the frames of {camera} are {frames.dtype} {frames.shape}, not uint8 ({length}, H, W, 3)")

    steps = length - 1
    ends = source.terminations or source.discounts
    arrays |= _split_into_columns(source, "states", episode.states, source.states, rows=length)
    arrays |= _split_into_columns(source, "actions", episode.actions, source.actions, rows=steps)
    arrays |= _split_into_columns(source, "rewards", episode.rewards, _listed(source.rewards), rows=steps)
    arrays |= _split_into_columns(source, "terminated", episode.terminated, _listed(ends), rows=steps)
    if ends is not None and arrays[ends][:-1].any():
        raise InputError("the episode is terminated before its last step")
    if source.discounts is not None:
        arrays[source.discounts] = 1 - arrays[source.discounts]
    if source.truncations is not None:
        arrays[source.truncations] = np.zeros((steps, *source.columns[source.truncations].shape), bool)
    return arrays


def _listed(name: str | None) -> list[str]:
    return [] if name is None else [name]


def _split_into_columns(
    source: Source, kind: str, given: np.ndarray | None, names: Sequence[str], *, rows: int
) -> dict[str, np.ndarray]:
    """Undo the flattening: cut (rows, width) into the columns that lie side by side in it."""
    if given is None and not names:
        return {}
    if given is None:
        raise InputError(f"the episode has no {kind}, and the data has them in every episode")
    if not names:
        raise InputError(f"the episode has {kind}, and the data has none")
    values = np.asarray(given)
    width = source.width(names)
    if values.shape[:1] != (rows,) or values.size != rows * width:
        raise InputError(f"the episode's {kind} have the shape {values.shape}, and the data needs ({rows}, {width})")
    if values.dtype.kind not in NUMBER_KINDS or not np.isfinite(values).all():
        raise InputError(f"the episode's {kind} are not all finite numbers")

    arrays = {}
    remaining = values.reshape(rows, width)
    for name in names:
        column = source.columns[name]
        part = remaining[:, : column.width].reshape(rows, *column.shape)
        remaining = remaining[:, column.width :]
        arrays[name] = part.astype(column.dtype)
        if column.dtype.kind != "f" and (arrays[name] != part).any():
            raise InputError(f"the episode's {kind} do not fit {name}, which the data stores as {column.dtype}")
    return arrays
