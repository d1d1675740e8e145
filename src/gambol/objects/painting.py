"""Painting gliding objects into frames."""

from typing import NamedTuple

import numpy as np

from gambol.config.data import Size


class Gliders(NamedTuple):
    """K objects for each of N frames."""

    pixels: np.ndarray  # uint8 (P, 4): all their RGBA pictures, one after another
    boxes: np.ndarray  # int64 (N, K, 4): the first pixel, height, width, and whether it is mirrored
    paths: np.ndarray  # (N, K, 2, 2): the centre's start and its velocity, each as (y, x)
    tints: np.ndarray  # (N, K, 3), added to its colours


def draw(gliders: Gliders, frames: np.ndarray, time: float, bounds: tuple[float, float] = (0, 255)) -> None:
    """Into (N, H, W, 3) or (N, H, W, 1), whose black and white are `bounds`. One frame needs no first axis."""
    from gambol.objects.kernel import paint  # numba takes a while to import

    frames = frames[None] if frames.ndim == 3 else frames
    assert len(frames) == len(gliders.boxes)
    canvas = frames if frames.dtype.char in "Bfd" else frames.astype(np.float64)
    paint(canvas, *gliders, float(time), float(bounds[0]), float(bounds[1]), 0.5 * (frames.dtype.kind != "f"))
    if canvas is not frames:
        frames[...] = canvas if frames.dtype.kind == "f" else np.floor(canvas)


def cover(gliders: Gliders, size: Size, time: float) -> np.ndarray:
    """bool (H, W): the pixels that those of one frame touch."""
    frame = np.zeros((*size, 1), np.float32)
    draw(gliders._replace(tints=np.full_like(gliders.tints, 255)), frame, time)
    return frame[..., 0] > 0
