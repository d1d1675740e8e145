"""The options of reading episodes, and of the commands that write, describe and score them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gambol.config import values
from gambol.config.declare import option
from gambol.config.options import MAX_STEPS, OPTIONS
from gambol.config.values import automatic, choice, optional, real, switch, whole

DISTANCES = ("ssim", "lpips-vgg", "lpips-alex", "resnet18")
Size = tuple[int, int]
_MAX_SIDE = 8192


def size(value: Any) -> Size:
    """Parse (height, width) from one side of a square, or from HEIGHTxWIDTH."""
    sides = value if isinstance(value, list | tuple) else str(value).lower().replace("×", "x").split("x")
    if len(sides) not in (1, 2):
        raise ValueError(f"expected a side, or HEIGHTxWIDTH, got {value!r}")
    side = whole(1, _MAX_SIDE)
    return side(sides[0]), side(sides[-1])


def pixel_range(value: Any) -> tuple[float, float]:
    """Parse the values of black and of white."""
    ends = [real(-1e9)(word) for word in values.words(value)]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"expected the value of black and a higher one of white, got {value!r}")
    return ends[0], ends[1]


def keys(value: Any) -> tuple[str, ...]:
    """Parse names within a data set, or the word none."""
    found = values.names(value)
    if len(set(found)) < len(found):
        raise ValueError("a name is given twice")
    return () if len(found) == 1 and found[0].lower() in values.NONE_WORDS else found


def pairs(value: Any) -> dict[str, str]:
    """Parse COLUMN=KEY items, or a mapping of such names."""
    items = value.items() if isinstance(value, Mapping) else [name.partition("=")[::2] for name in values.names(value)]
    found = {}
    for column, key in items:
        if not isinstance(column, str) or not isinstance(key, str) or not column or not key:
            raise ValueError(f"expected COLUMN=KEY, got {value!r}")
        if column in found:
            raise ValueError(f"{column} is given twice")
        found[column] = key
    return found


def scales(value: Any) -> tuple[float, float, float]:
    """Parse the typical sizes of the motion reward's three losses."""
    found = [real(0, above=True)(word) for word in values.words(value)]
    if len(found) != 3:
        raise ValueError(f"expected three numbers (global, region, delta), got {value!r}")
    return found[0], found[1], found[2]


@dataclass(frozen=True)
class DataOptions:
    """Reading the data"""

    camera: tuple[str, ...] | None = option(None, keys, "cameras to read, or none; the first if unset")
    size: Size | None = option(None, optional(size), "resize frames to a side, or to HEIGHTxWIDTH")
    stride: int = option(1, whole(1, 10_000), "keep one frame in this many, and stack the actions between")
    state: tuple[str, ...] | None = option(None, keys, "vectors that make the state, or none; the format's if unset")
    actions_lead: str | None = option(
        None, automatic(choice("from", "to")), "with as many actions as frames, row t leads from or to frame t"
    )
    pixel_range: tuple[float, float] | None = option(None, pixel_range, "black and white in pixels that are not uint8")
    max_pixels: int = option(40_000_000, whole(1, 2**31 - 1), "largest frame to read")
    max_gb: float = option(16, real(0, above=True), "largest array of frames to read; of vectors, a sixteenth of it")
    action: tuple[str, ...] | None = option(None, keys, "vectors that make the action, or none; the format's if unset")
    rewards_lead: str | None = option(
        None, automatic(choice("from", "to")), "with as many rewards as frames, row t pays the step from or to frame t"
    )


@dataclass(frozen=True)
class RecordOptions:
    """Recording"""

    out: str | None = option(None, values.output_path, "the folder to write; a new one under runs/ if unset")
    steps: int | None = option(None, whole(1, MAX_STEPS), "env steps in all; 10k unless --episodes is given")
    episodes: int | None = option(None, whole(1, 10**7), "whole episodes to record, at most")
    size: Size | None = option(
        (64, 64), optional(size), "of the frames: a side, HEIGHTxWIDTH, or none for the env's own"
    )
    frames: bool = option(True, switch, "record rendered frames")
    noise: str | None = option(
        None, values.spec, "the noise to act with; pink for an env, and none for a run, if unset"
    )
    noise_std: float | None = option(None, real(0, 1e3), "σ of bare noise, on actions scaled to [-1, 1]; 0.5 if unset")
    stochastic: bool = option(False, switch, "let a run act with the noise of its training")
    seed: int = option(0, OPTIONS["seed"].parse, "seed of the episodes' seeds and of the noise")
    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)
    real_time: float | None = option(
        None, optional(real(0, 10_000)), "step the env at this many Hz; a run's own rate if unset, and 0 for no waiting"
    )


@dataclass(frozen=True)
class InspectOptions:
    """Describing"""

    sheet: str | None = option(None, values.path, "draw a contact sheet into this .png or .jpg file")
    check: bool = option(False, switch, "read every frame and action, to find damaged files")


@dataclass(frozen=True)
class ScoreOptions:
    """Scoring"""

    perceptual: str = option("ssim", choice(*DISTANCES), ", ".join(DISTANCES))
    weights: str | None = option(None, values.text, "the distance's weights: a folder, a file or hf://OWNER/NAME")
    context: int = option(2, whole(1, 10**9), "first frames of each episode, which are not scored")
    alpha: float = option(0.5, real(0), "weight of the loss in the moving region")
    beta: float = option(0.25, real(0), "weight of the loss in the change between frames")
    scales: tuple[float, float, float] = option((1, 1, 1), scales, "typical global, region and delta losses")
    video: str | None = option(None, values.path, "draw the regions into this .mp4, .webm or .gif file")
    device: str = option("cpu", values.device, OPTIONS["device"].help)
    threads: int = option(1, OPTIONS["threads"].parse, OPTIONS["threads"].help)
