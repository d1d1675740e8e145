"""A prediction beside its truth, its error and the moving regions."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

FRAMES_PER_SECOND = 4
_TINT, _BACK, _INK = np.array([255, 140, 0]), "#1f2937", "#e5e7eb"
_LEAST_SIDE, _GAP, _LABEL = 192, 4, 18


def draw_panels(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    """A column for each label, and a row for each camera of its uint8 (cameras, H, W, 3)."""
    cameras, height, width, _ = next(iter(panels.values())).shape
    zoom = max(1, _LEAST_SIDE // max(height, width))
    across, down = max(zoom * width, 100) + _GAP, zoom * height + _GAP
    picture = Image.new("RGB", (len(panels) * across - _GAP, _LABEL + cameras * down - _GAP), _BACK)
    for column, (label, frames) in enumerate(panels.items()):
        ImageDraw.Draw(picture).text((column * across + 2, 2), label, _INK, font_size=12)
        for row, frame in enumerate(frames):
            picture.paste(
                Image.fromarray(frame.repeat(zoom, 0).repeat(zoom, 1)), (column * across, _LABEL + row * down)
            )
    return np.asarray(picture)


def draw_prediction(truth: np.ndarray, predicted: np.ndarray, masks: np.ndarray, context: int) -> list[np.ndarray]:
    """A picture for each of (T, cameras, H, W, 3) frames, the first `context` of which were given."""
    errors = np.abs(truth.astype(np.int16) - predicted).mean(axis=-1, keepdims=True)
    errors = (errors * [6, 3, 1]).clip(0, 255).astype(np.uint8)  # black, through orange, to white
    regions = np.where(masks[..., None], 0.65 * truth + 0.35 * _TINT, truth).astype(np.uint8)
    pictures = []
    for at, frames in enumerate(zip(truth, predicted, errors, regions, strict=True)):
        second = "given" if at < context else f"predicted, step {at - context + 1}"
        pictures.append(draw_panels(dict(zip(("truth", second, "error", "moving regions"), frames, strict=True))))
    return pictures
