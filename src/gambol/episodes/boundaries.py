"""Find the episodes in npz files that hold several, or that each hold a part of one, as a replay buffer's do."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.files import file_stamp
from gambol.episodes.markers import find_resets
from gambol.episodes.npz_file import NpzFile
from gambol.episodes.source import StoredEpisode
from gambol.errors import InputError, log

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


def split_files(files: Sequence[NpzFile], frames_name: str, actions: Sequence[str]) -> list[StoredEpisode]:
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
        if len(pieces) > 1:
            _check_rows_of_actions(file, counts[file.path], actions)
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
    starts, unsure, at_first_row = find_resets(file, rows)
    edges = [0, *sorted(start for start in starts if 0 < start < length), length]
    return [
        _Piece(file, start + 1 if start in unsure else start, stop, is_first=start > 0 or at_first_row)
        for start, stop in pairwise(edges)
    ]


def _check_rows_of_actions(file: NpzFile, rows: int, actions: Sequence[str]) -> None:
    """All arrays of a file are cut at the same rows, so none may be a row short in each episode."""
    for name, count in zip(actions, file.counts(actions), strict=True):
        if count < rows - 1:
            raise InputError(
                f"{file.path} holds several episodes, with {count:,} rows of {name} for {rows:,} frames. "
                "Save a file for each episode, or pad each episode to a row for each frame."
            )
