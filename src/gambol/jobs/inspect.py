"""`inspect`: describe a data set."""

from pathlib import Path
from typing import Any

from gambol.config.data import DataOptions, InspectOptions
from gambol.episodes import Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.sheet import SUBJECT, check_sheet_name, draw_sheet
from gambol.frames import check_replaceable
from gambol.progress import progress


def inspect(path: Path, reading: DataOptions, options: InspectOptions, *, quiet: bool) -> dict[str, Any]:
    """Describe the data. Unless `options.check`, only headers and the start of the first episode are read."""
    sheet = None if options.sheet is None else Path(options.sheet)
    if sheet is not None:
        check_sheet_name(sheet, path)
        check_replaceable(sheet, SUBJECT)
    source = open_source(path, reading)
    data = Episodes(path, source, reading)
    data.vectors(0)  # gives the notices of what has to be assumed
    for camera in data.cameras:
        next(data.frames(0, camera))
    if options.check:
        _read_everything(data, quiet=quiet)
    if sheet is not None:
        draw_sheet(data, sheet)

    height, width = data.size or (None, None)
    in_use = {*source.actions, *data.state_names, *source.outcomes(), *data.cameras}
    return {
        "format": data.format,
        "episodes": len(data),
        "frames": sum(data.lengths),
        "shortest": min(data.lengths),
        "longest": max(data.lengths),
        "height": height,
        "width": width,
        "fps": data.fps,
        "cameras": data.cameras,
        "other_cameras": [camera for camera in source.cameras if camera not in data.cameras],
        "action_dim": data.action_dim,
        "action_names": source.actions,
        "state_dim": data.state_dim,
        "state_names": data.state_names,
        "other_vectors": [name for name in source.vector_names() if name not in in_use],
        "has_rewards": source.rewards is not None,
        "has_ends": source.terminations is not None or source.discounts is not None,
    }


def _read_everything(data: Episodes, *, quiet: bool) -> None:
    with progress("Checking", sum(data.lengths) * len(data.cameras), "frames", quiet) as advance:
        for index in range(len(data)):
            data.vectors(index)
            for camera in data.cameras:
                for _ in data.frames(index, camera):
                    advance(1)
