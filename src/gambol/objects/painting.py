"""Painting gliding objects into frames, in one compiled loop, since a minibatch holds hundreds of them."""

from typing import NamedTuple

import numpy as np

from gambol.config.data import Size
from gambol.nets.jit import entry_point


class Gliders(NamedTuple):
    """K objects for each of N frames."""

    pixels: np.ndarray  # uint8 (P, 4): all their RGBA pictures, one after another
    boxes: np.ndarray  # int64 (N, K, 4): the first pixel, height, width, and whether it is mirrored
    paths: np.ndarray  # (N, K, 2, 2): the centre's start and its velocity, each as (y, x)
    tints: np.ndarray  # (N, K, 3), added to its colours


def draw(gliders: Gliders, frames: np.ndarray, time: float, bounds: tuple[float, float] = (0, 255)) -> None:
    """Into (N, H, W, 3) or (N, H, W, 1), whose black and white are `bounds`. One frame needs no first axis."""
    frames = frames[None] if frames.ndim == 3 else frames
    assert len(frames) == len(gliders.boxes)
    canvas = frames if frames.dtype.char in "Bfd" else frames.astype(np.float64)
    _paint(canvas, *gliders, float(time), float(bounds[0]), float(bounds[1]), 0.5 * (frames.dtype.kind != "f"))
    if canvas is not frames:
        frames[...] = canvas if frames.dtype.kind == "f" else np.floor(canvas)


def cover(gliders: Gliders, size: Size, time: float) -> np.ndarray:
    """bool (H, W): the pixels that those of one frame touch."""
    frame = np.zeros((*size, 1), np.float32)
    draw(gliders._replace(tints=np.full_like(gliders.tints, 255)), frame, time)
    return frame[..., 0] > 0


@entry_point
def _paint(
    frames: np.ndarray,
    pixels: np.ndarray,
    boxes: np.ndarray,
    paths: np.ndarray,
    tints: np.ndarray,
    time: float,
    black: float,
    white: float,
    rounding: float,
) -> None:
    count, height, width, channels = frames.shape
    for row in range(count):
        for at in range(boxes.shape[1]):
            (first, rows, columns, is_mirrored), path, tint = boxes[row, at], paths[row, at], tints[row, at]
            # Folding the straight path makes it bounce off the edges.
            top = round(height - abs((path[0, 0] + time * path[1, 0]) % (2 * height) - height) - rows / 2)
            left = round(width - abs((path[0, 1] + time * path[1, 1]) % (2 * width) - width) - columns / 2)
            for y in range(max(0, top), min(height, top + rows)):
                for x in range(max(0, left), min(width, left + columns)):
                    pixel = first + (y - top) * columns + (left + columns - 1 - x if is_mirrored else x - left)
                    alpha = pixels[pixel, 3] / 255
                    if alpha == 0:
                        continue
                    red = min(max(pixels[pixel, 0] + tint[0], 0.0), 255.0)
                    green = min(max(pixels[pixel, 1] + tint[1], 0.0), 255.0)
                    blue = min(max(pixels[pixel, 2] + tint[2], 0.0), 255.0)
                    colour = (red if channels == 3 else 0.299 * red + 0.587 * green + 0.114 * blue, green, blue)
                    for channel in range(channels):
                        below, own = frames[row, y, x, channel], black + colour[channel] / 255 * (white - black)
                        frames[row, y, x, channel] = min(max(below + alpha * (own - below), black), white) + rounding
