"""Clips of a fixed length: sampling them, and holding some out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.episodes.cache import VECTORS, Cache, camera_file, row_count
from gambol.errors import InputError, log

_EPISODE_PER_GAP = 50  # the gap before the held-out end of a single episode is at least a fiftieth of it


@dataclass(frozen=True)
class ClipBatch:
    """B clips of T frames. What a data set lacks is None."""

    frames: dict[str, np.ndarray]  # by camera: uint8 (B, T, H, W, 3)
    actions: np.ndarray | None  # float32 (B, T − 1, action_dim)
    states: np.ndarray | None  # float32 (B, T, state_dim)
    rewards: np.ndarray | None  # float32 (B, T − 1)
    terminated: np.ndarray | None  # bool (B, T − 1)
    episodes: np.ndarray  # (B,)
    starts: np.ndarray  # (B,), each clip's first frame in its episode


def warn_of_short(count: int, total: int, reason: str) -> None:
    """Say how many episodes were skipped, if any were."""
    if count:
        log.warning(f"Skipped {count:,} of {total:,} episodes, for being {reason}.")


def whole_episodes(lengths: Sequence[int], length: int, path: Path) -> np.ndarray:
    """Return the spans of the episodes that are long enough for a clip."""
    spans = np.array([(episode, 0, frames) for episode, frames in enumerate(lengths) if frames >= length])
    if not len(spans):
        raise InputError(f"a clip has {length} frames, and the longest episode of {path} has {max(lengths)}")
    warn_of_short(len(lengths) - len(spans), len(lengths), f"shorter than a clip of {length} frames")
    return spans


class Clips:
    """Every clip of `length` frames that lies within one of the `spans`, so that no clip crosses an episode.

    Each row of `spans` is an episode's number, a first frame, and one past the last frame.
    """

    def __init__(self, cache: Cache, spans: np.ndarray, length: int) -> None:
        self._cache = cache
        self.spans = spans
        self.length = length
        clips_per_span = spans[:, 2] - spans[:, 1] - length + 1
        self._first_clips = np.concatenate([[0], np.cumsum(clips_per_span)])

    def __len__(self) -> int:
        return int(self._first_clips[-1])

    @property
    def lengths(self) -> np.ndarray:
        """The number of frames in each episode of the whole data set."""
        return self._cache.lengths

    @property
    def digests(self) -> np.ndarray:
        """For each span, an integer that stands for the frames and actions of its episode."""
        return self._cache.digests[self.spans[:, 0]]

    def draws(self, seed: int = 0) -> np.ndarray:
        """For each span, return a number that is uniform in [0, 1), and depends only on its episode and the seed."""
        return np.array([np.random.default_rng([seed, digest]).random() for digest in self.digests.tolist()])

    def sample(self, count: int, generator: np.random.Generator) -> ClipBatch:
        """Sample clips with replacement. Each is as likely as any other."""
        return self.take(generator.integers(len(self), size=count))

    def take(self, indices: Sequence[int] | np.ndarray) -> ClipBatch:
        """Read clips by their number, which counts through the spans and then through time."""
        numbers = np.asarray(indices, np.int64).ravel()
        if ((numbers < 0) | (numbers >= len(self))).any():
            raise IndexError(f"clips are numbered from 0 to {len(self) - 1}")
        span_numbers = np.searchsorted(self._first_clips, numbers, side="right") - 1
        episodes = self.spans[span_numbers, 0]
        starts = self.spans[span_numbers, 1] + numbers - self._first_clips[span_numbers]

        frames = {
            camera: self._cache.read(camera_file(position), episodes, starts, self.length)
            for position, camera in enumerate(self._cache.cameras)
        }
        vectors = {name: self._read_vectors(name, episodes, starts, self.length) for name in VECTORS}
        return ClipBatch(frames, **vectors, episodes=episodes, starts=starts)

    def column(self, name: str, episode: int) -> np.ndarray | None:
        """Read a whole episode's "actions", "states", "rewards" or "terminated"."""
        rows = self._read_vectors(name, np.array([episode]), np.array([0]), self._cache.lengths[episode])
        return None if rows is None else rows[0]

    def rows(self, batch: ClipBatch) -> np.ndarray:
        """Return each frame's number in the whole data set, as (B, T)."""
        first_frames = self._cache.firsts[batch.episodes] + batch.starts
        return first_frames[:, None] + np.arange(self.length)

    def within(self, spans: np.ndarray) -> "Clips":
        """Return the clips of other spans of the same data."""
        return Clips(self._cache, spans, self.length)

    def split(self, held_out: float = 0.1, seed: int = 0) -> tuple["Clips", "Clips"]:
        """Return the clips to learn from, and those of the episodes that are held out. Neither is empty.

        An episode is held out with the chance `held_out`, by its own content and the seed alone. So adding, removing or
        renaming episodes moves no other across. Only while one side would be empty does the nearest episode stand in.
        A single episode gives up its end instead, behind a gap.
        """
        share = parse_value(values.real(0, 1, above=True), held_out, "held_out")
        if len(self.spans) == 1:
            return self._split_off_end(share)
        draws = self.draws(seed)
        order = np.argsort(draws, kind="stable")
        is_held = draws < share
        is_held[order[0]] = True
        is_held[order[-1]] = False
        return self.within(self.spans[~is_held]), self.within(self.spans[is_held])

    def _split_off_end(self, share: float) -> tuple["Clips", "Clips"]:
        episode, start, stop = self.spans[0].tolist()
        frames = stop - start
        gap = max(self.length, frames // _EPISODE_PER_GAP)
        held_frames = max(self.length, round(share * frames))
        if frames < self.length + gap + held_frames:
            raise InputError(
                f"one episode of {frames} frames is too short to hold out {share:.0%}: "
                f"that takes {held_frames} frames, a gap of {gap}, and {self.length} to learn from"
            )
        kept = np.array([(episode, start, stop - held_frames - gap)])
        held = np.array([(episode, stop - held_frames, stop)])
        return self.within(kept), self.within(held)

    def _read_vectors(self, name: str, episodes: np.ndarray, starts: np.ndarray, frames: int) -> np.ndarray | None:
        if name not in self._cache.columns:
            return None
        return self._cache.read(name, episodes, starts, row_count(name, frames))
