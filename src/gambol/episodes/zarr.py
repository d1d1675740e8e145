"""zarr replay buffers, as Diffusion Policy and UMI write them.

Each array in `data/` holds all episodes end to end, and `meta/episode_ends` gives one past the last row of each. A row
holds an observation and the action taken from it. The frame that follows an episode's last row is not stored.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gambol.episodes.markers import check_episode_ends
from gambol.episodes.names import ACTIONS, first_group, name_outcomes
from gambol.episodes.pixels import colour_first, frame_axes, is_picture
from gambol.episodes.source import FROM, Convention, Limits, Source, StoredEpisode
from gambol.episodes.zarr_store import Store, ZarrArray
from gambol.errors import InputError, log

_CONVENTION = Convention(actions=FROM, rewards=FROM, ends=FROM)
_EPISODE_ENDS = "meta/episode_ends"
_STATE_NAMES = ("state", "obs", "agent_pos", "states", "observation", "observations")
_ROBOT_STATE = re.compile(r"robot\d*_(eef_pos|eef_pose|eef_rot_axis_angle|gripper_width)")


class ZarrEpisode(StoredEpisode):
    """The rows from `start` to just before `stop` of a store's arrays."""

    def __init__(self, path: Path, arrays: Mapping[str, ZarrArray], start: int, stop: int) -> None:
        self.path = path
        self._arrays = arrays
        self._start = start
        self._stop = stop

    def files(self, names: Sequence[str]) -> list[Path]:
        return []  # which chunks must exist is not known, so they are checked as they are read

    def stamp(self, names: Sequence[str]) -> str:
        chunks = [self._array(name).stamp(self._start, self._stop) for name in names]
        return f"{self.path.name}:{self._start}:{self._stop}:{chunks}"

    def counts(self, names: Sequence[str]) -> list[int]:
        for name in names:
            array = self._array(name)
            array.check(self._stop - self._start)
            if array.shape[0] < self._stop:
                raise InputError(f"{array.path} has {array.shape[0]:,} rows, and an episode ends at {self._stop:,}")
        return [self._stop - self._start] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        self.counts([name])
        return self._array(name).rows(self._start, self._stop)

    def _array(self, name: str) -> ZarrArray:
        if name not in self._arrays:
            raise InputError(f"{self.path} has no {name}, which the first store has")
        return self._arrays[name]


def is_zarr(path: Path) -> bool:
    """Whether this is the folder of a zarr group, or is named as a store."""
    if path.name.lower().endswith((".zarr", ".zarr.zip")):
        return True
    return (path / ".zgroup").exists() or (path / "zarr.json").exists()


def open_zarr(paths: Sequence[Path], limits: Limits) -> Source:
    """Open the episodes of these stores. The first decides which arrays play which part."""
    stores = [_open_store(path, limits) for path in paths]
    first_arrays, _ = stores[0]
    columns = {name: array.column for name, array in first_arrays.items() if array.column is not None}
    actions = first_group(ACTIONS, list(columns))
    pictures = {name: column.shape for name, column in columns.items() if is_picture(column) and name not in actions}
    vectors = [name for name in columns if name not in pictures and len(columns[name].shape) <= 2]
    source = Source(
        format="zarr",
        episodes=[episode for _, episodes in stores for episode in episodes],
        cameras=colour_first(pictures),
        columns=columns,
        actions=actions,
        states=first_group(_STATE_NAMES, vectors) or [name for name in vectors if _ROBOT_STATE.fullmatch(name)],
        convention=_CONVENTION,
    )
    name_outcomes(source, vectors)
    for arrays, _ in stores:
        for name in arrays.keys() & source.outcomes():
            arrays[name].expects_every_chunk = False
    return source


def _open_store(path: Path, limits: Limits) -> tuple[dict[str, ZarrArray], list[ZarrEpisode]]:
    store = Store(path)
    root = store.find(_EPISODE_ENDS)
    if root is None:
        raise InputError(
            f"{path} has no array {_EPISODE_ENDS}, so it is not a zarr store as Diffusion Policy and UMI write them"
        )
    found = [ZarrArray(store, key, limits, group=f"{root}data") for key in store.arrays_in(f"{root}data")]
    arrays = {array.name: array for array in found if array.column is not None}
    others = [array for array in found if array.name not in arrays]
    for array in others:
        if array.name in ACTIONS or frame_axes(array.shape[1:]) is not None:
            raise _no_numbers(array)
    if others:
        log.warning(f"{path}: leaving out {', '.join(array.name for array in others)}, for holding no rows of numbers.")
    if not arrays:
        raise InputError(f"{path} has no arrays of numbers in data/")

    rows = max(array.shape[0] for array in arrays.values())
    ends = _read_episode_ends(store, root, limits)
    check_episode_ends(path, ends, rows)
    if len(ends) and ends[-1] < rows:
        log.warning(f"Leaving out the last {rows - ends[-1]:,} rows of {path}, which belong to no finished episode.")
    return arrays, [ZarrEpisode(path, arrays, start, stop) for start, stop in pairwise([0, *ends.tolist()])]


def _read_episode_ends(store: Store, root: str, limits: Limits) -> np.ndarray:
    keys = [key for key in store.arrays_in(f"{root}meta") if key.startswith(f"{root}{_EPISODE_ENDS}/")]
    array = ZarrArray(store, keys[0], limits, group=f"{root}meta")
    if array.column is None:
        raise _no_numbers(array)
    array.check(array.shape[0])
    return np.array(list(array.rows(0, array.shape[0])), array.column.dtype)


def _no_numbers(array: ZarrArray) -> InputError:
    return InputError(f"{array.path} is not an array of numbers, and gambol unpickles nothing")
