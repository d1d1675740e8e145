"""The one path from pixels as someone stored them to a frame, which is uint8 (H, W, 3).

Arrays, image files and tables all give their pixels in the stored type and layout. `guess_range` decides which values
are black and white, and `to_rgb` converts.
"""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from gambol.episodes.source import Column
from gambol.errors import InputError, log

ValueRange = tuple[float, float]  # the values of black and of white

BYTE_RANGE = (0.0, 255.0)
_UNIT_RANGE = (0.0, 1.0)
_SIGNED_RANGE = (-1.0, 1.0)
_OVERSHOOT = 0.125  # a decoder's or a filter's floats may lie this share of the range outside it
_DARK = 32  # floats that stay below this are hardly a picture in 0…255

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
_MIN_SIDE = 5
_MIN_GREY_SIDE = 16
_NOT_COLOUR = re.compile(r"depth|disparity|mask|segment|(?<![a-z])(seg|normals?|flow)(?![a-z])", re.IGNORECASE)


def frame_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the axes of height and width in HW, HWC or CHW, or None for any other shape.

    Of more than four channels, each three are one frame of a stack.
    """
    if 0 in shape or len(shape) not in (2, 3):
        return None
    if len(shape) == 2 or shape[2] in _CHANNEL_COUNTS:
        return 0, 1
    if shape[0] in _CHANNEL_COUNTS or (shape[0] % 3 == 0 and shape[0] < min(shape[1:])):
        return 1, 2
    if shape[2] % 3 == 0 and shape[2] < min(shape[:2]):
        return 0, 1
    return None


def is_picture(column: Column) -> bool:
    """Whether a column looks like frames, whatever its name. A small table of floats is no grey frame."""
    axes = frame_axes(column.shape)
    if axes is None:
        return False
    least = _MIN_SIDE if len(column.shape) == 3 or column.dtype == np.uint8 else _MIN_GREY_SIDE
    return min(column.shape[axis] for axis in axes) >= least


def is_grey(shape: tuple[int, ...]) -> bool:
    """Whether frames of this shape have one channel, as depth maps do."""
    axes = frame_axes(shape)
    return axes is not None and math.prod(shape) == shape[axes[0]] * shape[axes[1]]


def stack_axis(column: Column) -> int | None:
    """Return the axis along which an env's observation stacks frames that `frame_axes` would not tell apart.

    Those are whole frames along a first axis, or grey ones as channels. Four channels last are RGBA.
    """
    shape = column.shape
    if len(shape) == 4 and is_picture(Column(shape[1:], column.dtype)):
        return 0
    if len(shape) != 3 or column.dtype != np.uint8 or sorted(shape)[1] < _MIN_GREY_SIDE:
        return None
    axes = frame_axes(shape)
    if axes is None:
        return 0 if shape[0] < shape[2] else 2
    return 0 if axes == (1, 2) and shape[0] == 4 else None


def why_no_picture(name: str, column: Column) -> str | None:
    """Explain why a column that is as large as frames cannot be read as frames."""
    shape = column.shape
    if len(shape) < 3 or frame_axes(shape) is not None or sorted(shape)[-2] < _MIN_GREY_SIDE:
        return None
    if len(shape) == 3:
        return f"{name} {shape} has {min(shape)} channels, and frames have 1, 3 or 4, or 3 for each frame of a stack"
    return f"each row of {name} is a stack of several frames, {shape}, and not one frame with its channels"


def is_colour(name: str, shape: tuple[int, ...]) -> bool:
    """Whether a camera shows the scene in colour, and is no depth map or mask."""
    return not _NOT_COLOUR.search(name) and not is_grey(shape)


def colour_first(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Order cameras so that the default is in colour: grey ones come later, and depth maps and masks last."""
    return sorted(shapes, key=lambda name: (bool(_NOT_COLOUR.search(name)), is_grey(shapes[name])))


def guess_range(frames: Iterable[np.ndarray], name: str) -> ValueRange:
    """Return the usual range that holds these frames of a camera, with a notice where another might be meant.

    Integers lie in 0…255, but 16-bit ones fill as many bits as they need. Floats lie in [0, 1], [−1, 1] or 0…255,
    but small ones of one channel, such as a depth in metres, reach up to a power of two.
    """
    low = math.inf
    high = -math.inf
    example = None
    for frame in frames:
        finite = frame[np.isfinite(frame)] if frame.dtype.kind == "f" else frame
        if finite.size:
            example = frame
            low = min(low, float(finite.min()))
            high = max(high, float(finite.max()))
    if example is None:
        return BYTE_RANGE
    if example.dtype.kind == "f":
        found = _float_range(low, high, grey=is_grey(example.shape))
        is_sure = found == _SIGNED_RANGE or high >= _DARK
    else:
        is_16_bit = example.dtype.kind == "u" and example.dtype.itemsize == 2
        is_sure = not is_16_bit or high <= BYTE_RANGE[1]
        found = BYTE_RANGE if is_sure else (0.0, 2.0 ** int(high).bit_length() - 1)
    if not is_sure:
        kind = "floats" if example.dtype.kind == "f" else "16-bit values"
        log.warning(
            f"Reading the {kind} of {name} as {found[0]:g} for black and {found[1]:g} for white; "
            "--pixel-range changes that."
        )
    return found


def _float_range(low: float, high: float, *, grey: bool) -> ValueRange:
    if _holds(_UNIT_RANGE, low, high, slack=_OVERSHOOT):
        return _UNIT_RANGE
    if grey and low >= 0 and high < _DARK:
        return 0.0, 2.0 ** math.ceil(math.log2(high))
    if _holds(_SIGNED_RANGE, low, high, slack=_OVERSHOOT):
        return _SIGNED_RANGE
    return BYTE_RANGE


def needs_range(frame: np.ndarray) -> bool:
    """Whether the type of these pixels leaves open which values are black and white."""
    return frame.dtype not in (np.uint8, bool)


def fits_range(frame: np.ndarray, value_range: ValueRange) -> bool:
    """Whether all pixels lie in the range. Floats may overshoot it a little, and NaN never fits."""
    slack = _OVERSHOOT if frame.dtype.kind == "f" else 0.0
    return _holds(value_range, float(frame.min()), float(frame.max()), slack=slack)


def to_rgb(frame: np.ndarray, value_range: ValueRange, path: Path) -> np.ndarray:
    """Convert stored pixels to uint8 (H, W, 3). Alpha is dropped, and of a stack the newest frame is kept.

    `path` is named in the error if the values lie outside the range.
    """
    if frame.ndim == 2:
        frame = frame[..., None]
    elif frame_axes(frame.shape) == (1, 2):
        frame = frame.transpose(1, 2, 0)
    frame = frame[..., :3] if frame.shape[2] == 4 else frame[..., -3:]
    if frame.dtype == bool:
        frame = frame * np.uint8(255)
    elif needs_range(frame):
        frame = _to_bytes(frame, value_range, path)
    if frame.shape[2] == 1:
        frame = np.broadcast_to(frame, (*frame.shape[:2], 3))
    return np.ascontiguousarray(frame)


def _to_bytes(frame: np.ndarray, value_range: ValueRange, path: Path) -> np.ndarray:
    black, white = value_range
    if not fits_range(frame, value_range):
        can_be_scaled = np.isfinite(frame).all() or is_grey(frame.shape)
        cure = " Give the values of black and white with --pixel-range." if can_be_scaled else ""
        raise InputError(
            f"{path} has a frame with values from {frame.min():g} to {frame.max():g}, "
            f"outside {black:g} to {white:g}.{cure}"
        )
    scaled = (frame.astype(np.float32) - black) * (255 / (white - black))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)


def _holds(value_range: ValueRange, low: float, high: float, *, slack: float) -> bool:
    black, white = value_range
    margin = slack * (white - black)
    return black - margin <= low and high <= white + margin
