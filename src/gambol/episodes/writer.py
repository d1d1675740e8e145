"""Write a recording: one npz file for each episode, which appears only when it is whole."""

import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from gambol.episodes.npz import DESCRIPTION, RECORDING_VERSION
from gambol.errors import InputError
from gambol.storage import replacing, sole_writer, writing
from gambol.version import __version__

_SPOOL_BYTES = 2**24


class _Track:
    """An array that grows by rows, on disk once it is large."""

    def __init__(self, file: IO[bytes], first: np.ndarray) -> None:
        self._file, self._first, self._count = file, first, 0

    def add(self, row: np.ndarray) -> None:
        assert (row.shape, row.dtype) == (self._first.shape, self._first.dtype)
        self._file.write(row.tobytes())
        self._count += 1

    def save(self, target: IO[bytes]) -> None:
        header = {"descr": self._first.dtype.str, "fortran_order": False, "shape": (self._count, *self._first.shape)}
        np.lib.format.write_array_header_1_0(target, header)
        self._file.seek(0)
        shutil.copyfileobj(self._file, target)


class Recording:
    """`description` goes into every file, so that each can be understood alone. Without it they are plain npz."""

    def __init__(self, folder: Path, description: Mapping[str, Any] | None) -> None:
        self.folder, self.episodes = folder, 0
        versions = {"format_version": RECORDING_VERSION, "gambol": __version__}
        self._description = None if description is None else json.dumps({**versions, **description})

    @contextmanager
    def claimed(self, alone: bool = True) -> Iterator[None]:
        """If no episode is written, nothing is left behind. Unless `alone`, the folder may hold other files."""
        new_folders = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        lock = self.folder / ".lock"
        if alone and self.folder.is_dir() and any(self.folder.glob("[!.]*")):
            raise InputError(f"{self.folder} is not empty; write into a new folder")
        with sole_writer(lock, "a recording"):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink(missing_ok=True)
                    for folder in new_folders:
                        folder.rmdir()

    @contextmanager
    def episode(self, seed: int | None, file_name: str | None = None) -> Iterator[Any]:
        """Gives a function that adds a row to each of some named arrays. After an exception nothing is kept."""
        path, tracks = self.folder / (file_name or f"episode_{self.episodes:06d}.npz"), dict[str, _Track]()
        with ExitStack() as spools:

            def add(rows: Mapping[str, np.ndarray]) -> None:
                with writing(path):
                    for name, row in rows.items():
                        if name not in tracks:
                            spool = spools.enter_context(SpooledTemporaryFile(_SPOOL_BYTES, dir=str(self.folder)))
                            tracks[name] = _Track(spool, row)
                        tracks[name].add(row)

            yield add
            with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, track in tracks.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        track.save(member)
                for name, value in (("seed", seed), (DESCRIPTION, self._description)):
                    if value is not None:
                        with archive.open(f"{name}.npy", "w") as member:
                            np.lib.format.write_array(member, np.array(value), allow_pickle=False)
        self.episodes += 1
