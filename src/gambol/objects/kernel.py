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
    """Blend the fields of a `Gliders` into (N, H, W, 3) or (N, H, W, 1) frames, in place.

    `black` and `white` are the frames' range of values. `rounding` is 0.5 for frames of integers, and else 0.
    """
    count, height, width, channels = frames.shape
    for row in range(count):
        for index in range(boxes.shape[1]):
            first_pixel, box_height, box_width, is_mirrored = boxes[row, index]
            start = paths[row, index, 0]
            velocity = paths[row, index, 1]
            tint = tints[row, index]
            # Folding the straight path makes it bounce off the edges.
            top = round(height - abs((start[0] + time * velocity[0]) % (2 * height) - height) - box_height / 2)
            left = round(width - abs((start[1] + time * velocity[1]) % (2 * width) - width) - box_width / 2)
            for y in range(max(0, top), min(height, top + box_height)):
                for x in range(max(0, left), min(width, left + box_width)):
                    column = left + box_width - 1 - x if is_mirrored else x - left
                    pixel = first_pixel + (y - top) * box_width + column
                    alpha = pixels[pixel, 3] / 255
                    if alpha == 0:
                        continue
                    red = min(max(pixels[pixel, 0] + tint[0], 0.0), 255.0)
                    green = min(max(pixels[pixel, 1] + tint[1], 0.0), 255.0)
                    blue = min(max(pixels[pixel, 2] + tint[2], 0.0), 255.0)
                    # A grey frame's only channel takes the luma of ITU-R BT.601.
                    first_channel = red if channels == 3 else 0.299 * red + 0.587 * green + 0.114 * blue
                    colour = (first_channel, green, blue)
                    for channel in range(channels):
                        below = frames[row, y, x, channel]
                        above = black + colour[channel] / 255 * (white - black)
                        blended = below + alpha * (above - below)
                        frames[row, y, x, channel] = min(max(blended, black), white) + rounding
