"""The compiled loop that paints objects. A minibatch holds hundreds of them."""

import numpy as np

from gambol.nets.jit import entry_point


@entry_point
def paint(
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
