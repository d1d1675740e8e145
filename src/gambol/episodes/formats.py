"""Recognise a data set's format from its path."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gambol.config.data import DataOptions
from gambol.episodes import images, lerobot, minari, npz, robomimic, video, zarr
from gambol.episodes.files import check_file, walk
from gambol.episodes.source import Limits, Source, find_columns
from gambol.errors import InputError, log


class FileFormat(NamedTuple):
    """A format whose data set is one file or store, or a folder of them."""

    name: str
    claims: Callable[[Path], bool]
    open: Callable[[Sequence[Path], Limits], Source]


def _ending_in(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes


_VIDEO = FileFormat("video", _ending_in(*video.SUFFIXES), video.open_videos)

# A folder is of the first of these formats that it holds.
FILE_FORMATS = (
    FileFormat("npz", _ending_in(".npz"), npz.open_npz),
    _VIDEO,
    FileFormat("zarr", zarr.is_zarr, zarr.open_zarr),
    FileFormat("images", _ending_in(*images.SUFFIXES), images.open_images),
    FileFormat("npy", _ending_in(".npy"), npz.open_npz),
    FileFormat("HDF5", _ending_in(*robomimic.SUFFIXES), robomimic.open_robomimic),
    FileFormat("zip", _ending_in(".zip"), zarr.open_zarr),
)


def open_source(path: Path, options: DataOptions) -> Source:
    """Open the data at a path, whatever its format, under the names and with the actions that the options choose."""
    source = _open_format(path, Limits(pixels=options.max_pixels, gigabytes=options.max_gb))
    for name in options.camera or ():
        if source.camera_aliases.get(name) in source.cameras:
            source.cameras[source.cameras.index(source.camera_aliases[name])] = name
    if options.action is not None:
        source.actions = find_columns("action vector", options.action, source.vector_names())
    elif not source.actions:
        likely = [name for name in source.vector_names() if "action" in name.lower()]
        if likely:
            log.warning(f"Reading no actions; --action offers {', '.join(likely)}.")
    return source


def _open_format(path: Path, limits: Limits) -> Source:
    if not path.exists():
        raise InputError(f"found no file or folder {path}")
    if (path / lerobot.INFO).exists():
        return lerobot.open_lerobot(path, limits)
    if zarr.is_zarr(path) and path.is_dir():
        return zarr.open_zarr([path], limits)
    if (path / "meta/episodes.jsonl").exists() or (path / "meta/episodes").exists() or any(path.glob("data/chunk-*")):
        raise InputError(f"{path} looks like a LeRobot data set, and {path / lerobot.INFO} is missing")
    for folder in (path / "data", path):
        if minari.is_minari(folder):
            return minari.open_minari(folder, limits)
    return _open_files(path, limits)


def _open_files(path: Path, limits: Limits) -> Source:
    files, hidden = walk(path, is_one_item=zarr.is_zarr) if path.is_dir() else ([path], 0)
    formats = {file: _claimed_by(file) for file in files}
    chosen_format = next((each for each in FILE_FORMATS if each in formats.values()), _VIDEO)
    if chosen_format is _VIDEO:  # a video may have any name, so PyAV looks at each file that no format claims
        for file in files:
            if formats[file] is None and video.is_video(file, limits):
                formats[file] = _VIDEO

    chosen = [file for file in files if formats[file] is chosen_format]
    if not chosen:
        if not path.is_dir():
            check_file(path)
        raise InputError(
            f"found no episodes in {path}. gambol reads npz files, videos, images, zarr stores and robomimic's HDF5, "
            "alone or in folders, and the folder of a LeRobot or Minari data set. "
            f"Images end in {', '.join(images.SUFFIXES)}."
        )
    strays = hidden + len(files) - len(chosen)
    if strays:
        others = [file for file in files if formats[file] not in (None, chosen_format)]
        hint = f" Reading it as {chosen_format.name}; to read {others[0]} instead, name that." if others else ""
        log.warning(f"Skipped {strays:,} stray {'file' if strays == 1 else 'files'} in {path}.{hint}")
    return chosen_format.open(chosen, limits)


def _claimed_by(file: Path) -> FileFormat | None:
    return next((each for each in FILE_FORMATS if each.claims(file)), None)
