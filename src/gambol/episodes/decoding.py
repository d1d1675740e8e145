"""Decode image files, and images embedded in other files, into arrays of their own type and range."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, PpmImagePlugin, TiffImagePlugin

from gambol.config.data import DataOptions
from gambol.episodes.files import reading, reading_metadata
from gambol.episodes.pixels import BYTE_RANGE, guess_range, needs_range, to_rgb
from gambol.episodes.source import Limits
from gambol.errors import InputError, import_extra

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")
_SUFFIXES_OF_SEVERAL_FRAMES = (".png", ".apng", ".webp", ".tif", ".tiff")
_PNG_BIT_DEPTH_OFFSET = 24
_SUBFILE_TYPE = 254  # the TIFF tag whose lowest bit marks a page as a thumbnail of another
_SEPARATE_PLANES = 2  # a value of TIFF's PlanarConfiguration
# For each way in which Pillow unpacks the high bytes of 16-bit values, the one that unpacks the low bytes instead.
_OTHER_BYTE_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}
_WHITE_OF_16_BITS = 65535
_PLAIN_MODES = ("L", "RGB", "I", "F")


class _Tile(NamedTuple):
    """A part of an image as Pillow plans to decode it. The first of a TIFF's `args` says how bytes become pixels."""

    codec_name: str
    extents: tuple[int, int, int, int]
    offset: int
    args: tuple[Any, ...]


def decode_image(path: Path, limits: Limits, content: bytes | None = None) -> np.ndarray:
    """Decode an image file, or the `content` of one that lies within `path`, as upright (H, W) or (H, W, 3)."""
    content = path.read_bytes() if content is None else content
    with _opened(path, limits, content) as image:
        if _is_interleaved_16_bit_colour(image):
            with _opened(path, limits, content) as twin:
                return _join_bytes(image, twin, path, limits)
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
    with reading(path), _opened(path, limits) as image, _opened(path, limits) as twin:
        for number in _frame_numbers(image):
            image.seek(number)
            if _is_interleaved_16_bit_colour(image):
                twin.seek(number)
                yield _join_bytes(image, twin, path, limits)
            else:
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
        raise ValueError(
            "Pillow finds no image in it that it can decode. If it holds floats, save them as float32 of one channel, "
            "or in an npz"
        ) from error
    with image:
        limits.check_frame(path, image.height, image.width)
        yield image


def _frame_numbers(image: Image.Image) -> Sequence[int]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        pages = []
        for number in range(image.n_frames):
            image.seek(number)
            if not image.tag_v2.get(_SUBFILE_TYPE, 0) & 1:
                pages.append(number)
        return pages
    first = 1 if image.info.get("default_image") else 0  # an animated PNG may begin with a still for other viewers
    return range(first, getattr(image, "n_frames", 1))


def _pixels(image: Image.Image, path: Path, limits: Limits) -> np.ndarray:
    limits.check_frame(path, image.height, image.width)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode == "F" and image.use_load_libtiff:
        _unpack_as(image, "F;32NF")  # libtiff has put the bytes in the machine's order, whatever the file's
    upright = ImageOps.exif_transpose(image)
    if upright.mode == "P":  # Pillow warns if a palette's transparency goes straight to RGB
        upright = upright.convert("RGBA")
    if upright.mode not in _PLAIN_MODES and not upright.mode.startswith("I;16"):
        upright = upright.convert("RGB")
    pixels = np.array(upright)
    if upright.mode == "I" and image.format != "TIFF":  # Pillow may widen the 16 bits of other formats to 32
        return pixels.astype(np.uint16)
    return pixels


def _is_interleaved_16_bit_colour(image: Image.Image) -> bool:
    """Whether this is such a page of a TIFF. FFmpeg cannot read tiles, BigTIFF, or any page but the first."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not _has_16_bit_colour(image, b""):
        return False
    return bool(image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) != _SEPARATE_PLANES)


def _join_bytes(image: Any, twin: Any, path: Path, limits: Limits) -> np.ndarray:
    """Decode 16-bit colour. Pillow keeps the high bytes, so a second copy of the page is read in the other order."""
    raw_mode = _Tile(*twin.tile[0]).args[0]
    _unpack_as(twin, raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]])
    high = _pixels(image, path, limits).astype(np.uint16)
    pixels: np.ndarray = (high << 8) | _pixels(twin, path, limits)
    return pixels


def _unpack_as(image: Any, raw_mode: str) -> None:
    """Set how the bytes of a TIFF page that is not yet loaded become pixels."""
    image.tile = [_Tile(codec, extents, offset, (raw_mode, *args[1:])) for codec, extents, offset, args in image.tile]


def _has_16_bit_colour(image: Image.Image, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    if isinstance(image, PpmImagePlugin.PpmImageFile):
        *_, mode_and_white = image.tile[0]
        return mode_and_white == ("RGB", _WHITE_OF_16_BITS)
    return image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16


def _decode_16_bit_colour(image: Image.Image, content: bytes) -> np.ndarray:
    """Pillow would keep only the high byte of each value, which leaves a 12-bit camera's frames nearly black."""
    av = import_extra("av", "video", "reading 16-bit colour images")
    frames = av.CodecContext.create(str(image.format).lower(), "r").decode(av.Packet(content))
    pixels: np.ndarray = frames[0].to_ndarray(format="rgb48le")
    return pixels
