"""Which arrays are images, and which of their axes is which."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import Space, spaces

MIN_SIDE = 7


@dataclass(frozen=True)
class Image:
    """Transposed by `axes`, the array reshapes to (height, width, channels). A stack of frames joins the channels."""

    height: int
    width: int
    channels: int
    axes: tuple[int, ...]

    def channels_last(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self.axes).reshape(self.height, self.width, self.channels)


def find_image(space: Space) -> Image | None:
    """HW, HWC or CHW, or a stack of the last two. Of the two possible channel axes, the shorter is taken."""
    shape = space.shape or ()
    if not 2 <= len(shape) <= 4 or (len(shape) == 2 and _is_table(space)):
        return None
    first = len(shape) - (3 if len(shape) > 2 and shape[-1] <= shape[-3] else 2)
    height, width = shape[first : first + 2]
    if min(height, width) < MIN_SIDE:
        return None
    others = (axis for axis in range(len(shape)) if axis not in (first, first + 1))
    return Image(height, width, math.prod(shape) // (height * width), (first, first + 1, *others))


def _is_table(space: Space) -> bool:
    """Rows of features, such as stacked vectors, have no one finite range as a grey image has."""
    if isinstance(space, spaces.MultiDiscrete):
        return bool((space.nvec != space.nvec.flat[0]).any())
    if not isinstance(space, spaces.Box):
        return False
    return not all(np.isfinite(bound).all() and (bound == bound.flat[0]).all() for bound in (space.low, space.high))
