"""Frames side by side, with their moving regions drawn in."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from gambol.errors import printable
from gambol.motion.regions import Crop

_TINT, _BOX, _BACK = np.array([255, 140, 0]), "#38bdf8", "#1f2937"
_LEAST_SIDE, _COLUMNS, _GAP, _LABEL = 256, 4, 4, 18


def draw_regions(
    frames: Sequence[np.ndarray], labels: Sequence[str], mask: np.ndarray, crop: Crop, fallback: bool
) -> np.ndarray:
    """The truth comes first, and has the mask (H, W) tinted. Every frame gets the mask's outline and the crop."""
    zoom = max(1, _LEAST_SIDE // max(mask.shape))
    mask = mask.repeat(zoom, 0).repeat(zoom, 1) & (not fallback)
    padded = np.pad(mask, 1, mode="edge")
    outline = mask & ~(padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2])
    height, width, columns = mask.shape[0] + _LABEL, mask.shape[1] + _GAP, min(len(frames), _COLUMNS)
    picture = Image.new("RGB", (columns * width - _GAP, -(-len(frames) // columns) * height), _BACK)
    for place, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        pixels = frame.repeat(zoom, 0).repeat(zoom, 1)
        if place == 0:
            pixels[mask] = 0.75 * pixels[mask] + 0.25 * _TINT
        pixels[outline] = _TINT
        tile = Image.new("RGB", (mask.shape[1], height), _BACK)
        tile.paste(Image.fromarray(pixels), (0, _LABEL))
        pen, (y0, y1, x0, x1) = ImageDraw.Draw(tile), (zoom * edge for edge in crop)
        pen.rectangle((x0, y0 + _LABEL, x1 - 1, y1 + _LABEL - 1), outline=_BOX)
        pen.text((2, 2), printable(label) + ": no motion" * (fallback and place == 0), "#e5e7eb", font_size=12)
        picture.paste(tile, (place % columns * width, place // columns * height))
    return np.asarray(picture)
