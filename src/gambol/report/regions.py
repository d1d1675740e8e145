"""Frames side by side, with their moving regions drawn in."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from gambol.errors import printable
from gambol.motion.regions import Crop, motion_regions
from gambol.motion.scoring import ScoredWindow

_MASK_COLOUR = np.array([255, 140, 0])
_MASK_OPACITY = 0.25
_CROP_COLOUR = "#38bdf8"
_BACKGROUND = "#1f2937"
_TEXT_COLOUR = "#e5e7eb"
_MAX_COLUMNS = 4
# In pixels.
_TARGET_SIDE = 256
_GAP = 4
_LABEL_HEIGHT = 18


def draw_window(window: ScoredWindow, labels: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield a picture for each scored step, with the regions in which the truth moves."""
    regions = motion_regions(window.truth, window.previous)
    for frames, mask, crop, fallback in zip(window.steps, *regions, strict=True):
        yield draw_regions(frames, labels, mask[0].cpu().numpy(), crop, fallback=bool(fallback))


def draw_regions(
    frames: Sequence[np.ndarray], labels: Sequence[str], mask: np.ndarray, crop: Crop, *, fallback: bool
) -> np.ndarray:
    """Draw frames (H, W, 3) in a grid, each with the crop and the outline of the mask (H, W).

    The truth comes first, and has the mask tinted. With `fallback` the frame hardly moves, and no mask is drawn.
    """
    zoom = max(1, _TARGET_SIDE // max(mask.shape))
    mask = _enlarge(np.zeros_like(mask) if fallback else mask, zoom)
    outline = _outline(mask)
    y0, y1, x0, x1 = (zoom * edge for edge in crop)
    cell_height = mask.shape[0] + _LABEL_HEIGHT
    cell_width = mask.shape[1] + _GAP
    columns = min(len(frames), _MAX_COLUMNS)
    rows = math.ceil(len(frames) / columns)
    picture = Image.new("RGB", (columns * cell_width - _GAP, rows * cell_height), _BACKGROUND)
    for index, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        pixels = _enlarge(frame, zoom)
        caption = printable(label)
        if index == 0:
            pixels[mask] = (1 - _MASK_OPACITY) * pixels[mask] + _MASK_OPACITY * _MASK_COLOUR
            if fallback:
                caption += ": no motion"
        pixels[outline] = _MASK_COLOUR
        tile = Image.new("RGB", (mask.shape[1], cell_height), _BACKGROUND)
        tile.paste(Image.fromarray(pixels), (0, _LABEL_HEIGHT))
        pen = ImageDraw.Draw(tile)
        pen.rectangle((x0, y0 + _LABEL_HEIGHT, x1 - 1, y1 + _LABEL_HEIGHT - 1), outline=_CROP_COLOUR)
        pen.text((2, 2), caption, fill=_TEXT_COLOUR, font_size=12)
        row, column = divmod(index, columns)
        picture.paste(tile, (column * cell_width, row * cell_height))
    return np.asarray(picture)


def _enlarge(image: np.ndarray, zoom: int) -> np.ndarray:
    return image.repeat(zoom, axis=0).repeat(zoom, axis=1)


def _outline(mask: np.ndarray) -> np.ndarray:
    """The pixels of a mask that have one of their four neighbours outside it."""
    padded = np.pad(mask, 1, mode="edge")
    interior = padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
    return mask & ~interior
