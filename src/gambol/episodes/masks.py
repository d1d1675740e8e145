"""A user's segmentation of a data set's frames."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from gambol.config.data import DataOptions, Size
from gambol.episodes.dataset import Episodes
from gambol.episodes.formats import open_source
from gambol.errors import InputError


def open_masks(name: str, data: Episodes, options: DataOptions) -> Callable[[int], Iterator[np.ndarray]]:
    """Gives each episode's labels (H, W) at the data's size. `name` is an array of the data, or other data.

    Each value or colour but 0 is an object. A video's colours are smeared, so there all that is not dark is taken.
    """
    if len(data.cameras) > 1:
        raise InputError("masks belong to one camera; choose it with --camera")
    is_own = name in (*data._source.columns, *data._source.cameras)
    if not is_own and not os.path.exists(os.path.expanduser(name)):
        raise InputError(f"--masks: found no file {name}, and {data.path} has no array of that name")
    path = data.path if is_own else Path(name).expanduser()
    source = data._source if is_own else open_source(path, options)
    masks = Episodes(path, replace(source, actions=[]), replace(options, camera=(name,) if is_own else None, state=()))
    if masks.lengths != data.lengths:
        counts = [f"{sum(each.lengths):,} frames in {len(each):,} episodes" for each in (masks, data)]
        raise InputError(f"the masks have {counts[0]}, and the data has {counts[1]}; each episode's must agree")
    camera, size = masks.cameras[0], data.size
    assert size is not None
    is_lossy = camera not in source.columns and source.format != "images"

    def labels(index: int) -> Iterator[np.ndarray]:
        episode, length = masks._stored[index]
        return (_labels(row, is_lossy, size) for row in islice(episode.rows(camera), 0, length, options.stride))

    return labels


def _labels(row: np.ndarray, is_lossy: bool, size: Size) -> np.ndarray:
    if row.ndim == 3:
        row = row if row.shape[2] <= 4 else np.moveaxis(row, 0, 2)
        colours = np.rint(row[..., :3] * (255 if row.dtype.kind == "f" and row.max() <= 1 else 1)).astype(np.int64)
        row = colours.max(axis=2) > 64 if is_lossy else colours @ 256 ** np.arange(colours.shape[2])
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, row.shape, strict=True))
    row = row[rows[:, None], columns]
    return row > 0 if row.max() == 255 and np.isin(row, (0, 255)).all() else row
