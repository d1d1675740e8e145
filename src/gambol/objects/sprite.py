"""One stored object: its mask, the pixels under it, where it was and how it moved."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from gambol.config.data import Size
from gambol.storage import Tree

MAX_PIXELS = 40_000_000


@dataclass(frozen=True, eq=False)
class Sprite:
    """Bytes, so that nothing can change it."""

    frame: Size
    box: tuple[int, int, int, int]  # top, left, height, width
    motion: tuple[float, float]  # (dx, dy), in pixels a frame
    mask: bytes  # of the box, a byte for each pixel, compressed
    pixels: bytes  # RGB, only where the mask is not 0

    @classmethod
    def cut(cls, mask: np.ndarray, image: np.ndarray, motion: Sequence[float]) -> Self | None:
        """From uint8 (H, W) and (H, W, 3). None if the mask is empty."""
        rows, columns = (np.flatnonzero(mask.any(axis=across)).tolist() for across in (1, 0))
        if not rows:
            return None
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        (height, width), moves = mask[window].shape, (float(motion[0]), float(motion[1]))
        box = rows[0], columns[0], height, width
        return cls(
            mask.shape, box, moves, zlib.compress(mask[window].tobytes()), image[window][mask[window] > 0].tobytes()
        )

    def rgba(self, size: Size | None = None) -> np.ndarray:
        """Its box as uint8 (height, width, 4), or resized."""
        height, width = self.box[2:]
        picture = np.zeros((height, width, 4), np.uint8)
        mask = zlib.decompressobj().decompress(self.mask, height * width)
        picture[..., 3] = np.frombuffer(mask, np.uint8).reshape(height, width)
        picture[picture[..., 3] > 0, :3] = np.frombuffer(self.pixels, np.uint8).reshape(-1, 3)
        if size in (None, (height, width)):
            return picture
        assert size is not None
        return np.array(Image.fromarray(picture).resize(size[::-1], Image.Resampling.BOX))  # weighted by the mask


def pack(sprites: Sequence[Sprite]) -> Tree:
    table = [(*sprite.frame, *sprite.box, len(sprite.mask), len(sprite.pixels)) for sprite in sprites]
    return {
        "table": np.array(table, np.int64).reshape(-1, 8),
        "motions": np.array([sprite.motion for sprite in sprites], np.float64).reshape(-1, 2),
        "bytes": np.frombuffer(b"".join(sprite.mask + sprite.pixels for sprite in sprites), np.uint8),
    }


def unpack(state: Tree) -> list[Sprite]:
    """Raises ValueError if the parts do not fit together."""
    sprites, content, at = list[Sprite](), np.asarray(state["bytes"]).tobytes(), 0
    for row, motion in zip(state["table"].tolist(), state["motions"].tolist(), strict=True):
        rows, columns, top, left, height, width, of_mask, of_pixels = row
        is_inside = 0 <= top < top + height <= rows and 0 <= left < left + width <= columns
        if not is_inside or rows * columns > MAX_PIXELS or not np.isfinite(motion).all():
            raise ValueError(f"object {len(sprites)} lies outside its frame, or has no finite motion")
        mask, pixels = content[at : (at := at + of_mask)], content[at : (at := at + of_pixels)]
        try:
            alpha = np.frombuffer(zlib.decompressobj().decompress(mask, height * width + 1), np.uint8)
        except zlib.error as error:
            raise ValueError(f"the mask of object {len(sprites)}: {error}") from None
        if len(alpha) != height * width or not 0 < 3 * np.count_nonzero(alpha) == len(pixels):
            raise ValueError(f"the mask of object {len(sprites)} does not fit its pixels")
        sprites.append(Sprite((rows, columns), (top, left, height, width), (motion[0], motion[1]), mask, pixels))
    return sprites
