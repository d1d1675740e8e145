"""A contact sheet: frames from across a data set, each with its episode and number."""

import io
import math
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gambol.episodes.dataset import Episodes
from gambol.errors import InputError
from gambol.frames import resize
from gambol.storage import write_atomically

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ROWS, _COLUMNS, _SIDE, _GAP, _LABEL = 6, 8, 160, 4, 16


def check_sheet_name(path: Path, data: Path) -> None:
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"{path}: a sheet's name ends in {', '.join(_FORMATS)}")
    if path.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{path} lies within the data, where it could be taken for a frame; draw it elsewhere")


def draw_sheet(data: Episodes, path: Path) -> None:
    """A row for each camera of up to six episodes. Fewer episodes get more rows each."""
    data._need_frames()
    assert data.size is not None
    size = [max(1, round(side * _SIDE / max(data.size))) for side in data.size]
    chosen = _spread(len(data), _ROWS)
    per_camera = _COLUMNS * max(1, _ROWS // (len(chosen) * len(data.cameras)))
    rows = []
    for index in chosen:
        wanted = _spread(data.lengths[index], per_camera)
        for camera in data.cameras:
            name = f"episode {index}" + f", camera {data.cameras.index(camera)}" * (len(data.cameras) > 1)
            frames = enumerate(islice(data.frames(index, camera), wanted[-1] + 1))
            tiles = [(f"{name}: {t}", resize(frame, *size)) for t, frame in frames if t in wanted]
            rows += [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    height, width = size[0] + _LABEL + _GAP, max(size[1], 130) + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * width + _GAP, len(rows) * height + _GAP), "#1f2937")
    for row, tiles in enumerate(rows):
        for column, (label, tile) in enumerate(tiles):
            ImageDraw.Draw(sheet).text((_GAP + column * width, _GAP + row * height), label, "#e5e7eb", font_size=11)
            sheet.paste(Image.fromarray(tile), (_GAP + column * width, _GAP + _LABEL + row * height))
    save_sheet(sheet, path)


def save_sheet(sheet: Image.Image, path: Path) -> None:
    sheet.save(content := io.BytesIO(), _FORMATS[path.suffix.lower()], quality=90)
    write_atomically(path, content.getvalue())


def _spread(total: int, count: int) -> list[int]:
    return [math.floor(place + 0.5) for place in np.linspace(0, total - 1, min(total, count))]
