"""The arrays of one .npz or .npy file. They are streamed, and nothing is unpickled."""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gambol.episodes.files import reading, reading_metadata
from gambol.episodes.pixels import frame_axes, is_picture
from gambol.episodes.source import Column, Limits, StoredEpisode
from gambol.errors import InputError
from gambol.storage import check_version

RECORDING_VERSION = 1
DESCRIPTION = "gambol"  # the array that holds a recording's JSON
IMAGE = "image"  # a recording's rendered frames, and the one array of an .npy file


class Header(NamedTuple):
    """What an .npy header declares."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


class NpzFile(StoredEpisode):
    """A whole file, read as one episode."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path = path
        self.limits = limits

    def headers(self, names: Sequence[str] | None = None) -> dict[str, Header]:
        """Return the header of each array, or of those `names` that the file has."""
        headers = {}
        with self._archive() as archive:
            members = [f"{IMAGE}.npy"] if archive is None else archive.namelist()
            for member in members:
                name = member.removesuffix(".npy")
                if name != member and (names is None or name in names):
                    with self._member(archive, name) as (_, header):
                        headers[name] = header
        return headers

    def counts(self, names: Sequence[str]) -> list[int]:
        counts = []
        with self._archive() as archive:
            for name in names:
                with self._member(archive, name) as (_, header):
                    self._check(name, header, streamed=is_picture(Column(header.shape[1:], header.dtype)))
                    counts.append(header.shape[0])
        return counts

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with self._archive() as archive, self._member(archive, name) as (file, header):
            self._check(name, header, streamed=not header.is_fortran)
            if header.is_fortran:  # a row's values are spread over the whole array
                yield from _read(file, header)
                return
            row_header = header._replace(shape=header.shape[1:])
            for _ in range(header.shape[0]):
                yield _read(file, row_header)

    def array(self, name: str) -> np.ndarray:
        with self._archive() as archive, self._member(archive, name) as (file, header):
            self._check(name, header, streamed=False)
            return _read(file, header)

    def seed(self) -> int | None:
        header = self.headers(["seed"]).get("seed")
        if header is None or header.shape != () or header.dtype.kind not in "iu":
            return None
        return int(self.array("seed"))

    def description(self) -> dict[str, Any] | None:
        """Return what `gambol record` says about the env, or None for any other file."""
        if not self.headers([DESCRIPTION]):
            return None
        with reading_metadata(self.path):
            document: dict[str, Any] = json.loads(str(self.array(DESCRIPTION)))
            check_version(document, RECORDING_VERSION, self.path)
            return document

    def _check(self, name: str, header: Header, *, streamed: bool) -> None:
        if header.dtype.hasobject:
            raise pickled_objects(self.path, [name])
        row_shape = header.shape[1:]
        axes = frame_axes(row_shape)
        if axes is not None:
            self.limits.check_frame(self.path, row_shape[axes[0]], row_shape[axes[1]])
        self.limits.check_array(self.path, name, header.shape, header.dtype.itemsize, streamed=streamed)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile | None]:
        """Open the zip archive. An .npy file has none."""
        with reading(self.path):
            if self.path.suffix.lower() == ".npy":
                yield None
            else:
                with zipfile.ZipFile(self.path) as archive:
                    yield archive

    @contextmanager
    def _member(self, archive: zipfile.ZipFile | None, name: str) -> Iterator[tuple[IO[bytes], Header]]:
        """Open one array, positioned at its first value."""
        member = f"{name}.npy"
        if archive is not None and member not in archive.namelist():
            raise InputError(f"{self.path} has no {name}, which the first episode has")
        size = self.path.stat().st_size if archive is None else archive.getinfo(member).file_size
        with self.path.open("rb") if archive is None else archive.open(member) as file:
            header = _read_header(file)
            if min(header.shape, default=0) < 0:
                raise ValueError(f"{name} has the shape {header.shape}")
            if not header.dtype.hasobject and size - file.tell() < _byte_count(header):
                self._check(name, header, streamed=True)
                raise ValueError(f"{name} holds less than the {header.shape} values that it declares")
            yield file, header


def pickled_objects(path: Path, names: Sequence[str]) -> InputError:
    """Build the error for arrays of Python objects."""
    return InputError(
        f"{path} holds pickled objects under {', '.join(names)}, and gambol unpickles nothing. Save plain arrays."
    )


def _read_header(file: IO[bytes]) -> Header:
    if np.lib.format.read_magic(file) == (1, 0):
        return Header(*np.lib.format.read_array_header_1_0(file))
    return Header(*np.lib.format.read_array_header_2_0(file))


def _byte_count(header: Header) -> int:
    return math.prod(header.shape) * header.dtype.itemsize


def _read(file: IO[bytes], header: Header) -> np.ndarray:
    values = np.frombuffer(bytearray(file.read(_byte_count(header))), header.dtype)
    return values.reshape(header.shape, order="F" if header.is_fortran else "C")
