"""A contact sheet: frames from across a data set, each with its episode and number."""

import math
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gambol.config.data import Size
from gambol.episodes.dataset import Episodes
from gambol.errors import InputError
from gambol.frames import encode_picture, resize
from gambol.storage import write_atomically

Tile = tuple[str, np.ndarray]  # a label and a frame

SUBJECT = "a contact sheet"  # written into the file, so that only an earlier sheet is ever replaced
_SUFFIXES = (".png", ".jpg", ".jpeg")
_ROWS = 6
_COLUMNS = 8
_TILE_SIDE = 160  # this and the sizes below are in pixels
_GAP = 4
_LABEL_HEIGHT = 16
_LABEL_WIDTH = 130
_FONT_SIZE = 11
_BACKGROUND = "#1f2937"
_TEXT_COLOUR = "#e5e7eb"


def check_sheet_name(path: Path, data: Path) -> None:
    """Refuse a name that is no image's, or that lies within the data."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(f"{path}: a sheet's name ends in {', '.join(_SUFFIXES)}")
    if path.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{path} lies within the data, where it could be taken for a frame; draw it elsewhere")


def draw_sheet(data: Episodes, path: Path) -> None:
    """Draw a row for each camera of up to six episodes. Fewer episodes get more rows each."""
    data.require_frames()
    assert data.size is not None
    height, width = (max(1, round(side * _TILE_SIDE / max(data.size))) for side in data.size)
    rows = _rows_of_tiles(data, (height, width))

    cell_height = height + _LABEL_HEIGHT + _GAP
    cell_width = max(width, _LABEL_WIDTH) + _GAP
    columns = max(len(tiles) for tiles in rows)
    sheet = Image.new("RGB", (columns * cell_width + _GAP, len(rows) * cell_height + _GAP), _BACKGROUND)
    for row, tiles in enumerate(rows):
        for column, (label, frame) in enumerate(tiles):
            left = _GAP + column * cell_width
            top = _GAP + row * cell_height
            ImageDraw.Draw(sheet).text((left, top), label, fill=_TEXT_COLOUR, font_size=_FONT_SIZE)
            sheet.paste(Image.fromarray(frame), (left, top + _LABEL_HEIGHT))
    write_atomically(path, encode_picture(sheet, path.suffix, SUBJECT))


def _rows_of_tiles(data: Episodes, size: Size) -> list[list[Tile]]:
    chosen = _evenly_spaced(len(data), _ROWS)
    rows_per_camera = max(1, _ROWS // (len(chosen) * len(data.cameras)))
    rows = []
    for index in chosen:
        wanted = _evenly_spaced(data.lengths[index], _COLUMNS * rows_per_camera)
        for position, camera in enumerate(data.cameras):
            name = f"episode {index}, camera {position}" if len(data.cameras) > 1 else f"episode {index}"
            frames = enumerate(islice(data.frames(index, camera), wanted[-1] + 1))
            tiles = [(f"{name}: {number}", resize(frame, *size)) for number, frame in frames if number in wanted]
            rows += [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    return rows


def _evenly_spaced(total: int, count: int) -> list[int]:
    """Return up to `count` of the numbers below `total`, from the first to the last."""
    return [math.floor(place + 0.5) for place in np.linspace(0, total - 1, min(total, count))]
