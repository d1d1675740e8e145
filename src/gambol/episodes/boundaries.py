"""Find the episodes in npz files that hold several, or that each hold a part of one, as a replay buffer's do."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.files import file_stamp
from gambol.episodes.npz_file import NpzFile
from gambol.episodes.source import NUMBER_KINDS, StoredEpisode
from gambol.errors import InputError, log

# Arrays that tell where episodes meet, by what they hold.
_FIRST_FLAGS = ("is_first", "episode_start", "episode_starts")
_LAST_FLAGS = ("is_last",)
_EPISODE_NUMBERS = ("episode_index", "episode_id", "episode_ids")
_END_ROWS = "episode_ends"
_DONE_FLAGS = (
    *("terminated", "terminations", "is_terminal", "terminals", "terminal"),
    *("truncated", "truncations", "timeouts", "done", "dones"),
)
MARKERS = (*_FIRST_FLAGS, *_LAST_FLAGS, *_EPISODE_NUMBERS, _END_ROWS, *_DONE_FLAGS)

# DreamerV3 names a chunk of its replay buffer TIME-ID-SUCCESSOR-LENGTH. Rows past the length were never written.
_CHUNK_NAME = re.compile(r"\d{8}T\w+-(?P<id>\w{22})-(?P<successor>\w{22})-(?P<length>\d+)")


class _Piece(NamedTuple):
    """The rows of one file from `start` to just before `stop`."""

    file: NpzFile
    start: int
    stop: int
    is_first: bool  # whether an episode begins here, and does not go on from another file


class _Cursors:
    """Keeps each column open where the last piece ended, since a compressed array can only be read from its start."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[tuple[int, Path], int, Iterator[np.ndarray]]] = {}

    def rows(self, piece: _Piece, name: str) -> Iterator[np.ndarray]:
        owner = (os.getpid(), piece.file.path)  # a forked process shares its parent's positions in the files
        last_owner, position, rows = self._open.pop(name, (None, 0, iter(())))
        if last_owner != owner or position > piece.start:
            position = 0
            rows = piece.file.rows(name)
        yield from islice(rows, piece.start - position, piece.stop - position)
        self._open[name] = (owner, piece.stop, rows)

    def __getstate__(self) -> dict[str, Any]:
        return {"_open": {}}


class PiecedEpisode(StoredEpisode):
    """An episode that is a part of one file, or that runs through several."""

    def __init__(self, pieces: Sequence[_Piece], cursors: _Cursors) -> None:
        self.path = pieces[0].file.path
        self.starts_at_reset = pieces[0].is_first
        self._pieces = pieces
        self._cursors = cursors

    def counts(self, names: Sequence[str]) -> list[int]:
        totals = np.zeros(len(names), int)
        for piece in self._pieces:
            totals += np.clip(piece.file.counts(names), piece.start, piece.stop) - piece.start
        return [int(total) for total in totals]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        for piece in self._pieces:
            yield from self._cursors.rows(piece, name)

    def files(self, names: Sequence[str]) -> list[Path]:
        return [piece.file.path for piece in self._pieces]

    def stamp(self, names: Sequence[str]) -> str:
        return ";".join(f"{file_stamp(piece.file.path)}:{piece.start}:{piece.stop}" for piece in self._pieces)


def split_files(files: Sequence[NpzFile], frames_name: str) -> list[StoredEpisode]:
    """Return the episodes in these files. The array `frames_name` has a row for each frame."""
    cursors = _Cursors()
    episodes: list[StoredEpisode] = []
    unsure = []
    runs: list[list[_Piece]] = []
    awaited: dict[str, list[_Piece]] = {}  # by the id of the chunk in which each goes on
    counts = {}
    for file in files:
        counts[file.path] = file.counts([frames_name])[0]
        chunk = _CHUNK_NAME.fullmatch(file.path.stem)
        length = min(counts[file.path], int(chunk["length"])) if chunk else counts[file.path]
        pieces = _find_pieces(file, counts[file.path], length)
        if sum(piece.stop - piece.start for piece in pieces) < length:
            unsure.append(file.path)
        for piece in pieces:
            if chunk and not piece.is_first and chunk["id"] in awaited:
                run = awaited.pop(chunk["id"])
            else:
                run = []
                runs.append(run)
            run.append(piece)
        if chunk:
            awaited[chunk["successor"]] = run
    if unsure:
        log.warning(
            f"{unsure[0]} holds several episodes, and the frame after each end may belong to either. "
            "Leaving those frames out; an array is_first, with a row for each frame, settles it."
        )
    for run in runs:
        piece = run[0]
        is_whole_file = len(run) == 1 and piece.is_first and piece.stop - piece.start == counts[piece.file.path]
        episodes.append(piece.file if is_whole_file else PiecedEpisode(run, cursors))
    return episodes


def _find_pieces(file: NpzFile, rows: int, length: int) -> list[_Piece]:
    """Cut the first `length` of a file's `rows` frames wherever one of its markers shows a reset."""
    markers = {}
    for name, header in file.headers(MARKERS).items():
        if header.shape and header.dtype.kind in NUMBER_KINDS and header.shape[1:] in ((), (1,)):
            markers[name] = np.nan_to_num(file.array(name).ravel())  # NaN is padding
    starts = _stated_starts(file.path, markers, rows)
    unsure: set[int] = set()
    if starts is None:
        starts, unsure = _starts_after_ends(markers, rows)

    first_flags = [markers[name] for name in _FIRST_FLAGS if len(markers.get(name, ()))]
    begins_at_reset = not first_flags or bool(first_flags[0][0])
    edges = [0, *sorted(start for start in starts if 0 < start < length), length]
    return [
        _Piece(file, start + 1 if start in unsure else start, stop, is_first=start > 0 or begins_at_reset)
        for start, stop in pairwise(edges)
    ]


def _stated_starts(path: Path, markers: dict[str, np.ndarray], rows: int) -> set[int] | None:
    """Return the rows at which episodes begin, or None if no marker is there just to say so."""
    found = []
    for name, values in markers.items():
        if name == _END_ROWS and values.dtype == bool:
            found.append(np.flatnonzero(values) + 1)
        elif name == _END_ROWS:
            check_episode_ends(path, values, rows)
            found.append(values)
        elif name in _DONE_FLAGS or len(values) != rows:
            continue
        elif name in _FIRST_FLAGS:
            found.append(np.flatnonzero(values))
        elif name in _LAST_FLAGS:
            found.append(np.flatnonzero(values) + 1)
        else:
            found.append(np.flatnonzero(np.diff(values)) + 1)
    return {int(start) for starts in found for start in starts} if found else None


def _starts_after_ends(markers: dict[str, np.ndarray], rows: int) -> tuple[set[int], set[int]]:
    """Return the rows that follow an end, and those among them that may be the ended episode's last frame instead.

    A flag that stays set until the end of the file marks a success that lasts, not a row of one-step episodes.
    """
    starts: set[int] = set()
    unsure: set[int] = set()
    for name in markers.keys() & _DONE_FLAGS:
        is_done = markers[name] != 0
        if len(is_done) not in (rows - 1, rows) or is_done.all():
            continue
        last_running = np.flatnonzero(~is_done)[-1]
        after_ends = (np.flatnonzero(is_done[:last_running]) + 1).tolist()
        starts.update(after_ends)
        if len(is_done) < rows:  # Gymnasium's autoreset modes differ in which frame follows an end
            unsure.update(after_ends)
    return starts, unsure


def check_episode_ends(path: Path, ends: np.ndarray, rows: int) -> None:
    """Refuse `episode_ends` unless each is one past an episode's last row."""
    if ends.ndim != 1 or ends.dtype.kind not in "iu" or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise InputError(f"{path}: episode_ends is not a rising list of row numbers")
    if len(ends) and ends[-1] > rows:
        raise InputError(f"{path}: episode_ends reaches row {ends[-1]:,}, and the data has {rows:,} rows")
    if len(ends) > 1 and ends[-1] == rows - 1:
        raise InputError(
            f"{path}: episode_ends stops at {ends[-1]:,} of {rows:,} rows. Each must be one past an episode's last row."
        )
