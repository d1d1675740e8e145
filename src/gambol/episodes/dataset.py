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
from gambol.episodes.alignment import miscounted
from gambol.episodes.appending import append_episode
from gambol.episodes.cache import Cache
from gambol.episodes.clips import Clips, warn_of_short, whole_episodes
from gambol.episodes.files import reading, reading_metadata
from gambol.episodes.formats import open_source
from gambol.episodes.pixels import frame_axes, why_no_picture
from gambol.episodes.reader import Episode, Reader
from gambol.episodes.source import Source, StoredEpisode, find_columns
from gambol.errors import InputError, log, unknown_name
from gambol.spaces.description import rebuild

_MAX_CLIP_LENGTH = 10**6


def open_episodes(path: str | os.PathLike[str], **options: Any) -> "Episodes":
    """Open a data set in place. Frames are read only when they are asked for.

    Args:
        path: An npz, video, zarr or robomimic file, a folder of those or of images, or the folder of a LeRobot or
            Minari data set. An address hf://datasets/OWNER/NAME is downloaded first.
        options: The flags of `gambol inspect`: `camera`, `size`, `stride`, `state`, `action`, `actions_lead`,
            `rewards_lead`, `pixel_range`, `max_pixels` and `max_gb`.
    """
    place = parse_value(values.data_path, path, "path")
    parsed = parse_group(DataOptions, options)
    return Episodes(place, open_source(place, parsed), parsed)


class Episodes:
    """A data set: `data[i]` reads a whole `Episode`, `frames` streams one, and `clips` samples from all.

    `lengths` counts each episode's frames, and `action_dim` an action's values, after the stride. `source`, `stored`
    and `reader` give gambol's own modules the columns as the format stores them.
    """

    def __init__(self, path: Path, source: Source, options: DataOptions) -> None:
        self.path = path
        self.source = source
        self.format = source.format
        self.cameras = _choose_cameras(source, options.camera)
        self.state_names = _choose_states(source, options.state)
        if not self.cameras and not self.state_names:
            raise _nothing_to_read(path, source)
        if not source.cameras and options.camera is None:
            for reason in _reasons_for_no_frames(source):
                log.warning(f"Reading no frames: {reason}.")

        present = _present(path, source.episodes, self.cameras)
        counted = [(episode, self._count_frames(episode)) for episode in present]
        self.stored = [(episode, length) for episode, length in counted if length]
        if not self.stored:
            raise InputError(f"every episode in {path} is empty")
        warn_of_short(len(present) - len(self.stored), len(present), "empty")

        self.reader = Reader(source, self.stored, self.cameras, self.state_names, options)
        self.lengths = [math.ceil(length / options.stride) for _, length in self.stored]
        self.fps = None if source.fps is None else source.fps / options.stride
        self.action_dim = options.stride * source.width(source.actions) or None
        self.state_dim = source.width(self.state_names) or None

    @property
    def size(self) -> Size | None:
        """The frames' (height, width)."""
        return self.reader.size if self.cameras else None

    @property
    def action_space(self) -> Space | None:
        """The space of one stored action. Only gambol's own recordings say."""
        if self.source.action_space is None:
            return None
        first_episode, _ = self.stored[0]
        with reading_metadata(first_episode.path):
            return rebuild(self.source.action_space)

    @property
    def whole_actions(self) -> list[bool]:
        """For each of an action's values, whether it is stored as an integer or a truth value."""
        columns = [self.source.columns[name] for name in self.source.actions]
        flags = [column.dtype.kind != "f" for column in columns for _ in range(column.width)]
        return flags * self.reader.options.stride

    def resize(self, size: Size) -> None:
        """Read frames from here on as if the data had been opened with this `size`."""
        self.reader.resize(size)

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: int) -> Episode:
        frames = {camera: np.stack(list(self.frames(index, camera))) for camera in self.cameras}
        return replace(self.vectors(index), frames=frames)

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def vectors(self, index: int) -> Episode:
        """Read an episode without its frames."""
        episode, length = self.stored[index]
        return self.reader.vectors(episode, length)

    def frames(self, index: int, camera: str | None = None) -> Iterator[np.ndarray]:
        """Yield an episode's frames, each uint8 (H, W, 3), from the first camera unless another is named."""
        self.require_frames()
        if camera is not None and camera not in self.cameras:
            raise unknown_name("camera", camera, self.cameras)
        episode, length = self.stored[index]
        return self.reader.frames(episode, length, camera or self.cameras[0])

    def clips(self, length: int, *, quiet: bool = False) -> Clips:
        """Return all stretches of `length` frames or states. Episodes that the cache on disk lacks are added to it."""
        length = parse_value(values.whole(1, _MAX_CLIP_LENGTH), length, "length")
        spans = whole_episodes(self.lengths, length, self.path)
        return Clips(Cache(self.path, self.reader, self.stored, quiet=quiet), spans, length)

    def add_episode(self, episode: Episode) -> int:
        """Save an episode as a new file in this folder of npz files, and return its index.

        Give it as the folder stores its episodes, before any stride: with every camera, and with the default state.
        `Clips` made earlier stay as they are. The next call of `clips` caches this episode alone, and includes it.
        """
        stored = append_episode(self.path, self.source, episode, needed=[*self.cameras, *self.state_names])
        length = self._count_frames(stored)
        self.stored.append((stored, length))
        self.lengths.append(math.ceil(length / self.reader.options.stride))
        return len(self) - 1

    def require_frames(self) -> None:
        """Raise an `InputError` unless a camera is being read."""
        if not self.cameras:
            raise InputError(
                "no camera was chosen, and this needs frames. Name one with --camera."
                if self.source.cameras
                else f"{self.path} has no frames"
            )

    def _count_frames(self, episode: StoredEpisode) -> int:
        """Cameras and states have a row for each frame. Actions have as many, or one fewer."""
        per_frame = [*self.cameras, *self.state_names]
        counts = episode.counts([*per_frame, *self.source.actions])
        length = counts[0]
        for name, count in zip(per_frame, counts[: len(per_frame)], strict=True):
            if count != length:
                raise miscounted(episode, name, count, length, cure=". --state and --camera choose what is read.")
        for name, count in zip(self.source.actions, counts[len(per_frame) :], strict=True):
            if count not in (length - 1, length):
                raise miscounted(episode, name, count, length)
        return length


def _choose_cameras(source: Source, wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        if len(source.cameras) > 1:
            log.warning(f"Taking the camera {source.cameras[0]}; --camera also offers {', '.join(source.cameras[1:])}.")
        return source.cameras[:1]
    only_on_request = [name for name in source.vector_names() if frame_axes(source.columns[name].shape)]
    return find_columns("camera", wanted, [*source.cameras, *only_on_request])


def _choose_states(source: Source, wanted: Sequence[str] | None) -> list[str]:
    return source.states if wanted is None else find_columns("state vector", wanted, source.vector_names())


def _reasons_for_no_frames(source: Source) -> list[str]:
    reasons = (why_no_picture(name, column) for name, column in source.columns.items())
    return [reason for reason in reasons if reason is not None]


def _nothing_to_read(path: Path, source: Source) -> InputError:
    message = f"found no frames and no state in {path}"
    if source.columns:
        message += ", whose rows are: " + ", ".join(f"{name} {column.shape}" for name, column in source.columns.items())
    return InputError("; ".join([message, *_reasons_for_no_frames(source)]))


def _present(path: Path, episodes: Sequence[StoredEpisode], cameras: Sequence[str]) -> list[StoredEpisode]:
    """Return the episodes whose files are all there, with a notice of the rest."""
    present = []
    missing = []
    for episode in episodes:
        absent = [file for file in episode.files(cameras) if not file.exists()]
        if absent:
            missing.append(absent[0])
        else:
            present.append(episode)
    if not present:
        cause = f": {missing[0]} is missing" if missing else ""
        raise InputError(f"no episode of {path} can be read{cause}")
    if missing:
        log.warning(
            f"Reading {len(present):,} of {len(episodes):,} episodes. The rest lack files, such as {missing[0]}."
        )
    for file in dict.fromkeys(file for episode in present for file in episode.files(cameras)):
        with reading(file):  # finds Git LFS pointers at the start, not midway
            pass
    return present
