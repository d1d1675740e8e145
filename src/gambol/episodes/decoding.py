"""Decode image files, and images embedded in other files, into arrays of their own type and range."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from gambol.config.data import DataOptions
from gambol.episodes.files import reading, reading_metadata
from gambol.episodes.pixels import BYTE_RANGE, guess_range, needs_range, to_rgb
from gambol.episodes.source import Limits
from gambol.errors import InputError, import_extra

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")
_SUFFIXES_OF_SEVERAL_FRAMES = (".png", ".apng", ".webp", ".tif", ".tiff")
_PNG_BIT_DEPTH_OFFSET = 24
_PLAIN_MODES = ("L", "RGB", "I", "F")


def decode_image(path: Path, limits: Limits, content: bytes | None = None) -> np.ndarray:
    """Decode an image file, or the `content` of one that lies within `path`, as upright (H, W) or (H, W, 3)."""
    content = path.read_bytes() if content is None else content
    with _opened(path, limits, content) as image:
        if _has_16_bit_colour(image, content):
            return _decode_16_bit_colour(image, content)
        return _pixels(image, path, limits)


def count_frames(path: Path, limits: Limits) -> int:
    """Return the number of pages of a TIFF, or of frames of an animated WebP or PNG. Any other image has one."""
    if path.suffix.lower() not in _SUFFIXES_OF_SEVERAL_FRAMES:
        return 1
    with reading_metadata(path), _opened(path, limits) as image:
        return len(_frame_numbers(image))


def decode_frames(path: Path, limits: Limits) -> Iterator[np.ndarray]:
    """Yield each frame of a file that has several."""
    with reading(path), _opened(path, limits) as image:
        for number in _frame_numbers(image):
            image.seek(number)
            yield _pixels(image, path, limits)


def read_picture(path: Path) -> np.ndarray:
    """Read one image file as uint8 (H, W, 3)."""
    defaults = DataOptions()
    with reading(path):
        pixels = decode_image(path, Limits(pixels=defaults.max_pixels, gigabytes=defaults.max_gb))
    value_range = guess_range([pixels], path.name) if needs_range(pixels) else BYTE_RANGE
    return to_rgb(pixels, value_range, path)


@contextmanager
def _opened(path: Path, limits: Limits, content: bytes | None = None) -> Iterator[Image.Image]:
    """Read the header. gambol's own limit on pixels takes the place of Pillow's warning."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit of {limits.pixels:,} pixels, and past Pillow's own") from error
    except Image.UnidentifiedImageError as error:
        raise ValueError("Pillow finds no image in it that it can decode; floats must have one channel") from error
    with image:
        limits.check_frame(path, image.height, image.width)
        yield image


def _frame_numbers(image: Image.Image) -> range:
    first = 1 if image.info.get("default_image") else 0  # an animated PNG may begin with a still for other viewers
    return range(first, getattr(image, "n_frames", 1))


def _pixels(image: Image.Image, path: Path, limits: Limits) -> np.ndarray:
    limits.check_frame(path, image.height, image.width)
    upright = ImageOps.exif_transpose(image)
    if upright.mode == "P":  # Pillow warns if a palette's transparency goes straight to RGB
        upright = upright.convert("RGBA")
    if upright.mode not in _PLAIN_MODES and not upright.mode.startswith("I;16"):
        upright = upright.convert("RGB")
    pixels = np.array(upright)
    if upright.mode == "I" and image.format != "TIFF":  # Pillow may widen the 16 bits of other formats to 32
        return pixels.astype(np.uint16)
    return pixels


def _has_16_bit_colour(image: Image.Image, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16


def _decode_16_bit_colour(image: Image.Image, content: bytes) -> np.ndarray:
    """Pillow would keep only the high byte of each value, which leaves a 12-bit camera's frames nearly black."""
    av = import_extra("av", "video", "reading 16-bit colour images")
    frames = av.CodecContext.create(str(image.format).lower(), "r").decode(av.Packet(content))
    pixels: np.ndarray = frames[0].to_ndarray(format="rgb48le")
    return pixels
