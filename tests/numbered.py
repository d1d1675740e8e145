"""Episodes whose frames show their own number, in stripes that survive any codec. An action is (from, to)."""

import numpy as np

SIDE = 64
LENGTHS = (5, 9, 7)


def numbers_of(episode):
    return np.arange(LENGTHS[episode]) + 20 * episode + 1


def numbered_frame(number):
    stripes = (255 * (number >> np.arange(8) & 1)).astype(np.uint8).repeat(SIDE // 8)
    return np.broadcast_to(stripes[None, :, None], (SIDE, SIDE, 3)).copy()


def read_numbers(frames):
    """Of uint8 (..., H, W, 3), at any size."""
    frames = np.asarray(frames)
    middles = (np.arange(8) * 2 + 1) * frames.shape[-2] // 16
    return (frames[..., middles, :].mean(axis=(-3, -1)) > 127) @ (1 << np.arange(8))
