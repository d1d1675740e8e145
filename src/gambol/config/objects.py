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

    threshold: float = option(
        0.1,
        real(0, 1, above=True),
        "how much a pixel must differ from the background to be part of an object, where black to white is 1",
    )
    min_area: float = option(0.002, real(0, 1), "the smallest object to keep, as a fraction of the frame's area")
    min_motion: float = option(
        0.5, real(0), "the slowest object to keep, in pixels per frame, measured on frames of at most 384 pixels a side"
    )


@dataclass(frozen=True)
class MineOptions:
    """Mining"""

    out: str | None = option(None, values.path, "the file to save the objects in, such as cars.objects")
    add: bool = option(False, switch, "add to the objects that the file already holds")
    sheet: str | None = option(
        None, values.path, "where to write a picture of the objects, as .png or .jpg (default: beside --out)"
    )
    masks: str | None = option(
        None,
        values.text,
        "take the objects from segmentation masks, in place of detecting motion: the name of an array in this data, "
        "or the path of other data",
    )
    capacity: int | None = option(
        None,
        whole(1, MAX_CAPACITY),
        f"the most objects to keep; of more, a random sample is kept (default: {DEFAULT_CAPACITY})",
    )
    seed: int = option(0, whole(0, _MAX_SEED), "seed for choosing which objects to keep")


@dataclass(frozen=True)
class PasteOptions:
    """Pasting"""

    objects: str | None = option(
        None, values.path, "a file from `gambol objects mine`, or the word shapes for random shapes"
    )
    out: str | None = option(
        None,
        values.path,
        "where to write the result: a .mp4, .webm or .gif video, an .npz file, or a folder for npz episodes",
    )
    count: int = option(3, whole(1, MAX_COUNT), "number of objects to paste onto each episode")
    recolor: bool = option(False, switch, "give the pasted objects random colours")
    save_masks: bool = option(
        False, switch, "also store masks of the pasted objects in the npz output, under the key `objects`"
    )
    seed: int = option(0, whole(0, _MAX_SEED), "seed for choosing the objects and their paths")


@dataclass(frozen=True)
class ObjectOptions:
    """Learning to ignore distractors"""

    objects: str | None = option(
        None,
        optional(source),
        "paste moving objects onto training frames, so that the network learns to ignore them: a file from `gambol "
        "objects mine`, shapes for random shapes, or online to cut them from the run's own frames (not for A3C, SAC "
        "or imitate)",
        needs="cnn",
    )
    object_count: int = option(3, whole(1, MAX_COUNT), "number of objects to paste onto a frame", needs="objects")
    recolor: bool = option(
        False, switch, "give the pasted objects random colours, which --objects online always does", needs="objects"
    )
    shape_share: float = option(
        0.5, real(0, 1), "fraction of the pasted objects that are random shapes", needs="objects"
    )


OBJECT_SETTINGS = ("object_count", "recolor", "shape_share")  # the options that need objects


@dataclass(frozen=True)
class DistractorOptions:
    """Distractors"""

    distractors: Any = option(
        None,
        cache_or_path,
        "test robustness by moving objects across the frames: a file from `gambol objects mine`, or shapes for "
        "random shapes",
    )
    distractor_count: int = option(3, whole(1, MAX_COUNT), "number of distractors on each frame")

    @staticmethod
    def check(given: Mapping[str, Any]) -> None:
        """Refuse a count without any distractors."""
        if given.get("distractor_count") is not None and given.get("distractors") is None:
            raise InputError("distractor_count has no effect without distractors")
