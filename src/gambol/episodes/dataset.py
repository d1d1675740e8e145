"""A data set of episodes, whatever its format."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from gambol.config import values
from gambol.config.data import DataOptions, Size
from gambol.config.resolve import parse_group, parse_value
from gambol.episodes.cache import Cache
from gambol.episodes.clips import Clips, warn_of_short, whole_episodes
from gambol.episodes.files import reading
from gambol.episodes.formats import open_source
from gambol.episodes.pixels import frame_axes
from gambol.episodes.reader import Episode, Reader, miscounted
from gambol.episodes.source import Source, StoredEpisode
from gambol.errors import InputError, log, unknown_name
from gambol.spaces.description import rebuild

_LEAVE_OUT = ". --state and --camera choose what is read."


def open_episodes(path: str | os.PathLike[str], **options: Any) -> "Episodes":
    """Open a data set in place. Frames are read only when they are asked for.

    Args:
        path: An npz or video file, a folder of those or of images, or the folder of a LeRobot or Minari data set.
        options: The flags of `gambol inspect`: `camera`, `size`, `stride`, `state`, `actions_lead`, `pixel_range`,
            `max_pixels` and `max_gb`.
    """
    place, parsed = Path(parse_value(values.path, path, "path")), parse_group(DataOptions, options)
    return Episodes(place, open_source(place, parsed), parsed)


class Episodes:
    """`data[i]` reads a whole `Episode`, `frames` streams one, and `clips` samples from all.

    `lengths` counts each episode's frames, and `action_dim` an action's values, after the stride.
    """

    def __init__(self, path: Path, source: Source, options: DataOptions) -> None:
        self.path, self.format, self._source = path, source.format, source
        self.cameras, states = _choose_cameras(source, options.camera), _choose_states(source, options.state)
        if not self.cameras and not states:
            found = ", ".join(f"{name} {column.shape}" for name, column in source.columns.items())
            raise InputError(f"found no frames and no state in {path}" + f", whose rows are: {found}" * bool(found))
        present = _present(path, source.episodes, self.cameras)
        lengths = [_length(episode, [*self.cameras, *states], source.actions) for episode in present]
        self._stored = [(episode, length) for episode, length in zip(present, lengths, strict=True) if length]
        if not self._stored:
            raise InputError(f"every episode in {path} is empty")
        warn_of_short(len(present) - len(self._stored), len(present), "empty")
        self._reader = Reader(source, [episode for episode, _ in self._stored], self.cameras, states, options)
        self.lengths = [math.ceil(length / options.stride) for _, length in self._stored]
        self.fps = None if source.fps is None else source.fps / options.stride
        self.action_dim = options.stride * self._width(source.actions) or None
        self.state_names, self.state_dim = states, self._width(states) or None

    @property
    def size(self) -> Size | None:
        """The frames' (height, width)."""
        return self._reader.size if self.cameras else None

    @property
    def action_space(self) -> Space | None:
        """Of one stored step. Only gambol's own recordings say."""
        with reading(self._stored[0][0].path):
            return None if self._source.action_space is None else rebuild(self._source.action_space)

    @property
    def whole_actions(self) -> list[bool]:
        """For each of an action's values, whether it is stored as an integer or a truth value."""
        columns = [self._source.columns[name] for name in self._source.actions]
        flags = [column.dtype.kind != "f" for column in columns for _ in range(math.prod(column.shape))]
        return flags * self._reader.options.stride

    def resize(self, size: Size) -> None:
        """From now on, as if the data had been opened with this `size`."""
        self._reader.resize(size)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, index: int) -> Episode:
        frames = {camera: np.stack(list(self.frames(index, camera))) for camera in self.cameras}
        return replace(self.vectors(index), frames=frames)

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def vectors(self, index: int) -> Episode:
        """An episode without its frames."""
        return self._reader.vectors(*self._stored[index])

    def frames(self, index: int, camera: str | None = None) -> Iterator[np.ndarray]:
        """An episode's frames, each uint8 (H, W, 3), from the first camera unless another is named."""
        self._need_frames()
        if camera is not None and camera not in self.cameras:
            raise unknown_name("camera", camera, self.cameras)
        return self._reader.frames(*self._stored[index], camera or self.cameras[0])

    def clips(self, length: int, *, quiet: bool = False) -> Clips:
        """All stretches of `length` frames. The first call builds a cache on disk, which later ones reuse."""
        self._need_frames()
        length = parse_value(values.whole(1, 10**6), length, "length")
        spans = whole_episodes(self.lengths, length, self.path)
        return Clips(Cache(self.path, self._reader, self._stored, quiet), spans, length)

    def _need_frames(self) -> None:
        if not self.cameras:
            raise InputError(f"{self.path} has no frames" if not self._source.cameras else "no camera was chosen")

    def _width(self, names: Sequence[str]) -> int:
        return sum(math.prod(self._source.columns[name].shape) for name in names)


def _choose_cameras(source: Source, wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        if len(source.cameras) > 1:
            log.warning(f"Taking the camera {source.cameras[0]}; --camera also offers {', '.join(source.cameras[1:])}.")
        return source.cameras[:1]
    by_name = [
        name for name, column in source.columns.items() if frame_axes(column.shape) and name not in source.cameras
    ]
    return _find("camera", wanted, [*source.cameras, *by_name])


def _choose_states(source: Source, wanted: Sequence[str] | None) -> list[str]:
    vectors = [name for name in source.columns if name not in source.cameras]
    return source.states if wanted is None else _find("state vector", wanted, vectors)


def _find(kind: str, wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """By the whole name, or by a last part that only one has, such as "top" for "observation.images.top"."""
    found = []
    for name in wanted:
        matches = [name] if name in names else [full for full in names if full.endswith((f".{name}", f"/{name}"))]
        if len(matches) != 1:
            raise unknown_name(kind, name, names) if names else InputError(f"the data has no {kind}")
        found += matches
    return list(dict.fromkeys(found))


def _present(path: Path, episodes: Sequence[StoredEpisode], cameras: Sequence[str]) -> list[StoredEpisode]:
    """The episodes whose files are all there."""
    present, missing = [], []
    for episode in episodes:
        absent = [file for file in episode.files(cameras) if not file.exists()]
        missing += absent[:1]
        present += [] if absent else [episode]
    if not present:
        raise InputError(f"no episode of {path} can be read" + (f": {missing[0]} is missing" if missing else ""))
    if missing:
        log.warning(
            f"Reading {len(present):,} of {len(episodes):,} episodes. The rest lack files, such as {missing[0]}."
        )
    for file in dict.fromkeys(file for episode in present for file in episode.files(cameras)):
        with reading(file):  # finds Git LFS pointers now, not midway
            pass
    return present


def _length(episode: StoredEpisode, with_frames: Sequence[str], between: Sequence[str]) -> int:
    names = [*with_frames, *between]
    counts = episode.counts(names)
    for name, count in zip(names, counts, strict=True):
        if count != counts[0] and not (name in between and count == counts[0] - 1):
            raise miscounted(episode, name, count, counts[0], "" if name in between else _LEAVE_OUT)
    return counts[0]
