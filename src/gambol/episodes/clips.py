"""Clips of a fixed length: drawing them at random, and holding some out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.episodes.cache import VECTORS, Cache
from gambol.errors import InputError, log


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
    if count:
        log.warning(f"Skipped {count:,} of {total:,} episodes, for being {reason}.")


def whole_episodes(lengths: Sequence[int], length: int, path: Path) -> np.ndarray:
    """The spans of the episodes that hold a clip."""
    spans = np.array([(episode, 0, frames) for episode, frames in enumerate(lengths) if frames >= length])
    if not len(spans):
        raise InputError(f"a clip has {length} frames, and the longest episode of {path} has {max(lengths)}")
    warn_of_short(len(lengths) - len(spans), len(lengths), f"shorter than a clip of {length} frames")
    return spans


class Clips:
    """Every clip that lies within the `spans`: rows of an episode, a first frame and one past the last."""

    def __init__(self, cache: Cache, spans: np.ndarray, length: int) -> None:
        self._cache, self.spans, self.length = cache, spans, length
        self._firsts = np.r_[0, np.cumsum(spans[:, 2] - spans[:, 1] - length + 1)]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def digests(self) -> np.ndarray:
        """For each span, a number that stands for the content of its episode."""
        return self._cache.digests[self.spans[:, 0]]

    def within(self, spans: np.ndarray) -> "Clips":
        return Clips(self._cache, spans, self.length)

    def column(self, name: str, episode: int) -> np.ndarray | None:
        """A whole episode's actions, states, rewards or terminated."""
        rows = self._cache.lengths[episode] - (name != "states")
        is_there = name in self._cache.columns
        return self._cache.read(name, np.array([episode]), np.zeros(1, int), rows)[0] if is_there else None

    def rows(self, batch: ClipBatch) -> np.ndarray:
        """(B, T): each frame's number in the whole data set."""
        return (self._cache.firsts[batch.episodes] + batch.starts)[:, None] + np.arange(self.length)

    @property
    def lengths(self) -> np.ndarray:
        """Of all episodes of the data set."""
        return self._cache.lengths

    def sample(self, count: int, generator: np.random.Generator) -> ClipBatch:
        """Each clip is as likely as any other."""
        return self.take(generator.integers(len(self), size=count))

    def take(self, indices: Sequence[int] | np.ndarray) -> ClipBatch:
        """Clips by their number, in the order of episodes and then of time."""
        numbers, cache = np.asarray(indices, np.int64).ravel(), self._cache
        if ((numbers < 0) | (numbers >= len(self))).any():
            raise IndexError(f"clips are numbered from 0 to {len(self) - 1}")
        spans = np.searchsorted(self._firsts, numbers, side="right") - 1
        where = self.spans[spans, 0], self.spans[spans, 1] + numbers - self._firsts[spans]
        frames = {camera: cache.read(f"camera{at}", *where, self.length) for at, camera in enumerate(cache.cameras)}
        vectors = {
            name: cache.read(name, *where, self.length - (name != "states")) if name in cache.columns else None
            for name in VECTORS
        }
        return ClipBatch(frames, **vectors, episodes=where[0], starts=where[1])

    def split(self, held_out: float = 0.1, seed: int = 0) -> tuple["Clips", "Clips"]:
        """The clips to learn from, and those of a share of the episodes, at least one.

        A single episode gives up its end instead, behind a gap of a clip's length or a fiftieth of its own.
        """
        share = parse_value(values.real(0, 1, above=True), held_out, "held_out")
        if len(self.spans) > 1:
            count = min(max(1, round(share * len(self.spans))), len(self.spans) - 1)
            is_held = np.random.default_rng(seed).permutation(len(self.spans)) < count
            kept, held = self.spans[~is_held], self.spans[is_held]
        else:
            episode, start, stop = self.spans[0].tolist()
            gap, end = max(self.length, (stop - start) // 50), max(self.length, round(share * (stop - start)))
            if stop - start < self.length + gap + end:
                raise InputError(
                    f"one episode of {stop - start} frames is too short to hold out {share:.0%}: "
                    f"that takes {end} frames, a gap of {gap}, and {self.length} to learn from"
                )
            kept, held = np.array([[(episode, start, stop - end - gap)], [(episode, stop - end, stop)]])
        return self.within(kept), self.within(held)
