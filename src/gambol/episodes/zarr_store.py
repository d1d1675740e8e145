"""The arrays of a zarr store, in a folder or a zip file. They are streamed, and only harmless codecs run."""

import json
import math
import shlex
import sys
import zipfile
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gambol.episodes.files import check_file, file_stamp, reading, reading_metadata
from gambol.episodes.pixels import frame_axes, is_picture
from gambol.episodes.source import NUMBER_KINDS, Column, Limits
from gambol.errors import InputError, import_extra, log
from gambol.storage import MAX_JSON_BYTES, read_json

ARRAY_FILES = {".zarray": 2, "zarr.json": 3}  # the metadata's name, by zarr's format version
_GROUP_FILE = ".zgroup"  # in format 2; in format 3 a group has a zarr.json too
_BLOCK_BYTES = 2**23
_MAX_BLOCK_BYTES = 2**26

# A store names the code that decodes it, and numcodecs offers pickle. So only these, which decode numbers, are let run.
_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("bytes", "sharding_indexed", "transpose"),
}
_IMAGE_CODECS = {f"imagecodecs_{name}" for name in ("avif", "jpeg", "jpeg2k", "jpegls", "jpegxl", "png", "webp")}


class Store:
    """The files of a store, by their key, such as "data/img/0.0.0.0"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._zipped: dict[str, zipfile.ZipInfo] | None = None
        if not path.is_dir():
            with reading(path), zipfile.ZipFile(path) as archive:
                self._zipped = {member.filename: member for member in archive.infolist()}

    def find(self, name: str) -> str | None:
        """Return what comes before this array's name in its keys, since a zip file may wrap the store in folders."""
        endings = tuple(f"/{name}/{file}" for file in ARRAY_FILES)
        if self._zipped is None:
            return "" if any((self.path / name / file).exists() for file in ARRAY_FILES) else None
        for key in self._zipped:
            if f"/{key}".endswith(endings):
                return key[: key.rindex(name)]
        return None

    def arrays_in(self, group: str) -> list[str]:
        """Return the keys of the metadata files of the arrays in a group, and in its subgroups."""
        files = (*ARRAY_FILES, _GROUP_FILE)
        if self._zipped is None:
            keys = [f"{group}/{path.parent.name}/{file}" for file in files for path in self._glob(group, file)]
        else:
            depth = group.count("/") + 2
            keys = [key for key in self._zipped if key.startswith(f"{group}/") and key.count("/") == depth]
        arrays = []
        for key in sorted(keys):
            member, _, file = key.rpartition("/")
            if file in files:
                arrays += self.arrays_in(member) if self._is_group(key) else [key]
        return arrays

    def read_json(self, key: str) -> Any:
        if self._zipped is None:
            check_file(self.path / key)
            return read_json(self.path / key)
        with zipfile.ZipFile(self.path) as archive, archive.open(key) as member:
            return json.loads(member.read(MAX_JSON_BYTES))

    def stamp(self, key: str) -> str | None:
        """Return text that changes whenever a file does, or None if there is no such file."""
        if self._zipped is None:
            return file_stamp(self.path / key) if (self.path / key).exists() else None
        member = self._zipped.get(key)
        return None if member is None else f"{key}:{member.file_size}:{member.CRC}"

    def check(self, key: str) -> bool:
        """Return whether a chunk is there, and refuse a Git LFS pointer."""
        if self.stamp(key) is None:
            return False
        if self._zipped is None:
            check_file(self.path / key)
        return True

    @cached_property
    def opened(self) -> Any:
        """zarr's own object for the store."""
        storage = import_extra("zarr.storage", "video", "reading zarr")
        if self._zipped is None:
            return storage.LocalStore(self.path, read_only=True)
        return storage.ZipStore(self.path, mode="r")

    def _is_group(self, key: str) -> bool:
        with reading_metadata(self.path / key, is_file=False):
            return key.endswith(_GROUP_FILE) or self.read_json(key).get("node_type") == "group"

    def _glob(self, group: str, file: str) -> Iterator[Path]:
        return (self.path / group).glob(f"[!.]*/{file}")


class ZarrArray:
    """One array, whose first axis is time. zarr opens it only when it is read, after its codecs have been checked."""

    def __init__(self, store: Store, metadata_key: str, limits: Limits, *, group: str) -> None:
        self._store = store
        self._limits = limits
        self._key, _, metadata_file = metadata_key.rpartition("/")
        self._version = ARRAY_FILES[metadata_file]
        self.name = self._key.removeprefix(f"{group}/")
        self.path = store.path / self._key
        self.expects_every_chunk = True  # False where chunks of zeros, which zarr need not write, are usual
        with reading_metadata(self.path, is_file=False):
            self._metadata = store.read_json(metadata_key)
            self.shape = tuple(int(size) for size in self._metadata.get("shape", ()))
            self.column = self._column()
        self._block: tuple[int, np.ndarray] | None = None

    def check(self, rows: int) -> None:
        """Refuse the array if it cannot be decoded here, or if an episode of this many rows is past the limits."""
        assert self.column is not None
        row_shape, dtype = self.column
        axes = frame_axes(row_shape)
        if axes is not None:
            self._limits.check_frame(self._store.path, row_shape[axes[0]], row_shape[axes[1]])
        self._limits.check_array(self._store.path, f"a row of {self.name}", row_shape, dtype.itemsize)
        streamed = is_picture(self.column)
        self._limits.check_array(self._store.path, self.name, (rows, *row_shape), dtype.itemsize, streamed=streamed)
        self._limits.check_array(self._store.path, f"a chunk of {self.name}", self._array.chunks, dtype.itemsize)

    def rows(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield rows from blocks of whole chunks. The last block is kept, since the next episode begins in it."""
        size = self._block_rows
        for first in range(start - start % size, stop, size):
            kept = self._block
            if kept is None or kept[0] != first:
                kept = (first, self._read(first, min(first + size, self.shape[0])))
                self._block = kept
            yield from kept[1][max(0, start - first) : stop - first]

    def stamp(self, start: int, stop: int) -> str:
        """Return text that changes with the chunks of these rows, but not when the array grows past them."""
        layout = {name: value for name, value in self._metadata.items() if name != "shape"}
        return repr([layout, *(self._store.stamp(key) for key in self._chunk_keys(start, stop))])

    def _column(self) -> Column | None:
        """Return None unless this is an array of numbers with a first axis."""
        type_name = self._metadata.get("dtype", self._metadata.get("data_type"))
        if (
            not self.shape
            or not isinstance(type_name, str)
            or type_name in ("string", "bytes", "variable_length_bytes")
        ):
            return None
        dtype = np.dtype(type_name)
        return Column(self.shape[1:], dtype) if dtype.kind in NUMBER_KINDS else None

    @cached_property
    def _array(self) -> Any:
        zarr = import_extra("zarr", "video", "reading zarr")
        with reading_metadata(self.path, is_file=False):
            for codec in _codec_names(self._metadata):
                self._allow(codec)
            return zarr.open_array(self._store.opened, path=self._key, mode="r", zarr_format=self._version)

    def _allow(self, codec: str) -> None:
        if codec in _CODECS:
            return
        if codec not in _IMAGE_CODECS:
            raise InputError(
                f"{self.path} is encoded with {codec!r}. gambol runs only codecs that decode numbers and images, and "
                "unpickles nothing. Save the array with a compressor such as Blosc."
            )
        try:
            image_codecs = import_module("imagecodecs.numcodecs")
        except ImportError as error:
            raise InputError(
                f"{self.path} is compressed with {codec}, which needs the package imagecodecs; "
                f"run: {shlex.quote(sys.executable)} -m pip install imagecodecs"
            ) from error
        image_codecs.register_codecs(verbose=False)

    @cached_property
    def _block_rows(self) -> int:
        assert self.column is not None
        row_bytes = max(1, self.column.row_bytes)
        chunk_rows = self._array.chunks[0]
        if chunk_rows * row_bytes > _MAX_BLOCK_BYTES:
            return max(1, _MAX_BLOCK_BYTES // row_bytes)
        return int(chunk_rows * max(1, _BLOCK_BYTES // (chunk_rows * row_bytes)))

    def _chunk_keys(self, start: int, stop: int) -> list[str]:
        """Return the keys of the files that hold these rows."""
        sizes = self._array.shards or self._array.chunks
        along_time = range(start // sizes[0], math.ceil(stop / sizes[0]))
        across = [range(math.ceil(total / size)) for total, size in zip(self.shape[1:], sizes[1:], strict=True)]
        metadata = self._array.metadata
        return [f"{self._key}/{metadata.encode_chunk_key(place)}" for place in product(along_time, *across)]

    def _read(self, start: int, stop: int) -> np.ndarray:
        absent = [key for key in self._chunk_keys(start, stop) if not self._store.check(key)]
        if absent and self.expects_every_chunk:
            self.expects_every_chunk = False
            log.warning(
                f"{self._store.path} lacks chunks of {self.name}, such as {absent[0]}, and they read as "
                f"{self._array.fill_value}. zarr may omit a chunk of only that value; otherwise the copy is partial."
            )
        with reading(self.path, is_file=False):
            block: np.ndarray = self._array[start:stop]
        block.flags.writeable = False  # its rows are handed out more than once
        return block


def _codec_names(metadata: dict[str, Any]) -> Iterator[str]:
    """Yield every codec that an array's metadata names, in either format version, and within shards."""
    for codec in (metadata.get("compressor"), *(metadata.get("filters") or ())):
        if codec is not None:
            yield str(codec["id"])
    for codec in (*metadata.get("codecs", ()), *metadata.get("index_codecs", ())):
        if isinstance(codec, str):
            yield codec.removeprefix("numcodecs.")
            continue
        configuration = codec.get("configuration", {})
        yield str(codec["name"]).removeprefix("numcodecs.")
        if "id" in configuration:
            yield str(configuration["id"])
        yield from _codec_names(configuration)
