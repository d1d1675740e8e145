"""A prediction beside its truth, its error and the moving regions."""

import colorsys
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

FRAMES_PER_SECOND = 4
_BACKGROUND = "#1f2937"
_TEXT_COLOUR = "#e5e7eb"
_REGION_COLOUR = np.array([255, 140, 0])
_REGION_OPACITY = 0.35
_ERROR_GAINS = (6, 3, 1)  # of red, green and blue, so that errors go from black through orange to white
_ZOOMED_SIDE = 192  # small frames are enlarged to at most this many pixels
_MIN_PANEL_WIDTH = 100  # room for a label
_POINT_RADIUS = 3.5
_GAP = 4
_LABEL_MARGIN = 2
_LEAST_FONT_SIZE = 12
_PANEL_WIDTH_IN_FONT_SIZES = 10  # so that labels can still be read where a page shrinks the picture


def draw_panels(panels: Mapping[str, np.ndarray], points: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
    """One picture, with a column for each label, and a row for each camera of its uint8 (cameras, H, W, 3).

    `points` are (cameras, points, 2) rows and columns, to draw over the panels with those labels.
    """
    cameras, height, width, _ = next(iter(panels.values())).shape
    zoom = max(1, _ZOOMED_SIDE // max(height, width))
    column_width = max(zoom * width, _MIN_PANEL_WIDTH) + _GAP
    row_height = zoom * height + _GAP
    font_size = max(_LEAST_FONT_SIZE, column_width // _PANEL_WIDTH_IN_FONT_SIZES)
    label_height = 2 * round(0.75 * font_size)  # even, as a video's sides should be
    size = (len(panels) * column_width - _GAP, label_height + cameras * row_height - _GAP)
    picture = Image.new("RGB", size, _BACKGROUND)
    for column, (label, frames) in enumerate(panels.items()):
        left = column * column_width
        ImageDraw.Draw(picture).text((left + _LABEL_MARGIN, _LABEL_MARGIN), label, _TEXT_COLOUR, font_size=font_size)
        for row, frame in enumerate(frames):
            zoomed = Image.fromarray(frame.repeat(zoom, axis=0).repeat(zoom, axis=1))
            if points and label in points:
                _draw_points(zoomed, zoom * (points[label][row] + 0.5))
            picture.paste(zoomed, (left, label_height + row * row_height))
    return np.asarray(picture)


def _draw_points(picture: Image.Image, points: np.ndarray) -> None:
    """Each point has a hue of its own, so that the eye can follow it."""
    for index, (y, x) in enumerate(points.tolist()):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index / len(points), 1, 1))
        box = (x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS)
        ImageDraw.Draw(picture).ellipse(box, fill=colour, outline=_BACKGROUND)


def draw_prediction(
    truth: np.ndarray,
    predicted: np.ndarray,
    masks: np.ndarray,
    true_points: np.ndarray | None = None,
    predicted_points: np.ndarray | None = None,
    *,
    context: int,
) -> list[np.ndarray]:
    """A picture for each of (T, cameras, H, W, 3) frames, the first `context` of which were given."""
    errors = np.abs(truth.astype(np.int16) - predicted).mean(axis=-1, keepdims=True)
    errors = (errors * _ERROR_GAINS).clip(0, 255).astype(np.uint8)
    tinted = (1 - _REGION_OPACITY) * truth + _REGION_OPACITY * _REGION_COLOUR
    regions = np.where(masks[..., None], tinted, truth).astype(np.uint8)
    pictures = []
    for time in range(len(truth)):
        label = "given" if time < context else f"predicted, step {time - context + 1}"
        panels = {"truth": truth[time], label: predicted[time], "error": errors[time], "moving regions": regions[time]}
        points = {}
        if true_points is not None and predicted_points is not None:
            points = {"true points": true_points[time], "predicted points": predicted_points[time]}
            del panels["moving regions"]
            panels |= {"true points": regions[time], "predicted points": predicted[time]}
        pictures.append(draw_panels(panels, points))
    return pictures
