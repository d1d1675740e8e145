"""From a frame as someone stored it to uint8 (H, W, 3)."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gambol.episodes.source import Column
from gambol.errors import InputError

_MIN_SIDE = 5
_OVERSHOOT = 0.125  # of the range. A decoder's or a filter's output may lie this far outside it
_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def frame_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Where height and width are in HW, HWC or CHW. Of more than four channels, each three are a stacked frame."""
    if len(shape) == 2:
        return (0, 1) if min(shape) >= _MIN_SIDE else None
    for sides, channels in (((0, 1), 2), ((1, 2), 0)) if len(shape) == 3 else ():
        count, least = shape[channels], min(shape[side] for side in sides)
        if least >= _MIN_SIDE and (count in (1, 3, 4) or (count % 3 == 0 and 0 < count < least)):
            return sides
    return None


def is_picture(column: Column) -> bool:
    """A table of floats, such as stacked vectors, looks like a grey frame, and is taken for one only by its name."""
    return frame_axes(column.shape) is not None and (len(column.shape) == 3 or column.dtype == np.uint8)


def guess_range(frames: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """The first usual range that holds these float frames."""
    ends = np.array([(frame.min(), frame.max()) for frame in frames], np.float64)
    return next((ends_ for ends_ in _RANGES if _holds(ends_, ends[:, 0].min(), ends[:, 1].max(), _OVERSHOOT)), None)


def to_rgb(frame: np.ndarray, value_range: tuple[float, float], path: Path) -> np.ndarray:
    if frame.ndim == 2:
        frame = frame[..., None]
    elif frame_axes(frame.shape) == (1, 2):
        frame = frame.transpose(1, 2, 0)
    frame = frame[..., :3] if frame.shape[2] == 4 else frame[..., -3:]
    if frame.dtype == bool:
        frame = frame * np.uint8(255)
    elif frame.dtype != np.uint8:
        (black, white), low, high = value_range, float(frame.min()), float(frame.max())
        if not _holds(value_range, low, high, _OVERSHOOT * (frame.dtype.kind == "f")):
            raise InputError(
                f"{path} has a frame with values from {low:g} to {high:g}, outside {black:g} to {white:g}."
                + " Give the values of black and white with --pixel-range." * bool(np.isfinite(low + high))
            )
        frame = np.rint((frame.astype(np.float32) - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(frame, (*frame.shape[:2], 3)) if frame.shape[2] == 1 else frame)


def _holds(value_range: tuple[float, float], low: float, high: float, slack: float) -> bool:
    black, white = value_range
    return black - slack * (white - black) <= low and high <= white + slack * (white - black)
