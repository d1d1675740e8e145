"""robomimic's HDF5 files, and others of that layout, such as MimicGen's and LIBERO's.

Each group `data/demo_N` has a row for each step: `obs/KEY` before it, its `actions`, and the `rewards`, `dones` and
`next_obs/KEY` that result. The last row of `next_obs` is the episode's last frame. A file may leave `next_obs` out.

LIBERO's writer differs: it stores in `obs` what it sees after the row's action.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gambol.episodes.hdf5 import Hdf5File, open_hdf5, stream_rows
from gambol.episodes.pixels import colour_first, is_picture
from gambol.episodes.source import FROM, NUMBER_KINDS, TO, Column, Convention, Limits, Source, StoredEpisode, first_of
from gambol.errors import InputError, log

SUFFIXES = (".hdf5", ".h5")
_CONVENTION = Convention(actions=FROM, rewards=FROM, ends=FROM)
_LIBERO_CONVENTION = Convention(actions=TO, rewards=TO, ends=TO)
_LIBERO_ATTRIBUTE = "macros_image_convention"
_DEMO = re.compile(r"demo_(\d+)")
_OBSERVED = "obs/"


class _Array(NamedTuple):
    """Where a column lies in each demo."""

    key: str
    column: Column
    has_next: bool  # whether `next_obs` adds a last row


class RobomimicEpisode(StoredEpisode):
    """One group `data/demo_N`."""

    def __init__(self, path: Path, group: str, arrays: Mapping[str, _Array], limits: Limits) -> None:
        self.path = path
        self._group = group
        self._arrays = arrays
        self._limits = limits

    def stamp(self, names: Sequence[str]) -> str:
        return f"{super().stamp(names)}:{self._group}"

    def counts(self, names: Sequence[str]) -> list[int]:
        counts = []
        with open_hdf5(self.path, self._limits) as file:
            for name in names:
                key, column, has_next = self._arrays[name]
                rows = len(file.array(f"{self._group}/{key}", streamed=is_picture(column)))
                counts.append(rows + 1 if has_next and rows else rows)
        return counts

    def rows(self, name: str) -> Iterator[np.ndarray]:
        key, column, has_next = self._arrays[name]
        with open_hdf5(self.path, self._limits) as file:
            yield from stream_rows(file.array(f"{self._group}/{key}", streamed=is_picture(column)))
            if has_next:
                yield file.array(f"{self._group}/next_{key}", streamed=True)[-1]


def open_robomimic(paths: Sequence[Path], limits: Limits) -> Source:
    """Open the demos of these files. The first demo decides which arrays play which part."""
    demos = [(path, group) for path in paths for group in _demo_groups(path, limits)]
    first_path, first_group = demos[0]
    with open_hdf5(first_path, limits) as file:
        arrays = _find_arrays(file, first_group)
        fps = _control_frequency(file)
        libero_images = file.node("data").attrs.get(_LIBERO_ATTRIBUTE)
    columns = {name: array.column for name, array in arrays.items()}
    observed = [name for name, array in arrays.items() if array.key.startswith(_OBSERVED)]
    cameras = colour_first({name: columns[name].shape for name in observed if is_picture(columns[name])})
    states = [name for name in observed if name not in cameras and len(columns[name].shape) <= 1]
    if not observed and "states" in columns:  # a raw file has only the simulator's states
        states = ["states"]
    if cameras and libero_images == "opengl":
        log.warning(f"{first_path} stores its frames upside down, as OpenGL gives them. They are read as stored.")
    is_libero = libero_images is not None and bool(observed) and not any(array.has_next for array in arrays.values())
    return Source(
        format="robomimic",
        episodes=[RobomimicEpisode(path, group, arrays, limits) for path, group in demos],
        cameras=cameras,
        columns=columns,
        actions=["actions"] if "actions" in columns else [],
        states=states,
        rewards=first_of(["rewards"], columns),
        terminations=first_of(["dones"], columns),
        convention=_LIBERO_CONVENTION if is_libero else _CONVENTION,
        fps=fps,
    )


def _demo_groups(path: Path, limits: Limits) -> list[str]:
    with open_hdf5(path, limits) as file:
        top_names = file.names("")
        demos = [name for name in file.names("data") if _DEMO.fullmatch(name)] if "data" in top_names else []
    if not demos:
        raise InputError(
            f"{path} has no group data/demo_0, so it is not robomimic's HDF5. It holds: {', '.join(top_names[:10])}. "
            "Of a Minari data set, name the folder."
        )
    demos.sort(key=lambda name: int(name.removeprefix("demo_")))
    return [f"data/{name}" for name in demos]


def _find_arrays(file: Hdf5File, group: str) -> dict[str, _Array]:
    """Name each observation by its key alone, as robomimic does, unless the demo has another array of that name."""
    for name in file.names(group):
        file.node(f"{group}/{name}")  # refuses a link, which would otherwise be left out without a word
    if "obs" in file.names(group):
        for name in file.names(f"{group}/obs"):
            file.node(f"{group}/obs/{name}")
    stored = {key: array for key, array in file.arrays_in(group).items() if array.shape}
    numeric = [key for key, array in stored.items() if array.dtype.kind in NUMBER_KINDS]
    has_next = all(f"next_{key}" in stored for key in numeric if key.startswith(_OBSERVED))
    arrays = {}
    for key in numeric:
        if not key.startswith(f"next_{_OBSERVED}"):
            short_name = key.removeprefix(_OBSERVED)
            column = Column(stored[key].shape[1:], stored[key].dtype)
            is_observed = key.startswith(_OBSERVED)
            arrays[key if short_name in stored else short_name] = _Array(key, column, has_next and is_observed)
    return arrays


def _control_frequency(file: Hdf5File) -> float | None:
    env_args = json.loads(file.node("data").attrs.get("env_args", "{}"))
    frequency = env_args.get("env_kwargs", {}).get("control_freq")
    return float(frequency) if frequency else None
