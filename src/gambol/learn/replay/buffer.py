"""The newest episodes of each env, as rows of named arrays."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gambol.storage import Tree

Arrays = dict[str, np.ndarray]
_HAS_STEP = "has_step"
_OPEN = -1  # stands for the last position of an episode that has not ended
_BOOKKEEPING_BYTES = 17  # of a row: its flag, and the two ends of its episode


class ColumnType(NamedTuple):
    """The shape and the type of one row's entry."""

    shape: tuple[int, ...]
    dtype: np.dtype | type


class Indices(NamedTuple):
    """Rows of a buffer. A position counts an env's rows from its very first, so it stays valid as the ring turns."""

    envs: np.ndarray
    positions: np.ndarray

    def at(self, positions: np.ndarray) -> "Indices":
        """Other positions in the same envs. `positions` may have further axes."""
        return Indices(self.envs.reshape(-1, *[1] * (positions.ndim - 1)), positions)

    def select(self, rows: np.ndarray) -> "Indices":
        return Indices(self.envs[rows], self.positions[rows])


def row_bytes(columns: Mapping[str, ColumnType]) -> int:
    """The memory that one row takes."""
    return _BOOKKEEPING_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in columns.values())


class ReplayBuffer:
    """A ring of `capacity` rows for each env, in which the oldest are overwritten.

    A row holds a state, and the step that was taken from it. An episode of N steps fills N + 1 rows, and the last of
    them has no step. So a step's next state is the row after it, and no state is stored twice.
    """

    def __init__(self, columns: Mapping[str, ColumnType], *, envs: int, capacity: int) -> None:
        self.capacity = capacity
        self.counts = np.zeros(envs, np.int64)  # of the rows that each env has ever added
        self._is_open = np.zeros(envs, bool)  # whether an env's next steps go on from its newest row
        self._arrays = {name: np.zeros((envs * capacity, *shape), dtype) for name, (shape, dtype) in columns.items()}
        self._arrays[_HAS_STEP] = np.zeros(envs * capacity, bool)
        self._first_positions = np.zeros(envs * capacity, np.int64)  # of each row's episode
        self._last_positions = np.zeros(envs * capacity, np.int64)

    @property
    def oldest(self) -> np.ndarray:
        """Each env's first position that has not been overwritten."""
        return np.maximum(self.counts - self.capacity, 0)

    @property
    def rows(self) -> int:
        return int((self.counts - self.oldest).sum())

    def extend(self, env: int, states: Arrays, steps: Arrays, *, ends_episode: bool) -> None:
        """Add N steps of one episode, with their N + 1 states. The first state of an open episode is there already."""
        first = int(self.counts[env])
        episode_start = first
        if self._is_open[env]:
            first -= 1
            episode_start = int(self._first_positions[self._addresses(env, first)])
        stop = first + len(next(iter(states.values())))
        addresses = self._addresses(env, np.arange(first, stop))
        for name, values in states.items():
            self._arrays[name][addresses] = values
        for name, values in steps.items():
            self._arrays[name][addresses[:-1]] = values
        self._arrays[_HAS_STEP][addresses[:-1]] = True
        self._arrays[_HAS_STEP][addresses[-1]] = False
        self._first_positions[addresses] = episode_start
        self._last_positions[addresses] = _OPEN
        self.counts[env] = stop
        self._is_open[env] = True
        if ends_episode:
            self.end_episode(env)

    def end_episode(self, env: int) -> None:
        """Make an env's newest row the last of its episode."""
        if not self._is_open[env]:
            return
        last = int(self.counts[env]) - 1
        first = max(int(self._first_positions[self._addresses(env, last)]), last + 1 - self.capacity)
        self._last_positions[self._addresses(env, np.arange(first, last + 1))] = last
        self._is_open[env] = False

    def read(self, name: str, indices: Indices) -> np.ndarray:
        return self._arrays[name].take(self._addresses(*indices), axis=0)

    def first_positions(self, indices: Indices) -> np.ndarray:
        """Where each row's episode starts, or else its oldest row that is left."""
        return np.maximum(self._first_positions[self._addresses(*indices)], self.oldest[indices.envs])

    def last_positions(self, indices: Indices) -> np.ndarray:
        """Where each row's episode ends, or for an episode under way, its newest row."""
        last = self._last_positions[self._addresses(*indices)]
        return np.where(last == _OPEN, self.counts[indices.envs] - 1, last)

    def draw(self, count: int, generator: np.random.Generator, *, history: int = 0, recency: float = 0.0) -> Indices:
        """Draw rows that have a step. The buffer must hold one.

        Args:
            history: How many rows before each must not have been overwritten.
            recency: A row's chance grows as this power of its place from the oldest. At 0 all are equally likely.
        """
        oldest = self.oldest
        lowest = np.where(oldest > 0, oldest + history, 0)
        sizes = self.counts - lowest
        indices = Indices(np.empty(count, np.int64), np.empty(count, np.int64))
        missing = np.arange(count)
        while len(missing):
            envs = sizes.cumsum().searchsorted(generator.integers(sizes.sum(), size=len(missing)), side="right")
            shares = generator.random(len(missing)) ** (1 / (1 + recency))
            positions = lowest[envs] + np.minimum((shares * sizes[envs]).astype(np.int64), sizes[envs] - 1)
            indices.envs[missing] = envs
            indices.positions[missing] = positions
            missing = missing[~self.read(_HAS_STEP, Indices(envs, positions))]
        return indices

    def has_steps(self) -> bool:
        return bool(self._arrays[_HAS_STEP].any())

    def export_since(self, counts: np.ndarray) -> Tree:
        """The rows added since the envs had these `counts`, and the last before, which may have gained a step."""
        starts = np.maximum(counts - 1, self.oldest)
        indices = _span(starts, self.counts)
        return {
            "starts": starts,
            "stops": self.counts.copy(),
            "rows": {name: self.read(name, indices) for name in self._arrays},
        }

    def state_dict(self) -> Tree:
        """Where the envs stand. The rows themselves come from `export_since`."""
        return {"counts": self.counts.copy(), "is_open": self._is_open.copy()}

    def load_state_dict(self, state: Tree) -> None:
        """Follow it with `import_rows` for each export, oldest first, and then with `link_episodes`."""
        self.counts[:] = state["counts"]
        self._is_open[:] = state["is_open"]

    def import_rows(self, export: Tree) -> None:
        indices = _span(export["starts"], export["stops"])
        is_kept = (indices.positions >= self.oldest[indices.envs]) & (indices.positions < self.counts[indices.envs])
        addresses = self._addresses(*indices.select(is_kept))
        for name, array in self._arrays.items():
            array[addresses] = export["rows"][name][is_kept]

    def link_episodes(self) -> None:
        """Find the two ends of each row's episode again. Where an export is missing, episodes end at the gap."""
        for env, (oldest, count) in enumerate(zip(self.oldest, self.counts, strict=True)):
            positions = np.arange(oldest, count)
            addresses = self._addresses(env, positions)
            last_rows = positions[~self._arrays[_HAS_STEP][addresses]]
            episodes = last_rows.searchsorted(positions)
            self._first_positions[addresses] = np.concatenate([[oldest], last_rows + 1])[episodes]
            if self._is_open[env]:
                last_rows[-1] = _OPEN
            self._last_positions[addresses] = last_rows[episodes]

    def _addresses(self, envs: np.ndarray | int, positions: np.ndarray | int) -> np.ndarray:
        return np.asarray(envs * self.capacity + positions % self.capacity)


def _span(starts: np.ndarray, stops: np.ndarray) -> Indices:
    """All positions from each env's start up to its stop."""
    envs = np.repeat(np.arange(len(starts)), stops - starts)
    return Indices(envs, np.concatenate([np.arange(start, stop) for start, stop in zip(starts, stops, strict=True)]))
