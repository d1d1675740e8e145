"""Read a stored episode as gambol's: N + 1 frames of one size, and N actions that each lead to the next."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from gambol.config.data import DataOptions, Size
from gambol.episodes.pixels import frame_axes, guess_range, to_rgb
from gambol.episodes.source import Source, StoredEpisode
from gambol.errors import InputError, log
from gambol.frames import resize
from gambol.storage import DamagedFileError

_EPISODES_TO_GUESS_FROM, _FRAMES_TO_GUESS_FROM = 8, 256


@dataclass(frozen=True)
class Episode:
    """What a data set lacks is None."""

    frames: dict[str, np.ndarray]  # by camera: uint8 (N + 1, H, W, 3)
    actions: np.ndarray | None  # float32 (N, action_dim); action t leads from frame t to frame t + 1
    states: np.ndarray | None  # float32 (N + 1, state_dim)
    rewards: np.ndarray | None  # float32 (N,)
    terminated: np.ndarray | None  # bool (N,)
    seed: int | None = None


class Reader:
    """It knows the choices that hold for a whole data set, and says once what it had to assume."""

    def __init__(
        self,
        source: Source,
        episodes: Sequence[StoredEpisode],
        cameras: list[str],
        states: list[str],
        options: DataOptions,
    ) -> None:
        self.source, self.cameras, self.states, self.options = source, cameras, states, options
        self._some = episodes[:: math.ceil(len(episodes) / _EPISODES_TO_GUESS_FROM)]
        self._ranges = {camera: self._value_range(camera) for camera in cameras}
        self._has_resized = options.size is not None

    @cached_property
    def size(self) -> Size:
        if self.options.size is not None:
            return self.options.size
        height, width, _ = next(self._rgb(self._some[0], self.cameras[0], 1)).shape
        return height, width

    def resize(self, size: Size) -> None:
        self.size, self._has_resized = size, True

    @cached_property
    def actions_lead(self) -> str:
        """How to read as many actions as frames."""
        if known := self.options.actions_lead or self.source.actions_lead:
            return known
        names = [name for name in self.source.actions if self.source.columns[name].dtype.kind == "f"]
        starts = [np.hstack([self._table(episode, name)[:2] for name in names]) for episode in self._some if names]
        is_padded = bool(starts) and all(len(rows) and not rows[0].any() and rows[1:].any() for rows in starts)
        lead, other = ("to", "from") if is_padded else ("from", "to")
        log.warning(
            f"There are as many actions as frames{', and the first is zero' * is_padded}. Assuming that action t "
            f"leads {lead} frame t; if not, give --actions-lead {other}."
        )
        return lead

    def frames(self, episode: StoredEpisode, length: int, camera: str) -> Iterator[np.ndarray]:
        """Every `stride`-th of the `length` stored frames."""
        for frame in self._rgb(episode, camera, self.options.stride, length):
            if frame.shape[:2] != self.size and not self._has_resized:
                self._has_resized = True
                log.warning(f"Frames differ in size, and are resized to the first's, {self.size[0]}×{self.size[1]}.")
            yield frame if frame.shape[:2] == self.size else resize(frame, *self.size)

    def vectors(self, episode: StoredEpisode, length: int) -> Episode:
        """All but the frames."""
        source, stride = self.source, self.options.stride
        steps = (length - 1) // stride

        def between_frames(*names: str | None) -> np.ndarray | None:
            """(steps, stride, width)"""
            parts = [self.lined_up(episode, length, name, self._table(episode, name)) for name in names if name]
            return (
                np.hstack(parts)[: steps * stride].reshape(steps, stride, sum(part.shape[1] for part in parts))
                if parts
                else None
            )

        actions, rewards, ends = (
            between_frames(*names) for names in (source.actions, [source.rewards], [source.terminations])
        )
        return Episode(
            {},
            None if actions is None else actions.reshape(steps, stride * actions.shape[2]),
            np.hstack([self._table(episode, name)[::stride] for name in self.states]) if self.states else None,
            None if rewards is None else rewards.sum(axis=(1, 2)),
            None if ends is None else ends.max(axis=(1, 2)) > 0,
            episode.seed(),
        )

    def lined_up(self, episode: StoredEpisode, length: int, name: str, rows: np.ndarray) -> np.ndarray:
        """One row for each step between `length` frames."""
        if len(rows) not in (length - 1, length):
            raise miscounted(episode, name, len(rows), length)
        return rows if len(rows) < length else rows[1:] if self.actions_lead == "to" else rows[:-1]

    def _table(self, episode: StoredEpisode, name: str) -> np.ndarray:
        values, shape = episode.array(name), self.source.columns[name].shape
        if values.dtype.kind not in "fiub" or not values.ndim or values.size != len(values) * math.prod(shape):
            raise InputError(
                f"{episode.path}: {name} has rows of {values.dtype} {values.shape[1:]}, and the data set's are {shape}"
            )
        with np.errstate(over="ignore"):
            values = values.reshape(len(values), math.prod(shape)).astype(np.float32)
        if not (finite := np.isfinite(values)).all():
            raise InputError(f"{episode.path}: row {finite.all(axis=1).argmin()} of {name} holds {values[~finite][0]}")
        return values

    def _rgb(self, episode: StoredEpisode, camera: str, stride: int, length: int | None = None) -> Iterator[np.ndarray]:
        count, is_array = 0, camera in self.source.columns
        for count, row in enumerate(islice(episode.rows(camera), length and length + 1), 1):
            if is_array and (row.dtype.kind not in "fiub" or frame_axes(row.shape) is None):
                raise InputError(f"{episode.path}: {camera} has rows of {row.dtype} {row.shape}, which are no frames")
            if (count - 1) % stride == 0 and count <= (length or count):
                yield to_rgb(row, self._ranges[camera], episode.path)
        if count != (length or max(count, 1)):
            raise DamagedFileError(
                f"{episode.path} is damaged: it declares {length or 'some'} frames, and gave {count}"
            )

    def _value_range(self, camera: str) -> tuple[float, float]:
        column = self.source.columns.get(camera)
        if column is not None and column.shape[:1] == (4,) and frame_axes(column.shape) == (1, 2):
            log.warning(f"{camera} has four channels first. Reading them as RGBA, not as a stack of grey frames.")
        if self.options.pixel_range is not None or column is None or column.dtype.kind != "f":
            return self.options.pixel_range or (0.0, 255.0)
        rows = chain.from_iterable(islice(episode.rows(camera), _FRAMES_TO_GUESS_FROM) for episode in self._some)
        found = guess_range(row for row in rows if row.dtype.kind == "f" and row.size)
        if found == (0, 1):  # a bright scene in [-1, 1], or a black one in 0…255, would look the same
            log.warning(f"Reading the floats of {camera} as 0 for black and 1 for white; --pixel-range changes that.")
        return found or (0.0, 255.0)


def miscounted(episode: StoredEpisode, name: str, count: int, length: int, cure: str = "") -> InputError:
    return InputError(f"{episode.path} has {count:,} rows of {name} for {length:,} frames{cure}")
