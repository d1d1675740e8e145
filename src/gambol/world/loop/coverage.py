"""How much of a scene the episodes have shown, measured on the frames and without any model."""

import zlib

import numpy as np

from gambol.frames import resize

_CELLS = 8  # along each side of a frame
_LEVELS = 4  # of each colour
_LEAST_CHANGE = 25  # of 255


def scene_codes(frames: np.ndarray) -> np.ndarray:
    """The distinct codes of (T, cameras, H, W, 3) frames. Two have the same code if their coarse pictures are equal.

    These are the cells of Go-Explore (Ecoffet et al. 2021).
    """
    coarse = np.array([[resize(frame, _CELLS, _CELLS) for frame in cameras] for cameras in frames])
    return np.unique([zlib.crc32(row.tobytes()) for row in coarse // (256 // _LEVELS)]).astype(np.int64)


def changed_pixels(frames: np.ndarray) -> np.ndarray:
    """In how many steps each pixel of the first camera changed, as (H, W)."""
    changes = np.abs(np.diff(frames[:, 0].astype(np.int16), axis=0)).max(axis=-1)
    return (changes > _LEAST_CHANGE).sum(axis=0)
