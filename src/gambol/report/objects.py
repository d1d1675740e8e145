"""A contact sheet of objects."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from gambol.objects.sprite import Sprite

_MAX_SHOWN = 96
_MAX_COLUMNS = 12
_BACKGROUND = "#1f2937"
_TEXT_COLOUR = "#e5e7eb"
_CHEQUER_COLOURS = np.array([[120, 170, 150], [140, 190, 170]], np.uint8)
# In pixels.
_TILE_SIDE = 120
_CHEQUER_SIDE = 8
_MARGIN = 4
_GAP = 4
_LABEL_HEIGHT = 16


def draw_objects(sprites: Sequence[Sprite]) -> Image.Image:
    """Draw up to 96 objects, evenly spread over the list, each with its size and its motion."""
    picks = np.unique(np.linspace(0, len(sprites) - 1, _MAX_SHOWN).astype(int))
    columns = min(_MAX_COLUMNS, len(picks))
    rows = math.ceil(len(picks) / columns)
    cell_width = _TILE_SIDE + _GAP
    cell_height = _TILE_SIDE + _LABEL_HEIGHT
    sheet = Image.new("RGB", (columns * cell_width, rows * cell_height), _BACKGROUND)
    pen = ImageDraw.Draw(sheet)
    for index, pick in enumerate(picks):
        sprite = sprites[pick]
        row, column = divmod(index, columns)
        left = column * cell_width + _GAP // 2
        top = row * cell_height
        sheet.paste(_tile(sprite), (left, top))
        height, width = sprite.box[2:]
        dx, dy = sprite.motion
        label = f"{height}x{width}  dx {dx:+.1f} dy {dy:+.1f}"
        pen.text((left, top + _TILE_SIDE + 1), label, fill=_TEXT_COLOUR, font_size=10)
    return sheet


def _tile(sprite: Sprite) -> Image.Image:
    """An object, as large as fits, on a chequered ground that shows where it is transparent."""
    is_odd = (np.indices((_TILE_SIDE, _TILE_SIDE)) // _CHEQUER_SIDE).sum(axis=0) % 2
    tile = Image.fromarray(_CHEQUER_COLOURS[is_odd])
    height, width = sprite.box[2:]
    scale = (_TILE_SIDE - 2 * _MARGIN) / max(height, width)
    picture = Image.fromarray(sprite.rgba((max(1, round(scale * height)), max(1, round(scale * width)))))
    tile.paste(picture, ((_TILE_SIDE - picture.width) // 2, (_TILE_SIDE - picture.height) // 2), mask=picture)
    return tile
