"""A data set's resized frames and lined-up vectors on disk, as raw rows that are read by position.

There is one file for each camera and each kind of vector, with a row for each frame. An episode's last row of actions,
rewards and ends is padding. The files only grow: `index.json` says where the rows of each episode begin, under the
stamp of its stored files, so that an episode is read from its source once, however many are added after it.
"""

import hashlib
import json
import math
import os
import shutil
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np

from gambol.episodes.reader import Reader
from gambol.episodes.source import Column, StoredEpisode
from gambol.errors import GambolError, InputError
from gambol.progress import progress
from gambol.storage import DamagedFileError, cache_root, read_json, write_atomically, writing

VECTORS = ("actions", "states", "rewards", "terminated")

_DIGEST_CHARACTERS = 13  # stored runs know their episodes by these digests, so their recipe must not change
_VERSION = 4  # another version's cache is simply built again
_INDEX = "index.json"
_KEY_CHARACTERS = 20
_GIGABYTE = 2**30


def row_count(name: str, frames: int) -> int:
    """Return how many rows of a kind of vector go with this many frames."""
    return frames if name == "states" else frames - 1


def camera_file(position: int) -> str:
    return f"camera{position}"


class _Entry(NamedTuple):
    """Where one episode lies in the files, and the digest of its frames and actions."""

    first_row: int
    length: int
    digest: int


class _Index(NamedTuple):
    """What the files hold. A new `generation` begins whenever they are started afresh."""

    generation: str
    entries: dict[str, _Entry]

    @property
    def rows(self) -> int:
        return sum(entry.length for entry in self.entries.values())


class Cache:
    """Serves the rows of these episodes, after it has added to the files those that they lack.

    The files stay open, so that another process may replace them meanwhile. They are read, not mapped, since mapped
    pages would count as memory.
    """

    def __init__(self, path: Path, reader: Reader, stored: Sequence[tuple[StoredEpisode, int]], *, quiet: bool) -> None:
        self.cameras = reader.cameras
        self.columns = _columns(reader, *stored[0])
        self.lengths = np.array([math.ceil(length / reader.options.stride) for _, length in stored])
        self.firsts = np.cumsum([0, *self.lengths])  # each episode's first frame, counted through the data set
        self.folder = cache_root() / "episodes" / _key(f"{path.resolve()}:{reader.settings()}")

        names = [*reader.cameras, *reader.states, *reader.source.actions, *reader.source.outcomes()]
        keys = [_key(f"{length}:{episode.stamp(names)}") for episode, length in stored]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / ".lock").acquire()
        except OSError as error:
            raise InputError(f"cannot keep a cache in {self.folder}: {error.strerror}. Set GAMBOL_CACHE_DIR.") from None
        with lock:
            writer = _Writer(self.folder, self.columns, reader)
            index = writer.update(dict(zip(keys, stored, strict=True)), f"Caching {path.resolve().name}", quiet=quiet)
            self._generation = index.generation
            self._open()
        self.digests = np.array([index.entries[key].digest for key in keys], np.int64)
        self._first_rows = np.array([index.entries[key].first_row for key in keys], np.int64)

    def read(self, name: str, episodes: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
        """Read `count` rows of a column from each of these places, as (clips, count, ...)."""
        column = self.columns[name]
        rows = np.empty((len(starts), count, *column.shape), column.dtype)
        if not rows.size:
            return rows
        if self._process != os.getpid():  # a forked process shares its parent's positions in the files
            self._reopen()
        file = self._files[name]
        row_bytes = column.row_bytes
        with self._lock:
            for clip, first_row in zip(rows, (self._first_rows[episodes] + starts).tolist(), strict=True):
                file.seek(first_row * row_bytes)
                if file.readinto(clip.data.cast("B")) != clip.nbytes:
                    raise GambolError(f"the cache in {self.folder} was cut short while in use")
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process opens the files anew."""
        state = {name: value for name, value in vars(self).items() if name not in ("_files", "_lock")}
        return state | {"_process": 0}

    def _open(self) -> None:
        self._files: dict[str, Any] = {name: (self.folder / name).open("rb", buffering=0) for name in self.columns}
        self._process = os.getpid()
        self._lock = threading.Lock()
        for file in self._files.values():
            weakref.finalize(self, file.close)

    def _reopen(self) -> None:
        index = _read_index(self.folder)
        if index is None or index.generation != self._generation:
            raise GambolError(f"the cache in {self.folder} was removed or rebuilt while in use. Open the data again.")
        self._open()


class _Writer:
    """Appends episodes to a cache's files. Its caller holds the folder's lock."""

    def __init__(self, folder: Path, columns: Mapping[str, Column], reader: Reader) -> None:
        self._folder = folder
        self._columns = columns
        self._reader = reader

    def update(self, wanted: Mapping[str, tuple[StoredEpisode, int]], label: str, *, quiet: bool) -> _Index:
        """Make sure that the files hold these episodes, and return their index. After a failure they are as before."""
        index = _read_index(self._folder)
        if index is None or not self._is_worth_keeping(index, wanted):
            self._clear()
            index = _Index(generation=uuid.uuid4().hex, entries={})
        new = {key: stored for key, stored in wanted.items() if key not in index.entries}
        if not new:
            return index
        try:
            entries = self._append(new, index.rows, label, quiet=quiet)
        except BaseException:
            self._cut_back(index.rows)
            raise
        index = _Index(index.generation, index.entries | entries)
        document = {"version": _VERSION, "generation": index.generation, "entries": index.entries}
        write_atomically(self._folder / _INDEX, json.dumps(document).encode())
        return index

    def _is_worth_keeping(self, index: _Index, wanted: Mapping[str, object]) -> bool:
        """The files are kept if they are whole, and at least half of their rows are still wanted."""
        rows = index.rows
        for name, column in self._columns.items():
            file = self._folder / name
            if not file.is_file() or file.stat().st_size < rows * column.row_bytes:
                return False
        wanted_rows = sum(entry.length for key, entry in index.entries.items() if key in wanted)
        return 2 * wanted_rows >= rows

    def _append(
        self, new: Mapping[str, tuple[StoredEpisode, int]], first_row: int, label: str, *, quiet: bool
    ) -> dict[str, _Entry]:
        lengths = {key: math.ceil(length / self._reader.options.stride) for key, (_, length) in new.items()}
        total = sum(lengths.values())
        self._check_space(total)
        entries = {}
        with writing(self._folder), ExitStack() as stack:
            self._cut_back(first_row)  # a process that was killed may have left rows that no entry names
            files = {name: stack.enter_context((self._folder / name).open("ab")) for name in self._columns}
            cameras = len(self._reader.cameras)
            advance = stack.enter_context(progress(label, total * cameras, "frames", quiet))
            for key, (episode, length) in new.items():
                digest = self._write_episode(files, episode, length, advance)
                entries[key] = _Entry(first_row, lengths[key], digest)
                first_row += lengths[key]
            for file in files.values():
                file.flush()
                os.fsync(file.fileno())
        return entries

    def _write_episode(
        self, files: Mapping[str, IO[bytes]], episode: StoredEpisode, length: int, advance: Callable[[int], None]
    ) -> int:
        """Write one episode's rows, and return the digest of its actions and frames, or else of its states."""
        vectors = self._reader.vectors(episode, length)
        for name in files.keys() & VECTORS:
            files[name].write(getattr(vectors, name).tobytes())
            if name != "states":
                files[name].write(bytes(self._columns[name].row_bytes))

        checksum = hashlib.sha256()
        if vectors.actions is not None:
            checksum.update(vectors.actions.tobytes())
        if vectors.states is not None and not self._reader.cameras:
            checksum.update(vectors.states.tobytes())
        for position, camera in enumerate(self._reader.cameras):
            for frame in self._reader.frames(episode, length, camera):
                pixels = frame.tobytes()
                files[camera_file(position)].write(pixels)
                checksum.update(pixels)
                advance(1)
        return int(checksum.hexdigest()[:_DIGEST_CHARACTERS], 16)

    def _check_space(self, rows: int) -> None:
        needed = rows * sum(column.row_bytes for column in self._columns.values()) / _GIGABYTE
        free = shutil.disk_usage(self._folder).free / _GIGABYTE
        if needed > free:
            raise InputError(
                f"the cache needs {needed:,.1f} GB, and {self._folder} has {free:,.1f} GB free. "
                "Lower --size, raise --stride, or set GAMBOL_CACHE_DIR."
            )

    def _cut_back(self, rows: int) -> None:
        if not rows:
            self._clear()
            return
        for name, column in self._columns.items():
            os.truncate(self._folder / name, rows * column.row_bytes)

    def _clear(self) -> None:
        for name in (_INDEX, *self._columns):
            (self._folder / name).unlink(missing_ok=True)


def _columns(reader: Reader, episode: StoredEpisode, length: int) -> dict[str, Column]:
    """Return the rows of each file, as one episode shows them."""
    columns = {}
    vectors = reader.vectors(episode, length)
    for position in range(len(reader.cameras)):
        columns[camera_file(position)] = Column((*reader.size, 3), np.dtype(np.uint8))
    for name in VECTORS:
        rows = getattr(vectors, name)
        if rows is not None:
            columns[name] = Column(rows.shape[1:], rows.dtype)
    return columns


def _read_index(folder: Path) -> _Index | None:
    """Return None if there is no index that this version can use."""
    try:
        document = read_json(folder / _INDEX)
    except DamagedFileError:
        return None
    if document.get("version") != _VERSION:
        return None
    return _Index(document["generation"], {key: _Entry(*entry) for key, entry in document["entries"].items()})


def _key(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_KEY_CHARACTERS]
