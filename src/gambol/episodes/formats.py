"""Recognise a data set's format from its path."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gambol.config.data import DataOptions
from gambol.episodes import images, lerobot, minari, npz, video
from gambol.episodes.files import walk
from gambol.episodes.source import Limits, Source
from gambol.errors import InputError, log

# Formats that are plain files, by their endings. A folder is of the first kind that it holds.
_BY_SUFFIX: dict[tuple[str, ...], Callable[[Sequence[Path], Limits], Source]] = {
    (".npz",): npz.open_npz,
    video.SUFFIXES: video.open_videos,
    images.SUFFIXES: images.open_images,
    (".npy",): npz.open_npz,
}


def open_source(path: Path, options: DataOptions) -> Source:
    limits = Limits(options.max_pixels, options.max_gb)
    if not path.exists():
        raise InputError(f"found no file or folder {path}")
    if (path / lerobot.INFO).exists():
        return lerobot.open_lerobot(path, limits)
    if any(path.glob("meta/episodes*")) or any(path.glob("data/chunk-*")):
        raise InputError(f"{path} looks like a LeRobot data set, and {path / lerobot.INFO} is missing")
    for folder in (path / "data", path):
        if minari.is_minari(folder):
            return minari.open_minari(folder, limits)
    files, hidden = walk(path) if path.is_dir() else ([path], 0)
    for suffixes, reader in _BY_SUFFIX.items():
        if chosen := [file for file in files if file.suffix.lower() in suffixes]:
            if stray := hidden + len(files) - len(chosen):
                log.warning(f"Skipped {stray:,} stray {'file' if stray == 1 else 'files'} in {path}.")
            return reader(chosen, limits)
    raise InputError(
        f"found no episodes in {path}. gambol reads npz files, video files, folders of either or of images, "
        "and the folder of a LeRobot or Minari data set."
    )
