"""One stored object: its mask, the pixels under it, where it was and how it moved."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from gambol.config.data import Size
from gambol.storage import Tree

MAX_PIXELS = 40_000_000
_TABLE_COLUMNS = 8  # the frame's size, the box, and the lengths of the mask and of the pixels


@dataclass(frozen=True, eq=False)
class Sprite:
    """An object cropped to its bounding box. Its mask and pixels are bytes, so that nothing can change them."""

    frame: Size  # of the frame that it was cut from
    box: tuple[int, int, int, int]  # top, left, height, width
    motion: tuple[float, float]  # (dx, dy), in pixels a frame
    mask: bytes  # the opacity of each pixel of the box, compressed
    pixels: bytes  # RGB, only where the mask is not 0

    @classmethod
    def cut(cls, mask: np.ndarray, image: np.ndarray, motion: Sequence[float]) -> Self | None:
        """Cut an object out of a uint8 (H, W, 3) image by a uint8 (H, W) mask. An empty mask gives None."""
        rows = np.flatnonzero(mask.any(axis=1)).tolist()
        columns = np.flatnonzero(mask.any(axis=0)).tolist()
        if not rows:
            return None
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        cropped = mask[window]
        height, width = cropped.shape
        return cls(
            frame=mask.shape,
            box=(rows[0], columns[0], height, width),
            motion=(float(motion[0]), float(motion[1])),
            mask=zlib.compress(cropped.tobytes()),
            pixels=image[window][cropped > 0].tobytes(),
        )

    @property
    def size(self) -> Size:
        """The height and width of its box."""
        return self.box[2:]

    def rgba(self, size: Size | None = None) -> np.ndarray:
        """Return its box as uint8 (height, width, 4), resized if a size is given."""
        height, width = self.size
        mask = zlib.decompressobj().decompress(self.mask, height * width)
        alpha = np.frombuffer(mask, np.uint8).reshape(height, width)
        picture = np.zeros((height, width, 4), np.uint8)
        picture[..., 3] = alpha
        picture[alpha > 0, :3] = np.frombuffer(self.pixels, np.uint8).reshape(-1, 3)
        if size is None or size == self.size:
            return picture
        # Pillow weights colours by their opacity, so the black outside the mask does not darken the edge.
        return np.array(Image.fromarray(picture).resize(size[::-1], Image.Resampling.BOX))


def pack(sprites: Sequence[Sprite]) -> Tree:
    """Store sprites as three arrays: a table of their sizes, their motions, and all their bytes in a row."""
    table = [(*sprite.frame, *sprite.box, len(sprite.mask), len(sprite.pixels)) for sprite in sprites]
    return {
        "table": np.array(table, np.int64).reshape(-1, _TABLE_COLUMNS),
        "motions": np.array([sprite.motion for sprite in sprites], np.float64).reshape(-1, 2),
        "bytes": np.frombuffer(b"".join(sprite.mask + sprite.pixels for sprite in sprites), np.uint8),
    }


def unpack(state: Tree) -> list[Sprite]:
    """Undo `pack`. It raises ValueError if the parts do not fit together."""
    content = io.BytesIO(np.asarray(state["bytes"]).tobytes())
    sprites: list[Sprite] = []
    for row, (dx, dy) in zip(state["table"].tolist(), state["motions"].tolist(), strict=True):
        frame_height, frame_width, top, left, height, width, mask_bytes, pixel_bytes = row
        sprite = Sprite(
            frame=(frame_height, frame_width),
            box=(top, left, height, width),
            motion=(dx, dy),
            mask=content.read(mask_bytes),
            pixels=content.read(pixel_bytes),
        )
        _check(sprite, number=len(sprites))
        sprites.append(sprite)
    return sprites


def _check(sprite: Sprite, *, number: int) -> None:
    frame_height, frame_width = sprite.frame
    top, left, height, width = sprite.box
    is_inside = 0 <= top < top + height <= frame_height and 0 <= left < left + width <= frame_width
    if not is_inside or frame_height * frame_width > MAX_PIXELS or not np.isfinite(sprite.motion).all():
        raise ValueError(f"object {number} lies outside its frame, or has no finite motion")
    try:
        # One byte more than the box holds is enough to show that the mask is too long.
        alpha = np.frombuffer(zlib.decompressobj().decompress(sprite.mask, height * width + 1), np.uint8)
    except zlib.error as error:
        raise ValueError(f"the mask of object {number}: {error}") from None
    covered = np.count_nonzero(alpha)
    if len(alpha) != height * width or covered == 0 or 3 * covered != len(sprite.pixels):
        raise ValueError(f"the mask of object {number} does not fit its pixels")
