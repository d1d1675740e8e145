"""From a frame as someone stored it to uint8 (H, W, 3)."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gambol.episodes.source import Column
from gambol.errors import InputError

_MIN_SIDE, _MIN_GREY_SIDE = 5, 16
_OVERSHOOT = 0.125  # of the range. A decoder's or a filter's output may lie this far outside it
_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def frame_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Where height and width are in HW, HWC or CHW. Of more than four channels, each three are a stacked frame."""
    if 0 in shape or len(shape) not in (2, 3):
        return None
    if len(shape) == 2 or shape[2] in (1, 3, 4):
        return 0, 1
    if shape[0] in (1, 3, 4) or (shape[0] % 3 == 0 and shape[0] < min(shape[1:])):
        return 1, 2
    return (0, 1) if shape[2] % 3 == 0 and shape[2] < min(shape[:2]) else None


def is_picture(column: Column) -> bool:
    """Whatever its name. A small table of floats, such as stacked vectors, is no grey frame."""
    least = _MIN_SIDE if len(column.shape) == 3 or column.dtype == np.uint8 else _MIN_GREY_SIDE
    return (axes := frame_axes(column.shape)) is not None and min(column.shape[axis] for axis in axes) >= least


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
