"""One .npz file per episode, or an .npy of frames alone. Arrays are streamed, and nothing is unpickled."""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gambol.episodes.files import reading
from gambol.episodes.pixels import frame_axes, is_picture
from gambol.episodes.source import ACTION, OBSERVATION, Column, Limits, Source, StoredEpisode, parts_of
from gambol.errors import InputError, log
from gambol.storage import check_version

RECORDING_VERSION = 1
DESCRIPTION, IMAGE = "gambol", "image"
_FRAME_NAMES = (IMAGE, "images", "frames", "video", "pixels", "rgb", OBSERVATION, "observations", "obs", "arr_0")
_STATE_NAMES = ("state", "states", OBSERVATION, "observations", "obs")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


class NpzEpisode(StoredEpisode):
    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self._limits = path, limits

    def headers(self) -> dict[str, _Header]:
        headers = {}
        with self._archive() as archive:
            for name in [f"{IMAGE}.npy"] if archive is None else archive.namelist():
                if name.endswith(".npy"):
                    with self._member(archive, name[:-4]) as (_, headers[name[:-4]]):
                        pass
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
            if header.is_fortran:
                yield from _read(file, header)
            else:
                yield from (_read(file, header._replace(shape=header.shape[1:])) for _ in range(header.shape[0]))

    def array(self, name: str) -> np.ndarray:
        with self._archive() as archive, self._member(archive, name) as (file, header):
            self._check(name, header, streamed=False)
            return _read(file, header)

    def seed(self) -> int | None:
        header = self.headers().get("seed")
        return int(self.array("seed")) if header and header.shape == () and header.dtype.kind in "iu" else None

    def _check(self, name: str, header: _Header, streamed: bool) -> None:
        if header.dtype.hasobject:
            raise _pickled(self.path, [name])
        if axes := frame_axes(header.shape[1:]):
            self._limits.check_frame(self.path, *(header.shape[1 + axis] for axis in axes))
        self._limits.check_array(self.path, name, header.shape, header.dtype.itemsize, streamed)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile | None]:
        with reading(self.path):
            if self.path.suffix.lower() == ".npy":
                yield None
            else:
                with zipfile.ZipFile(self.path) as archive:
                    yield archive

    @contextmanager
    def _member(self, archive: zipfile.ZipFile | None, name: str) -> Iterator[tuple[IO[bytes], _Header]]:
        if archive is not None and f"{name}.npy" not in archive.namelist():
            raise InputError(f"{self.path} has no {name}, which the first episode has")
        with self.path.open("rb") if archive is None else archive.open(f"{name}.npy") as file:
            is_old = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
            header = _Header(*read(file))
            if min(header.shape, default=0) < 0:
                raise ValueError(f"{name} has the shape {header.shape}")
            size = self.path.stat().st_size if archive is None else archive.getinfo(f"{name}.npy").file_size
            if not header.dtype.hasobject and size - file.tell() < math.prod(header.shape) * header.dtype.itemsize:
                self._check(name, header, streamed=True)
                raise ValueError(f"{name} holds less than the {header.shape} values that it declares")
            yield file, header


def _read(file: IO[bytes], header: _Header) -> np.ndarray:
    values = np.frombuffer(bytearray(file.read(math.prod(header.shape) * header.dtype.itemsize)), header.dtype)
    return values.reshape(header.shape, order="F" if header.is_fortran else "C")


def _pickled(path: Path, names: Sequence[str]) -> InputError:
    return InputError(
        f"{path} holds pickled objects under {', '.join(names)}, and gambol unpickles nothing. Save plain arrays."
    )


def open_npz(files: Sequence[Path], limits: Limits) -> Source:
    """The first file decides which arrays are cameras, actions and the state."""
    episodes = [NpzEpisode(path, limits) for path in files]
    headers = episodes[0].headers()
    columns = {
        name: Column(header.shape[1:], header.dtype)
        for name, header in headers.items()
        if header.shape and header.dtype.kind in "fiub"
    }
    actions = parts_of(ACTION, [*columns]) or parts_of("actions", [*columns])
    cameras = [name for name in _FRAME_NAMES if name in columns and _is_named_picture(name, columns[name])]
    cameras += [name for name, column in columns.items() if is_picture(column) and name not in (*cameras, *actions)]
    description = _describe(episodes[0]) if DESCRIPTION in headers else None
    if description:  # an observation may be a table, a grid of codes or a stack of grey frames
        cameras = [name for name in cameras if name in description.cameras]
    vectors = [name for name, column in columns.items() if name not in cameras and len(column.shape) <= 2]
    states = next(filter(None, (parts_of(root, vectors) for root in _STATE_NAMES)), [])
    if pickled := [name for name, header in headers.items() if header.dtype.hasobject]:
        if not cameras or {ACTION, "actions", *_FRAME_NAMES} & set(pickled):
            raise _pickled(files[0], pickled)
        log.warning(f"{files[0]}: leaving out the pickled objects under {', '.join(pickled)}.")
    source = Source("npz", list(episodes), cameras, columns, actions, states)
    source.rewards = next((name for name in ("reward", "rewards") if name in vectors), None)
    source.terminations = next(
        (name for name in ("terminated", "terminations", "is_terminal") if name in vectors), None
    )
    if description:
        source.format, source.fps, source.action_space = "gambol recording", description.fps, description.action_space
    return source


class _Description(NamedTuple):
    cameras: list[str]
    fps: float
    action_space: dict[str, Any]


def _describe(episode: NpzEpisode) -> _Description:
    with reading(episode.path):
        document: dict[str, Any] = json.loads(str(episode.array(DESCRIPTION)))
        check_version(document, RECORDING_VERSION, episode.path)
        return _Description(list(document["cameras"]), float(document["fps"]), dict(document["action_space"]))


def _is_named_picture(name: str, column: Column) -> bool:
    return is_picture(column) if name.startswith("obs") else frame_axes(column.shape) is not None
