"""Read the arrays of an npz file that tell where its episodes meet."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gambol.episodes.names import DONES, TERMINATIONS, TRUNCATIONS
from gambol.episodes.npz_file import NpzFile
from gambol.episodes.source import NUMBER_KINDS
from gambol.errors import InputError

_FIRSTS = ("is_first", "first", "episode_start", "episode_starts")  # flags, or the numbers of those rows
_LAST_FLAGS = ("is_last", "episode_end")
_END_ROWS = "episode_ends"  # one past each last row, or flags
_EPISODE_NUMBERS = ("episode_index", "episode_idx", "episode_id", "episode_ids", "episode", "traj_id")
_LENGTHS = ("episode_lengths", "traj_lengths")
_DONE_FLAGS = (*TERMINATIONS, *TRUNCATIONS, *DONES, *_LAST_FLAGS)
_SUCCESSORS = {f"next_{name}": name for name in ("observations", "observation", "obs", "states", "state")}
MARKERS = (*_FIRSTS, _END_ROWS, *_EPISODE_NUMBERS, *_LENGTHS, *_DONE_FLAGS, *_SUCCESSORS)


class Resets(NamedTuple):
    """Where the episodes of a file begin."""

    starts: set[int]
    unsure: set[int]  # the starts that may be the ended episode's last frame instead
    at_first_row: bool  # False if the file begins in the middle of an episode


def find_resets(file: NpzFile, rows: int) -> Resets:
    """Find the resets among a file's `rows` frames. Markers that are there just to show them overrule the others."""
    markers = {}
    for name, header in file.headers(MARKERS).items():
        is_list = header.shape and header.dtype.kind in NUMBER_KINDS and header.shape[1:] in ((), (1,))
        if is_list and name not in _SUCCESSORS:
            markers[name] = np.nan_to_num(file.array(name).ravel())  # NaN is padding
    found = {name: _stated_starts(file.path, name, values, rows) for name, values in markers.items()}
    stated = {name: starts.tolist() for name, starts in found.items() if starts is not None}
    if stated:
        at_first_row = all(0 in starts for name, starts in stated.items() if name in _FIRSTS)
        return Resets(set().union(*stated.values()), set(), at_first_row)
    starts, unsure = _starts_after_ends(markers, rows)
    return Resets(starts | _starts_after_jumps(file, rows), unsure, at_first_row=True)


def _stated_starts(path: Path, name: str, values: np.ndarray, rows: int) -> np.ndarray | None:
    """Return the rows at which this marker says that episodes begin, or None if it says no such thing."""
    has_every_step = len(values) in (rows - 1, rows)
    are_flags = bool(np.isin(values, (0, 1)).all())
    are_whole = values.dtype.kind != "f" or np.array_equal(values, np.round(values))
    flags_each_row = are_flags and len(values) == rows
    if name in _LAST_FLAGS and flags_each_row:
        return np.flatnonzero(values) + 1
    if name == _END_ROWS and (flags_each_row or values.dtype == bool):
        return np.flatnonzero(values) + 1
    if name == _END_ROWS:
        check_episode_ends(path, values, rows)
        return values
    if name in _FIRSTS and are_flags and has_every_step:
        return np.flatnonzero(values)
    if name in _FIRSTS and are_whole and values[:1].tolist() == [0] and (values[1:] > values[:-1]).all():
        return values.astype(int)
    if name in _EPISODE_NUMBERS and are_whole and has_every_step:
        return np.flatnonzero(np.diff(values)) + 1
    if name in _LENGTHS and are_whole and values.sum() == rows:
        return np.cumsum(values.astype(int))
    return None


def _starts_after_jumps(file: NpzFile, rows: int) -> set[int]:
    """Return the rows whose state is not the `next_` state of the row before. D4RL may mark time limits no other way.

    If most rows differ, the array holds something else, such as the state several steps on.
    """
    headers = file.headers([*_SUCCESSORS, *_SUCCESSORS.values()])
    for successor, name in _SUCCESSORS.items():
        pair = [headers[each] for each in (name, successor) if each in headers]
        if len(pair) < 2 or pair[0].shape != pair[1].shape or pair[0].shape[:-1] != (rows,):
            continue
        if all(header.dtype.kind in NUMBER_KINDS for header in pair):
            follows = np.isclose(file.array(successor)[:-1], file.array(name)[1:], equal_nan=True).all(axis=1)
            jumps = np.flatnonzero(~follows) + 1
            return set(jumps.tolist()) if 2 * len(jumps) < rows else set()
    return set()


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
