"""The options of mining objects, and of pasting them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gambol.config import values
from gambol.config.declare import option
from gambol.config.values import optional, real, switch, whole
from gambol.errors import InputError

ONLINE = "online"
SHAPES = "shapes"
DEFAULT_CAPACITY = 500
MAX_CAPACITY = 100_000
MAX_COUNT = 64  # objects on one frame
_MAX_SEED = 2**63 - 1


def source(value: Any) -> str:
    """Parse where objects come from: a file, "online", "shapes", or the marker of a cache that was given in Python."""
    if means_shapes(value):
        return SHAPES
    if str(value).strip().lower() == ONLINE:
        return ONLINE
    if value == values.CUSTOM:
        return values.CUSTOM
    return values.absolute_path(value)


def means_shapes(value: Any) -> bool:
    """Whether a name stands for random shapes. A file of that name comes first."""
    return str(value) == SHAPES and not os.path.isfile(SHAPES)


def cache_or_path(value: Any) -> Any:
    """Parse an `ObjectCache`, which is passed through, or the path of one."""
    return value if is_cache(value) else values.path(value)


def is_cache(value: Any) -> bool:
    """Recognise an `ObjectCache` by its methods. Options are read without torch, which importing the class needs."""
    return hasattr(value, "push") and hasattr(value, "sample")


@dataclass(frozen=True)
class MiningOptions:
    """What counts as an object"""

    threshold: float = option(0.1, real(0, 1, above=True), "least difference from the background, with white as 1")
    min_area: float = option(0.002, real(0, 1), "least share of the frame")
    min_motion: float = option(0.5, real(0), "least pixels a frame, at up to 384 pixels a side")


@dataclass(frozen=True)
class MineOptions:
    """Mining"""

    out: str | None = option(None, values.path, "the file to write")
    add: bool = option(False, switch, "add to the objects that the file already holds")
    sheet: str | None = option(None, values.path, "the contact sheet, a .png or .jpg; beside the file if unset")
    masks: str | None = option(None, values.text, "labels for each frame: other data, or an array's name in this data")
    capacity: int | None = option(None, whole(1, MAX_CAPACITY), f"objects to keep; {DEFAULT_CAPACITY} if unset")
    seed: int = option(0, whole(0, _MAX_SEED), "seed of the choice of objects to keep")


@dataclass(frozen=True)
class PasteOptions:
    """Pasting"""

    objects: str | None = option(None, values.path, "a file of objects, or shapes for random ones")
    out: str | None = option(
        None, values.path, "a .mp4, .webm or .gif file, an .npz file, or a folder for npz episodes"
    )
    count: int = option(3, whole(1, MAX_COUNT), "objects on each episode")
    recolor: bool = option(False, switch, "give the objects other colours")
    save_masks: bool = option(False, switch, "store what the objects cover in the npz, as `objects`")
    seed: int = option(0, whole(0, _MAX_SEED), "seed of the objects and their paths")


@dataclass(frozen=True)
class ObjectOptions:
    """Moving objects to train against"""

    objects: str | None = option(
        None, optional(source), "a file of objects, shapes for random ones, or online to mine the run's", needs="cnn"
    )
    object_count: int = option(3, whole(1, MAX_COUNT), "objects on each pasted frame", needs="objects")
    recolor: bool = option(False, switch, "give the objects other colours, as online always does", needs="objects")
    shape_share: float = option(0.5, real(0, 1), "share of random shapes among what is pasted", needs="objects")


OBJECT_SETTINGS = ("object_count", "recolor", "shape_share")  # the options that need objects


@dataclass(frozen=True)
class DistractorOptions:
    """Distractors"""

    distractors: Any = option(None, cache_or_path, "a file of objects to glide across the frames, or shapes")
    distractor_count: int = option(3, whole(1, MAX_COUNT), "objects on each frame")

    @staticmethod
    def check(given: Mapping[str, Any]) -> None:
        """Refuse a count without any distractors."""
        if given.get("distractor_count") is not None and given.get("distractors") is None:
            raise InputError("distractor_count has no effect without distractors")
