"""A contact sheet of objects."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from gambol.objects.sprite import Sprite

_MOST, _COLUMNS, _TILE, _LABEL, _SQUARE = 96, 12, 120, 16, 8


def draw_objects(sprites: Sequence[Sprite]) -> Image.Image:
    """Up to 96, evenly spread, each on a chequered ground and with its motion."""
    shown = [sprites[at] for at in np.unique(np.linspace(0, len(sprites) - 1, _MOST).astype(int))]
    columns = min(_COLUMNS, len(shown))
    sheet = Image.new("RGB", (columns * (_TILE + 4), math.ceil(len(shown) / columns) * (_TILE + _LABEL)), "#1f2937")
    is_odd = (np.indices((_TILE, _TILE)) // _SQUARE).sum(axis=0) % 2
    ground = Image.fromarray(np.array([[120, 170, 150], [140, 190, 170]], np.uint8)[is_odd])
    for at, sprite in enumerate(shown):
        scale = (_TILE - 8) / max(sprite.box[2:])
        picture = Image.fromarray(
            sprite.rgba((max(1, round(scale * sprite.box[2])), max(1, round(scale * sprite.box[3]))))
        )
        tile, left, top = ground.copy(), at % columns * (_TILE + 4) + 2, at // columns * (_TILE + _LABEL)
        tile.paste(picture, ((_TILE - picture.width) // 2, (_TILE - picture.height) // 2), picture)
        sheet.paste(tile, (left, top))
        label = "{}x{}  dx {:+.1f} dy {:+.1f}".format(*sprite.box[2:], *sprite.motion)
        ImageDraw.Draw(sheet).text((left, top + _TILE + 1), label, "#e5e7eb", font_size=10)
    return sheet
