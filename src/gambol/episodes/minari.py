"""Minari 0.5, in HDF5, Arrow or parquet. It stores N + 1 observations; a table pads its last action."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.files import reading
from gambol.episodes.images import decode_image
from gambol.episodes.pixels import is_picture
from gambol.episodes.source import ACTION, OBSERVATION, Column, Limits, Source, StoredEpisode, parts_of
from gambol.episodes.tables import batches, to_rows
from gambol.errors import InputError, import_extra, log
from gambol.spaces.tree import KeyPath, stored_name
from gambol.storage import read_json

METADATA = "metadata.json"
_BLOCK_BYTES = 2**23


class _Leaf(NamedTuple):
    keys: KeyPath  # from the episode down; a number is a place in a Tuple
    column: Column


def _leaves(space: dict[str, Any], keys: KeyPath) -> Iterator[_Leaf]:
    match space["type"]:
        case "Dict" | "Tuple":
            children = space["subspaces"]
            for key, child in children.items() if isinstance(children, dict) else enumerate(children):
                yield from _leaves(child, (*keys, key))
        case "Box":
            yield _Leaf(keys, Column(tuple(map(int, space["shape"])), np.dtype(space["dtype"])))
        case "Discrete" | "MultiDiscrete":
            yield _Leaf(keys, Column(np.shape(space.get("nvec", 0)), np.dtype(np.int64)))
        case "MultiBinary":
            yield _Leaf(keys, Column(tuple(np.ravel(space["n"]).tolist()), np.dtype(np.int8)))


@contextmanager
def _hdf5(path: Path) -> Iterator[Any]:
    h5py = import_extra("h5py", "video", "reading HDF5")
    with reading(path), h5py.File(path, "r", locking=False) as file:
        yield file


class HDF5Episode(StoredEpisode):
    def __init__(self, path: Path, group: str, leaves: dict[str, _Leaf], limits: Limits) -> None:
        self.path, self._group, self._leaves, self._limits = path, group, leaves, limits

    def counts(self, names: Sequence[str]) -> list[int]:
        with _hdf5(self.path) as file:
            return [len(self._dataset(file, name)) for name in names]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with _hdf5(self.path) as file:
            dataset, shape = self._dataset(file, name), self._leaves[name].column.shape
            is_jpeg = dataset.ndim <= 2 and len(shape) >= 2
            block = 16 if is_jpeg else max(1, _BLOCK_BYTES * len(dataset) // max(1, dataset.nbytes))
            for start in range(0, len(dataset), block):
                for row in dataset[start : start + block]:
                    yield decode_image(self.path, self._limits, row.tobytes()) if is_jpeg else row.reshape(shape)

    def seed(self) -> int | None:
        with _hdf5(self.path) as file:
            seed = self._node(file, ()).attrs.get("seed")
            return None if seed is None or str(seed) == "None" else int(seed)

    def _node(self, file: Any, keys: KeyPath) -> Any:
        node, names = file, (key if isinstance(key, str) else f"_index_{key}" for key in keys)
        for key in "/".join([self._group, *names]).split("/"):  # a key may hold slashes, and each part be a link
            if type(node.get(key, getlink=True)).__name__ != "HardLink":
                raise InputError(
                    f"{self.path}: {key} in {node.name} is missing, or is a link, which gambol does not follow"
                )
            node = node[key]
        return node

    def _dataset(self, file: Any, name: str) -> Any:
        dataset = self._node(file, self._leaves[name].keys)
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{self.path}: {dataset.name} lies in other files, which gambol does not follow")
        streamed = is_picture(self._leaves[name].column)
        self._limits.check_array(self.path, dataset.name, dataset.shape, dataset.dtype.itemsize, streamed)
        self._limits.check_array(self.path, f"a row of {dataset.name}", dataset.shape[1:], dataset.dtype.itemsize)
        return dataset


class TableEpisode(StoredEpisode):
    def __init__(self, path: Path, leaves: dict[str, _Leaf], limits: Limits) -> None:
        self.path, self._leaves, self._limits = path, leaves, limits

    def counts(self, names: Sequence[str]) -> list[int]:
        with reading(self.path):
            rows = sum(map(len, batches(self.path, self._limits, ["rewards"])))
        return [rows - (self._leaves[name].keys[0] != "observations") for name in names]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        return islice(self._padded_rows(self._leaves[name]), max(0, self.counts([name])[0]))

    def seed(self) -> int | None:
        path = self.path.with_name(METADATA)
        return read_json(path).get("seed") if path.exists() else None

    def _padded_rows(self, leaf: _Leaf) -> Iterator[np.ndarray]:
        with reading(self.path):
            for batch in batches(self.path, self._limits, leaf.keys[:1]):
                values = batch[leaf.keys[0]]
                for key in leaf.keys[1:]:
                    values = values.field(str(key))
                yield from to_rows(values, leaf.column.shape, self.path, self._limits)


def is_minari(folder: Path) -> bool:
    """By its episodes, or by its metadata if those have not been downloaded."""
    if (folder / "main_data.hdf5").exists() or any(folder.glob("[0-9]*/part-0.*")):
        return True
    return (folder / METADATA).is_file() and [child.name for child in folder.glob("[!.]*")] == [METADATA]


def open_minari(folder: Path, limits: Limits) -> Source:
    """`folder` is the data set's `data`."""
    with reading(path := folder / METADATA):
        metadata = read_json(path)
        kind = metadata.get("data_format", "hdf5")
        if "observation_space" not in metadata or kind not in ("hdf5", "arrow", "parquet"):
            raise InputError(f"{path} is not Minari 0.5's: it lacks the spaces, or has the data_format {kind!r}")
        leaves = {
            stored_name(root, leaf.keys[1:]): leaf
            for root in (OBSERVATION, ACTION)
            for leaf in _leaves(json.loads(metadata[f"{root}_space"]), (f"{root}s",))
        }
        listed = int(metadata.get("total_episodes", 0))
    leaves["reward"] = _Leaf(("rewards",), Column((), np.dtype(np.float64)))
    leaves["terminated"] = _Leaf(("terminations",), Column((), np.dtype(bool)))
    episodes = _episodes(folder, kind, leaves, limits)
    if len(episodes) < listed:
        log.warning(f"{folder} holds {len(episodes):,} of the {listed:,} episodes that its metadata lists.")
    columns = {name: leaf.column for name, leaf in leaves.items()}
    seen = parts_of(OBSERVATION, [*columns])
    cameras = [name for name in seen if is_picture(columns[name])]
    states = [name for name in seen if name not in cameras and len(columns[name].shape) <= 2]
    actions = parts_of(ACTION, [*columns])
    return Source(
        f"Minari ({kind})", episodes, cameras, columns, actions, states, "reward", "terminated", metadata=[path]
    )


def _episodes(folder: Path, kind: str, leaves: dict[str, _Leaf], limits: Limits) -> list[StoredEpisode]:
    if kind == "hdf5":
        with _hdf5(path := folder / "main_data.hdf5") as file:
            numbers = sorted(int(name[8:]) for name in file if re.fullmatch(r"episode_\d+", name))
        return [HDF5Episode(path, f"episode_{number}", leaves, limits) for number in numbers]
    numbers = sorted(int(child.name) for child in folder.iterdir() if child.name.isdecimal())
    return [TableEpisode(folder / str(number) / f"part-0.{kind}", leaves, limits) for number in numbers or [0]]
