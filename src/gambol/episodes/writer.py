"""Write a recording: one npz file for each episode, which appears only when it is whole."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from gambol.episodes.npz_file import DESCRIPTION, RECORDING_VERSION
from gambol.errors import InputError
from gambol.storage import replacing, sole_writer, writing
from gambol.version import __version__

_SPOOL_BYTES = 2**24  # a larger array grows on disk


class _GrowingArray:
    """An array that grows by rows, in a temporary file."""

    def __init__(self, file: IO[bytes], first_row: np.ndarray) -> None:
        self._file = file
        self._shape = first_row.shape
        self._dtype = first_row.dtype
        self._count = 0

    def add(self, row: np.ndarray) -> None:
        assert row.shape == self._shape
        assert row.dtype == self._dtype
        self._file.write(row.tobytes())
        self._count += 1

    def save(self, target: IO[bytes]) -> None:
        """Write all rows as an .npy file."""
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._count, *self._shape)}
        np.lib.format.write_array_header_1_0(target, header)
        self._file.seek(0)
        shutil.copyfileobj(self._file, target)


class Recording:
    """A folder that episodes are written into.

    `description` goes into every file, so that each can be understood alone. Without it they are plain npz files.
    """

    def __init__(self, folder: Path, description: Mapping[str, Any] | None) -> None:
        self.folder = folder
        self.episodes = 0
        versions = {"format_version": RECORDING_VERSION, "gambol": __version__}
        self._description = None if description is None else json.dumps({**versions, **description})

    @contextmanager
    def claimed(self, alone: bool = True) -> Iterator[None]:
        """Be the folder's only writer. If no episode is written, nothing is left behind.

        Unless `alone`, the folder may hold other files.
        """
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
    def episode(self, seed: int | None, file_name: str | None = None) -> Iterator[Callable[[Mapping[str, Any]], None]]:
        """Give a function that adds a row to each of some named arrays. After an exception nothing is kept."""
        path = self.folder / (file_name or f"episode_{self.episodes:06d}.npz")
        arrays: dict[str, _GrowingArray] = {}
        with ExitStack() as spools:

            def add(rows: Mapping[str, np.ndarray]) -> None:
                with writing(path):
                    for name, row in rows.items():
                        if name not in arrays:
                            spool = spools.enter_context(SpooledTemporaryFile(_SPOOL_BYTES, dir=str(self.folder)))
                            arrays[name] = _GrowingArray(spool, row)
                        arrays[name].add(row)

            yield add
            self._save(path, arrays, seed)
        self.episodes += 1

    def write(self, file_name: str, arrays: Mapping[str, np.ndarray], *, seed: int | None) -> None:
        """Write an episode that is already in memory."""
        with self.episode(seed, file_name) as add:
            for name, rows in arrays.items():
                for row in rows:
                    add({name: np.asarray(row)})

    def _save(self, path: Path, arrays: Mapping[str, _GrowingArray], seed: int | None) -> None:
        with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    array.save(member)
            for name, value in (("seed", seed), (DESCRIPTION, self._description)):
                if value is not None:
                    with archive.open(f"{name}.npy", "w") as member:
                        np.lib.format.write_array(member, np.array(value), allow_pickle=False)
