"""What a user sees of mining: the contact sheet of the objects, and advice when few are found."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gambol.errors import InputError, log
from gambol.frames import check_replaceable, encode_picture, may_replace
from gambol.objects.mining import Tally
from gambol.objects.sprite import Sprite
from gambol.storage import write_atomically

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
_SKIPPED_SHARE_FOR_NOTICE = 0.1  # of the frames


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


def _sheet_subject(out: Path) -> str:
    return f"the sheet of {out.name}"


def choose_sheet_path(out: Path, given: str | None) -> Path:
    """Choose where the contact sheet goes. It replaces only an earlier sheet of the same file of objects."""
    subject = _sheet_subject(out)
    if given is not None:
        sheet = Path(given)
        if sheet.resolve() == out.resolve():
            raise InputError(f"--sheet and --out both name {out}")
        check_replaceable(sheet, subject)
        return sheet
    usual = out.with_name(f"{out.name if out.suffix.lower() == '.png' else out.stem}.png")
    numbered = (usual.with_stem(f"{usual.stem}-{number}") for number in itertools.count(2))
    sheet = next(path for path in itertools.chain([usual], numbered) if may_replace(path, subject))
    if sheet != usual:
        log.warning(f"{usual} is left as it is, and the contact sheet goes to {sheet}.")
    return sheet


def report_tally(tally: Tally, path: Path) -> None:
    """Refuse a data set in which nothing was found, with the likely cure, or tell of many frames left out."""
    moved = f"The camera moves in {tally.camera_moved:,} of {tally.frames:,} frames, which are left out."
    if tally.found:
        if tally.camera_moved > _SKIPPED_SHARE_FOR_NOTICE * tally.frames:
            log.warning(f"{moved} With --masks, they can be mined too.")
        return
    if tally.slivers:
        advice = (
            f"It shows only {tally.slivers:,} slivers of something that moves by less than its own width, and so "
            "blends into the background. You could give --masks, or mine a video in which it moves further."
        )
    elif tally.camera_moved:
        advice = f"{moved} You could give --masks."
    else:
        advice = "You could lower --threshold, --min-area or --min-motion, or raise --stride."
    raise InputError(f"found no moving object in {path}. {advice}")


def write_sheet(sheet: Path, sprites: Sequence[Sprite], *, out: Path) -> None:
    """Write the contact sheet of the file of objects `out`."""
    subject = _sheet_subject(out)
    check_replaceable(sheet, subject)
    write_atomically(sheet, encode_picture(draw_objects(sprites), sheet.suffix, subject))
