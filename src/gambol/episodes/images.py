"""Folders of images. Each folder is an episode without actions, in the order of its files' numbers."""

import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gambol.config.data import DataOptions
from gambol.episodes.files import reading
from gambol.episodes.pixels import to_rgb
from gambol.episodes.source import Limits, Source, StoredEpisode
from gambol.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")


def decode_image(path: Path, limits: Limits, content: bytes | None = None) -> np.ndarray:
    """An image file, or the `content` of one that lies within `path`, upright, as uint8 (H, W) or (H, W, 3)."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit of {limits.pixels:,} pixels, and past Pillow's own") from error
    with opened:
        limits.check_frame(path, opened.height, opened.width)
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip
            return np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8)
        if image.mode == "F":
            raise InputError(f"{path} holds floats of no known range. Save such frames in an npz.")
        if image.mode == "P":  # Pillow warns if a palette's transparency goes straight to RGB
            image = image.convert("RGBA")
        return np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def read_picture(path: Path) -> np.ndarray:
    """One image file as uint8 (H, W, 3)."""
    limits = DataOptions()
    with reading(path):
        return to_rgb(decode_image(path, Limits(limits.max_pixels, limits.max_gb)), (0, 255), path)


class ImageEpisode(StoredEpisode):
    def __init__(self, files: list[Path], limits: Limits) -> None:
        self.path, self._files, self._limits = files[0].parent, files, limits

    def files(self, names: Sequence[str]) -> list[Path]:
        return self._files

    def counts(self, names: Sequence[str]) -> list[int]:
        return [len(self._files)] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        for path in self._files:
            with reading(path):
                yield decode_image(path, self._limits)


def open_images(files: Sequence[Path], limits: Limits) -> Source:
    folders: dict[Path, list[Path]] = {}
    for path in files:
        folders.setdefault(path.parent, []).append(path)
    return Source("images", [ImageEpisode(paths, limits) for paths in folders.values()], ["image"])
