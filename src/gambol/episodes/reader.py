"""Read a stored episode as gambol's: N + 1 frames of one size, and N actions that each lead to the next."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from gambol.config.data import DataOptions, Size
from gambol.episodes.alignment import Alignment
from gambol.episodes.pixels import (
    BYTE_RANGE,
    ValueRange,
    fits_range,
    frame_axes,
    guess_range,
    is_grey,
    needs_range,
    to_rgb,
)
from gambol.episodes.source import NUMBER_KINDS, Source, StoredEpisode
from gambol.errors import InputError, log
from gambol.frames import resize
from gambol.storage import DamagedFileError

_EPISODES_TO_GUESS_FROM = 8
_FRAMES_TO_GUESS_FROM = 256  # of each of those episodes


@dataclass(frozen=True)
class Episode:
    """One episode of N steps. What a data set lacks is None."""

    frames: dict[str, np.ndarray]  # by camera: uint8 (N + 1, H, W, 3)
    actions: np.ndarray | None  # float32 (N, action_dim); action t leads from frame t to frame t + 1
    states: np.ndarray | None  # float32 (N + 1, state_dim)
    rewards: np.ndarray | None  # float32 (N,)
    terminated: np.ndarray | None  # bool (N,)
    seed: int | None = None


class Reader:
    """Reads episodes with the choices that hold for a whole data set, and says once what it had to assume.

    `stored` holds each episode with its number of stored frames.
    """

    def __init__(
        self,
        source: Source,
        stored: Sequence[tuple[StoredEpisode, int]],
        cameras: list[str],
        states: list[str],
        options: DataOptions,
    ) -> None:
        self.source = source
        self.cameras = cameras
        self.states = states
        self.options = options
        examples = stored[:: math.ceil(len(stored) / _EPISODES_TO_GUESS_FROM)]
        self.alignment = Alignment(source, examples, options)
        self._examples = [episode for episode, _ in examples]
        self._ranges: dict[str, ValueRange] = {}
        self._expects_resizing = options.size is not None
        self._clipped_cameras: set[str] = set()
        for camera in cameras:
            self._describe_array(camera)

    @cached_property
    def size(self) -> Size:
        """The (height, width) of all frames: as the options say, or else that of the first frame."""
        if self.options.size is not None:
            return self.options.size
        return self.stored_size(self.cameras[0])

    def stored_size(self, camera: str) -> Size:
        """The (height, width) of a camera's first frame, before any resizing."""
        height, width, _ = self._first_frame(camera).shape
        return height, width

    def resize(self, size: Size) -> None:
        self.size = size
        self._expects_resizing = True

    def settings(self) -> str:
        """Return text that holds every choice and guess on which the episodes' content depends."""
        source = self.source
        options = self.options
        for camera in self.cameras:
            self._first_frame(camera)  # settles the range
        frames = (self.cameras, self.size, sorted(self._ranges.items()), options.pixel_range) if self.cameras else ()
        vectors = [(name, source.columns[name].width) for name in (*self.states, *source.actions)]
        leads = (source.convention, options.actions_lead, options.rewards_lead, self.alignment.padded_first)
        return repr((frames, self.states, vectors, source.outcomes(), leads, options.stride))

    def frames(self, episode: StoredEpisode, length: int, camera: str) -> Iterator[np.ndarray]:
        """Yield every `stride`-th of an episode's `length` stored frames, as uint8 (H, W, 3)."""
        count = 0
        for row in islice(episode.rows(camera), length + 1):  # asking for one more shows if there are too many
            if count < length and count % self.options.stride == 0:
                yield self._resized(self._to_rgb(row, episode, camera))
            count += 1
        if count != length:
            raise DamagedFileError(f"{episode.path} is damaged: it declares {length} frames, and gave {count}")

    def vectors(self, episode: StoredEpisode, length: int) -> Episode:
        """Read all of an episode but its frames."""
        steps = self.alignment.steps(episode, length)
        return Episode(
            frames={},
            actions=steps.actions,
            states=self.alignment.states(episode, self.states) if self.states else None,
            rewards=steps.rewards,
            terminated=steps.terminated,
            seed=episode.seed(),
        )

    def _describe_array(self, camera: str) -> None:
        """Say at once what is assumed about a camera whose layout and type the format declares."""
        column = self.source.columns.get(camera)
        if column is None:
            return
        if column.shape[:1] == (4,) and frame_axes(column.shape) == (1, 2):
            log.warning(f"{camera} has four channels first. Reading them as RGBA, not as a stack of grey frames.")
        if column.dtype.kind == "f":
            self._value_range(camera)

    def _first_frame(self, camera: str) -> np.ndarray:
        episode = self._examples[0]
        for row in episode.rows(camera):
            return self._to_rgb(row, episode, camera)
        raise DamagedFileError(f"{episode.path} is damaged: it declares some frames, and gave 0")

    def _resized(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape[:2] == self.size:
            return frame
        if not self._expects_resizing:
            self._expects_resizing = True
            log.warning(f"Frames differ in size, and are resized to the first's, {self.size[0]}×{self.size[1]}.")
        return resize(frame, *self.size)

    def _to_rgb(self, row: np.ndarray, episode: StoredEpisode, camera: str) -> np.ndarray:
        if row.dtype.kind not in NUMBER_KINDS or frame_axes(row.shape) is None:
            raise InputError(f"{episode.path}: {camera} has rows of {row.dtype} {row.shape}, which are not frames")
        if not needs_range(row):
            return to_rgb(row, BYTE_RANGE, episode.path)
        value_range = self._value_range(camera, row)
        if self.options.pixel_range is not None and is_grey(row.shape) and not fits_range(row, value_range):
            row = self._clipped(row, value_range, camera)
        return to_rgb(row, value_range, episode.path)

    def _value_range(self, camera: str, *seen: np.ndarray) -> ValueRange:
        """Return the user's range, or else a guess from the example episodes and from the frames just `seen`."""
        if self.options.pixel_range is not None:
            return self.options.pixel_range
        if camera not in self._ranges:
            starts = (islice(episode.rows(camera), _FRAMES_TO_GUESS_FROM) for episode in self._examples)
            rows = chain(chain.from_iterable(starts), seen)
            wide_rows = (row for row in rows if row.dtype.kind in NUMBER_KINDS and needs_range(row))
            self._ranges[camera] = guess_range(wide_rows, camera)
        return self._ranges[camera]

    def _clipped(self, row: np.ndarray, value_range: ValueRange, camera: str) -> np.ndarray:
        """A depth map has holes and far walls, so the range that a user gives for it is a window."""
        if camera not in self._clipped_cameras:
            self._clipped_cameras.add(camera)
            log.warning(f"{camera} has values outside --pixel-range. They become black or white, and NaN is black.")
        black, white = value_range
        return np.nan_to_num(row.astype(np.float64), nan=black).clip(black, white)
