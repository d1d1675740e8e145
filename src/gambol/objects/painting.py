"""Painting gliding objects into frames."""

from typing import NamedTuple

import numpy as np

from gambol.config.data import Size

_KERNEL_DTYPES = (np.uint8, np.float32, np.float64)  # frames of any other type are painted as float64


class Gliders(NamedTuple):
    """K gliding objects for each of N frames, as flat arrays that the compiled loop can read."""

    pixels: np.ndarray  # uint8 (P, 4): all their RGBA pictures, one after another
    boxes: np.ndarray  # int64 (N, K, 4): the first pixel, height, width, and whether it is mirrored
    paths: np.ndarray  # (N, K, 2, 2): the centre's start and its velocity, each as (y, x)
    tints: np.ndarray  # (N, K, 3), added to its colours


def draw(gliders: Gliders, frames: np.ndarray, time: float, bounds: tuple[float, float] = (0, 255)) -> None:
    """Paint the objects where they are at `time` into (N, H, W, 3) or (N, H, W, 1) frames, in place.

    `bounds` are the frames' values for black and white. A single frame needs no first axis.
    """
    from gambol.objects.kernel import paint  # numba takes a while to import

    frames = frames[None] if frames.ndim == 3 else frames
    assert len(frames) == len(gliders.boxes)
    canvas = frames if frames.dtype in _KERNEL_DTYPES else frames.astype(np.float64)
    is_float = frames.dtype.kind == "f"
    black, white = bounds
    rounding = 0.0 if is_float else 0.5
    paint(canvas, *gliders, float(time), float(black), float(white), rounding)
    if canvas is not frames:
        frames[...] = canvas if is_float else np.floor(canvas)


def cover(gliders: Gliders, size: Size, time: float) -> np.ndarray:
    """Return the bool (H, W) mask of the pixels that one frame's objects touch at `time`."""
    frame = np.zeros((*size, 1), np.float32)
    all_white = gliders._replace(tints=np.full_like(gliders.tints, 255))
    draw(all_white, frame, time)
    return frame[..., 0] > 0
