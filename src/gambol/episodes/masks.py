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

_DARK = 64  # in a video, a pixel brighter than this belongs to an object
_MAX_CHANNELS = 4


def open_masks(name: str, data: Episodes, options: DataOptions) -> Callable[[int], Iterator[np.ndarray]]:
    """Return a function that yields an episode's labels, each (H, W) at the data's size.

    `name` is an array of the data, or the path of other data. Each value or colour but 0 is an object. A video's
    colours are smeared, so there all that is not dark is taken as one.
    """
    if len(data.cameras) > 1:
        raise InputError("masks belong to one camera; choose it with --camera")
    masks = _open_as_frames(name, data, options)
    if masks.lengths != data.lengths:
        raise InputError(
            f"the masks have {_totals(masks)}, and the data has {_totals(data)}; each episode's must agree"
        )
    camera = masks.cameras[0]
    size = data.size
    assert size is not None
    is_lossy = camera not in masks.source.columns and masks.format != "images"

    def labels(index: int) -> Iterator[np.ndarray]:
        episode, length = masks.stored[index]
        for row in islice(episode.rows(camera), 0, length, options.stride):
            yield _labels(row, size, is_lossy=is_lossy)

    return labels


def _open_as_frames(name: str, data: Episodes, options: DataOptions) -> Episodes:
    options = replace(options, camera=None, state=(), action=None)
    if name in (*data.source.columns, *data.source.cameras):
        return Episodes(data.path, replace(data.source, actions=[]), replace(options, camera=(name,)))
    if not os.path.exists(os.path.expanduser(name)):
        raise InputError(f"--masks: found no file {name}, and {data.path} has no array of that name")
    path = Path(name).expanduser()
    return Episodes(path, replace(open_source(path, options), actions=[]), options)


def _totals(data: Episodes) -> str:
    return f"{sum(data.lengths):,} frames in {len(data):,} episodes"


def _labels(row: np.ndarray, size: Size, *, is_lossy: bool) -> np.ndarray:
    """Turn a stored mask into one label for each pixel, resized by taking the nearest."""
    if row.ndim == 3:
        row = _labels_from_colours(row, is_lossy=is_lossy)
    rows = _nearest(size[0], row.shape[0])
    columns = _nearest(size[1], row.shape[1])
    row = row[rows[:, None], columns]
    is_black_and_white = row.max() == 255 and np.isin(row, (0, 255)).all()
    return row > 0 if is_black_and_white else row


def _labels_from_colours(row: np.ndarray, *, is_lossy: bool) -> np.ndarray:
    if row.shape[2] > _MAX_CHANNELS:
        row = np.moveaxis(row, 0, 2)
    scale = 255 if row.dtype.kind == "f" and row.max() <= 1 else 1
    colours = np.rint(row[..., :3] * scale).astype(np.int64)
    if is_lossy:
        return colours.max(axis=2) > _DARK
    return colours @ 256 ** np.arange(colours.shape[2])


def _nearest(new: int, old: int) -> np.ndarray:
    """For each of `new` pixels along a side, return which of the `old` ones lies under its centre."""
    return ((np.arange(new) + 0.5) * old / new).astype(int)
