"""Minari 0.5, in HDF5, Arrow or parquet.

It stores N + 1 observations for N steps. A table has N + 1 rows, and pads the last action, reward and end.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.decoding import decode_image
from gambol.episodes.files import reading, reading_metadata
from gambol.episodes.hdf5 import Hdf5File, open_hdf5, stream_rows
from gambol.episodes.pixels import colour_first, is_picture, stack_axis
from gambol.episodes.source import (
    ACTION,
    FROM,
    OBSERVATION,
    Column,
    Convention,
    Limits,
    Source,
    StoredEpisode,
    parts_of,
)
from gambol.episodes.tables import batches, to_rows
from gambol.errors import InputError, log
from gambol.spaces.tree import KeyPath, stored_name
from gambol.storage import read_json

METADATA = "metadata.json"
_MAIN_FILE = "main_data.hdf5"
_DATA_FORMATS = ("hdf5", "arrow", "parquet")
_CONVENTION = Convention(actions=FROM, rewards=FROM, ends=FROM)


class _Leaf(NamedTuple):
    """One array of a nested space."""

    keys: KeyPath  # from the episode down; a number is a place in a Tuple
    stored: Column

    @property
    def stack_axis(self) -> int | None:
        """The axis along which an observation stacks frames, if it does."""
        return stack_axis(self.stored) if self.keys[0] == "observations" else None

    @property
    def column(self) -> Column:
        """The rows as they are served: of a stack, only the newest frame."""
        shape = tuple(size for axis, size in enumerate(self.stored.shape) if axis != self.stack_axis)
        return Column(shape, self.stored.dtype)

    def served(self, rows: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        axis = self.stack_axis
        return rows if axis is None else (row.take(-1, axis=axis) for row in rows)


class HDF5Episode(StoredEpisode):
    """One group `episode_N`, in which a nested space is a subgroup."""

    def __init__(self, path: Path, group: str, leaves: Mapping[str, _Leaf], limits: Limits) -> None:
        self.path = path
        self._group = group
        self._leaves = leaves
        self._limits = limits

    def stamp(self, names: Sequence[str]) -> str:
        return f"{super().stamp(names)}:{self._group}"

    def counts(self, names: Sequence[str]) -> list[int]:
        with open_hdf5(self.path, self._limits) as file:
            return [len(self._array(file, self._leaves[name])) for name in names]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        leaf = self._leaves[name]
        return leaf.served(self._stored_rows(leaf))

    def seed(self) -> int | None:
        with open_hdf5(self.path, self._limits) as file:
            seed = file.node(self._group).attrs.get("seed")
            return None if seed is None or str(seed) == "None" else int(seed)

    def _stored_rows(self, leaf: _Leaf) -> Iterator[np.ndarray]:
        with open_hdf5(self.path, self._limits) as file:
            array = self._array(file, leaf)
            is_jpeg = array.ndim <= 2 and len(leaf.stored.shape) >= 2
            for row in stream_rows(array):
                yield (
                    decode_image(self.path, self._limits, row.tobytes()) if is_jpeg else row.reshape(leaf.stored.shape)
                )

    def _array(self, file: Hdf5File, leaf: _Leaf) -> Any:
        keys = [key if isinstance(key, str) else f"_index_{key}" for key in leaf.keys]
        return file.array("/".join([self._group, *keys]), streamed=is_picture(leaf.column))


class TableEpisode(StoredEpisode):
    """One Arrow or parquet file, in which a nested space is a struct."""

    def __init__(self, path: Path, leaves: Mapping[str, _Leaf], limits: Limits) -> None:
        self.path = path
        self._leaves = leaves
        self._limits = limits

    def counts(self, names: Sequence[str]) -> list[int]:
        with reading(self.path):
            rows = sum(len(batch) for batch in batches(self.path, self._limits, ["rewards"]))
        return [rows if self._leaves[name].keys[0] == "observations" else rows - 1 for name in names]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        leaf = self._leaves[name]
        count = max(0, self.counts([name])[0])
        return leaf.served(islice(self._padded_rows(leaf), count))

    def seed(self) -> int | None:
        path = self.path.with_name(METADATA)
        return read_json(path).get("seed") if path.exists() else None

    def _padded_rows(self, leaf: _Leaf) -> Iterator[np.ndarray]:
        column_name = str(leaf.keys[0])
        with reading_metadata(self.path):  # the metadata may name a nesting that the table lacks
            for batch in batches(self.path, self._limits, [column_name]):
                values = batch[column_name]
                for key in leaf.keys[1:]:
                    values = values.field(str(key))
                yield from to_rows(values, leaf.stored.shape, self.path, self._limits)


def is_minari(folder: Path) -> bool:
    """Recognise a data set's `data` folder by its episodes, or by its metadata if those have not been downloaded."""
    if (folder / _MAIN_FILE).exists() or any(folder.glob("[0-9]*/part-0.*")):
        return True
    return (folder / METADATA).is_file() and [child.name for child in folder.glob("[!.]*")] == [METADATA]


def open_minari(folder: Path, limits: Limits) -> Source:
    """Open the data set whose `data` folder this is."""
    path = folder / METADATA
    with reading_metadata(path):
        metadata = read_json(path)
        data_format = metadata.get("data_format", "hdf5")
        if "observation_space" not in metadata or data_format not in _DATA_FORMATS:
            raise InputError(f"{path} is not Minari 0.5's: it lacks the spaces, or has the data_format {data_format!r}")
        leaves = {
            stored_name(root, leaf.keys[1:]): leaf
            for root in (OBSERVATION, ACTION)
            for leaf in _leaves(json.loads(metadata[f"{root}_space"]), (f"{root}s",))
        }
        listed = int(metadata.get("total_episodes", 0))
    leaves["reward"] = _Leaf(("rewards",), Column((), np.dtype(np.float64)))
    leaves["terminated"] = _Leaf(("terminations",), Column((), np.dtype(bool)))

    episodes = _episodes(folder, data_format, leaves, limits)
    if len(episodes) < listed:
        log.warning(f"{folder} holds {len(episodes):,} of the {listed:,} episodes that its metadata lists.")
    for name, leaf in leaves.items():
        if leaf.stack_axis is not None:
            count = leaf.stored.shape[leaf.stack_axis]
            log.warning(f"Reading {name} {leaf.stored.shape} as a stack of {count} frames or channels, by its last.")

    columns = {name: leaf.column for name, leaf in leaves.items()}
    observed = parts_of(OBSERVATION, columns)
    cameras = colour_first({name: columns[name].shape for name in observed if is_picture(columns[name])})
    return Source(
        format=f"Minari ({data_format})",
        episodes=episodes,
        cameras=cameras,
        columns=columns,
        actions=parts_of(ACTION, columns),
        states=[name for name in observed if name not in cameras and len(columns[name].shape) <= 2],
        rewards="reward",
        terminations="terminated",
        convention=_CONVENTION,
    )


def _leaves(space: dict[str, Any], keys: KeyPath) -> Iterator[_Leaf]:
    """Yield the arrays of a space that Minari has written as JSON. Text and empty boxes hold no numbers."""
    match space["type"]:
        case "Dict":
            for key, child in space["subspaces"].items():
                yield from _leaves(child, (*keys, key))
        case "Tuple":
            for place, child in enumerate(space["subspaces"]):
                yield from _leaves(child, (*keys, place))
        case "Box" if 0 not in space["shape"]:
            yield _Leaf(keys, Column(tuple(map(int, space["shape"])), np.dtype(space["dtype"])))
        case "Discrete" | "MultiDiscrete":
            yield _Leaf(keys, Column(np.shape(space.get("nvec", 0)), np.dtype(np.int64)))
        case "MultiBinary":
            yield _Leaf(keys, Column(tuple(np.ravel(space["n"]).tolist()), np.dtype(np.int8)))


def _episodes(folder: Path, data_format: str, leaves: Mapping[str, _Leaf], limits: Limits) -> list[StoredEpisode]:
    if data_format == "hdf5":
        path = folder / _MAIN_FILE
        with open_hdf5(path, limits) as file:
            groups = [name for name in file.names("") if re.fullmatch(r"episode_\d+", name)]
        groups.sort(key=lambda name: int(name.removeprefix("episode_")))
        return [HDF5Episode(path, group, leaves, limits) for group in groups]
    numbers = sorted(int(child.name) for child in folder.iterdir() if child.name.isdecimal())
    if not numbers:
        numbers = [0]  # so that the error names the first file that is missing
    return [TableEpisode(folder / str(number) / f"part-0.{data_format}", leaves, limits) for number in numbers]
