"""Which arrays are images, and which of their axes is which."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import Space, spaces

MIN_SIDE = 7


@dataclass(frozen=True)
class Image:
    """How an array is read as an image.

    Transposed by `axes`, it reshapes to (height, width, channels). The frames of a stack count as channels.
    """

    height: int
    width: int
    channels: int
    axes: tuple[int, ...]

    def channels_last(self, array: np.ndarray) -> np.ndarray:
        """Return one image as (height, width, channels)."""
        return array.transpose(self.axes).reshape(self.height, self.width, self.channels)


def find_image(space: Space) -> Image | None:
    """Return the layout of a space that is an image, or None.

    An image is HW, HWC or CHW, or a stack of the last two. Of the two possible channel axes, the shorter is taken.
    """
    shape = space.shape or ()
    if not 2 <= len(shape) <= 4 or 0 in shape or (len(shape) == 2 and _is_table(space)):
        return None
    has_channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height_axis = len(shape) - (3 if has_channels_last else 2)
    width_axis = height_axis + 1
    height = shape[height_axis]
    width = shape[width_axis]
    if min(height, width) < MIN_SIDE:
        return None
    channel_axes = [axis for axis in range(len(shape)) if axis not in (height_axis, width_axis)]
    channels = math.prod(shape) // (height * width)
    return Image(height, width, channels, axes=(height_axis, width_axis, *channel_axes))


def _is_table(space: Space) -> bool:
    """Tell rows of features, such as stacked vectors, from a grey image, whose entries share one finite range."""
    if isinstance(space, spaces.MultiDiscrete):
        return bool((space.nvec != space.nvec.flat[0]).any())
    if not isinstance(space, spaces.Box):
        return False
    return not all(np.isfinite(bound).all() and (bound == bound.flat[0]).all() for bound in (space.low, space.high))
