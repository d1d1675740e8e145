"""Read HDF5 files a block at a time, without following any link out of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gambol.episodes.files import reading_metadata
from gambol.episodes.pixels import frame_axes
from gambol.episodes.source import Limits
from gambol.errors import InputError, import_extra

_BLOCK_BYTES = 2**23
_ENCODED_ROWS_PER_BLOCK = 16


class Hdf5File:
    """An open file, whose groups and arrays are found by their path within it."""

    def __init__(self, h5py: Any, root: Any, path: Path, limits: Limits) -> None:
        self._h5py = h5py
        self._root = root
        self._path = path
        self._limits = limits

    def node(self, name: str) -> Any:
        """Return a group or an array. Any part of the name could be a link, so each is checked."""
        node = self._root
        for key in filter(None, name.split("/")):
            if not isinstance(node.get(key, getlink=True), self._h5py.HardLink):
                raise InputError(
                    f"{self._path}: {key} in {node.name} is missing, or is a link, which gambol does not follow"
                )
            node = node[key]
        return node

    def names(self, group: str) -> list[str]:
        """Return the names in a group, with those of links."""
        return list(self.node(group))

    def arrays_in(self, group: str) -> dict[str, Any]:
        """Return the arrays that lie at any depth in a group, by their path within it. Links are not visited."""
        arrays = {}

        def collect(name: str, node: Any) -> None:
            if isinstance(node, self._h5py.Dataset):
                arrays[name] = node

        self.node(group).visititems(collect)
        return arrays

    def array(self, name: str, *, streamed: bool) -> Any:
        """Return an array that is stored in this file, and is within the limits."""
        array = self.node(name)
        if array.is_virtual or array.external:
            raise InputError(f"{self._path}: {array.name} lies in other files, which gambol does not follow")
        row_shape = array.shape[1:]
        itemsize = array.dtype.itemsize
        axes = frame_axes(row_shape)
        if axes is not None:
            self._limits.check_frame(self._path, row_shape[axes[0]], row_shape[axes[1]])
        self._limits.check_array(self._path, array.name, array.shape, itemsize, streamed=streamed)
        self._limits.check_array(self._path, f"a row of {array.name}", row_shape, itemsize)
        return array


@contextmanager
def open_hdf5(path: Path, limits: Limits) -> Iterator[Hdf5File]:
    """Open a file for reading. Its damage is named in any error from within the block."""
    h5py = import_extra("h5py", "video", "reading HDF5")
    with reading_metadata(path), h5py.File(path, "r", locking=False) as root:
        yield Hdf5File(h5py, root, path, limits)


def stream_rows(array: Any) -> Iterator[np.ndarray]:
    """Yield an array's rows, reading a few megabytes at a time."""
    if array.dtype.hasobject:  # rows of any length, such as JPEG files
        block = _ENCODED_ROWS_PER_BLOCK
    else:
        block = max(1, _BLOCK_BYTES * len(array) // max(1, array.nbytes))
    for start in range(0, len(array), block):
        yield from array[start : start + block]
