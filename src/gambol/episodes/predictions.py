"""Opening predicted videos, which must match the true episodes frame for frame."""

from dataclasses import replace
from pathlib import Path

from gambol.config.data import DataOptions
from gambol.episodes.dataset import Episodes
from gambol.episodes.formats import open_source
from gambol.errors import InputError


def open_prediction(path: Path, truth: Episodes, options: DataOptions) -> Episodes:
    """Open a prediction's frames, and check that they match the truth's.

    It must have the truth's cameras, unless both have only one.
    """
    options = replace(options, action=None)
    source = open_source(path, options)
    cameras = source.cameras if len(source.cameras) == len(truth.cameras) == 1 else truth.cameras
    for camera in cameras:
        if camera not in (*source.cameras, *source.columns):
            offered = ", ".join(source.cameras) or "no frames"
            raise InputError(f"the truth's camera is {camera}, and {path} has {offered}")
    data = Episodes(path, replace(source, actions=[]), replace(options, camera=tuple(cameras), state=()))
    if len(data) != len(truth):
        raise InputError(f"{path} has {len(data):,} episodes, and the truth has {len(truth):,}")
    for index, (length, true_length) in enumerate(zip(data.lengths, truth.lengths, strict=True)):
        if length != true_length:
            where = f" in episode {index}" if len(data) > 1 else ""
            raise InputError(
                f"{path} has {length:,} frames{where}, and the truth has {true_length:,}. "
                "A prediction has the truth's length, context frames included."
            )
    if data.size != truth.size:
        size, true_size = ("×".join(map(str, each.size or ())) for each in (data, truth))
        raise InputError(f"{path} has frames of {size}, and the truth of {true_size}. --size resizes both.")
    return data
