"""A data set's resized frames and lined-up vectors on disk, as raw rows that are read by position."""

import hashlib
import math
import os
import shutil
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from gambol.episodes.reader import Episode, Reader
from gambol.episodes.source import Column, StoredEpisode
from gambol.errors import GambolError, InputError
from gambol.progress import progress
from gambol.storage import DamagedFileError, cache_root, read_json, write_json, writing

_VERSION = 2  # another version's cache is simply built again
VECTORS = ("actions", "states", "rewards", "terminated")


class Cache:
    """One file for each camera and kind of vector, with a row for each frame. An episode's last action is padding.

    The files stay open, so that another process may replace them meanwhile. They are read, not mapped, since mapped
    pages would count as memory.
    """

    def __init__(self, path: Path, reader: Reader, stored: Sequence[tuple[StoredEpisode, int]], quiet: bool) -> None:
        options = reader.options
        self.lengths = np.array([math.ceil(length / options.stride) for _, length in stored])
        self.cameras, self.firsts = reader.cameras, np.cumsum([0, *self.lengths])
        first = reader.vectors(*stored[0])
        self.columns = {f"camera{at}": Column((*reader.size, 3), np.dtype(np.uint8)) for at in range(len(self.cameras))}
        for name in VECTORS:
            if (rows := getattr(first, name)) is not None:
                self.columns[name] = Column(rows.shape[1:], rows.dtype)
        choices = (
            path.resolve(),
            self.cameras,
            reader.states,
            reader.size,
            options.stride,
            options.actions_lead,
            options.pixel_range,
        )
        self.folder = cache_root() / "episodes" / hashlib.sha256(os.fsencode(repr(choices))).hexdigest()[:20]
        index = {"version": _VERSION, "source": str(path.resolve()), "fingerprint": _fingerprint(reader, stored)}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / ".lock").acquire()
        except OSError as error:
            raise InputError(f"cannot keep a cache in {self.folder}: {error.strerror}. Set GAMBOL_CACHE_DIR.") from None
        with lock:
            digests = self._current_digests(index)
            if digests is None:
                digests = self._build(reader, stored, f"Caching {path.resolve().name}", quiet)
                write_json(self.folder / "index.json", index | {"digests": digests})
            self.digests = np.array(digests, np.int64)  # of each episode's frames and actions
            self._open()

    def read(self, name: str, episodes: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
        """(clips, count, ...) rows."""
        column = self.columns[name]
        rows = np.empty((len(starts), count, *column.shape), column.dtype)
        if self._process != os.getpid():  # a forked one shares its parent's positions in the files
            self._open()
        with self._lock:
            for clip, first in zip(rows if rows.size else (), (self.firsts[episodes] + starts).tolist(), strict=False):
                self._files[name].seek(first * _row_bytes(column))
                if self._files[name].readinto(clip.data.cast("B")) != clip.nbytes:
                    raise GambolError(f"the cache in {self.folder} was cut short while in use")
        return rows

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_files", "_lock")} | {"_process": 0}

    def _open(self) -> None:
        self._files: dict[str, Any] = {name: (self.folder / name).open("rb", buffering=0) for name in self.columns}
        self._process, self._lock = os.getpid(), threading.Lock()
        for file in self._files.values():
            weakref.finalize(self, file.close)

    def _bytes(self, name: str) -> int:
        return int(self.firsts[-1]) * _row_bytes(self.columns[name])

    def _current_digests(self, index: dict[str, Any]) -> list[int] | None:
        """None unless the files are whole, and were built from the data as it is now."""
        try:
            is_whole = all((self.folder / name).stat().st_size == self._bytes(name) for name in self.columns)
            found = read_json(self.folder / "index.json")
        except (OSError, DamagedFileError):
            return None
        digests = found.pop("digests", None)
        return digests if is_whole and found == index else None

    def _build(self, reader: Reader, stored: Sequence[tuple[StoredEpisode, int]], label: str, quiet: bool) -> list[int]:
        self._clear()
        digests = []
        if (needed := sum(map(self._bytes, self.columns))) > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"the cache needs {needed / 2**30:,.1f} GB, and {self.folder} has {free / 2**30:,.1f} GB free. "
                "Lower --size, raise --stride, or set GAMBOL_CACHE_DIR."
            )
        try:
            with writing(self.folder), ExitStack() as stack:
                files = {name: stack.enter_context((self.folder / name).open("xb")) for name in self.columns}
                total = int(self.firsts[-1]) * len(self.cameras)
                advance = stack.enter_context(progress(label, total, "frames", quiet))
                for episode, length in stored:
                    vectors = reader.vectors(episode, length)
                    self._write_vectors(files, vectors)
                    checksum = hashlib.sha256(b"" if vectors.actions is None else vectors.actions.tobytes())
                    for at, camera in enumerate(self.cameras):
                        for frame in reader.frames(episode, length, camera):
                            files[f"camera{at}"].write(pixels := frame.tobytes())
                            checksum.update(pixels)
                            advance(1)
                    digests.append(int(checksum.hexdigest()[:13], 16))
                for file in files.values():
                    file.flush()
                    os.fsync(file.fileno())
        except BaseException:
            self._clear()
            raise
        return digests

    def _write_vectors(self, files: Mapping[str, IO[bytes]], vectors: Episode) -> None:
        for name in files.keys() & VECTORS:
            files[name].write(
                getattr(vectors, name).tobytes() + bytes(_row_bytes(self.columns[name]) * (name != "states"))
            )

    def _clear(self) -> None:
        for name in ("index.json", *self.columns):
            (self.folder / name).unlink(missing_ok=True)


def _row_bytes(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def _fingerprint(reader: Reader, stored: Sequence[tuple[StoredEpisode, int]]) -> str:
    """The change time also moves when a copy keeps the old modification time."""
    checksum = hashlib.sha256()
    for paths in (reader.source.metadata, *(episode.files(reader.cameras) for episode, _ in stored)):
        for path, stat in ((path, path.stat()) for path in paths):
            checksum.update(os.fsencode(f"{path.name}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns};"))
    return checksum.hexdigest()
