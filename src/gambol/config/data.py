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

    camera: tuple[str, ...] | None = option(
        None,
        keys,
        "names of the cameras to read, or none for no images; `gambol inspect` lists them (default: the first)",
    )
    size: Size | None = option(
        None, optional(size), "resize frames to this size in pixels: one number for a square, or HEIGHTxWIDTH"
    )
    stride: int = option(
        1, whole(1, 10_000), "keep only every Nth frame, and join the N actions between two kept frames into one"
    )
    state: tuple[str, ...] | None = option(
        None, keys, "names of the columns that form the state vector, or none (default: the format's usual ones)"
    )
    actions_lead: str | None = option(
        None,
        automatic(choice("from", "to")),
        "if the data has as many actions as frames: from means that action t was taken at frame t, and to that it "
        "led to frame t (default: judged from the format)",
    )
    pixel_range: tuple[float, float] | None = option(
        None,
        pixel_range,
        "the two values that mean black and white, for frames that are not uint8 (default: judged from the data)",
    )
    max_pixels: int = option(40_000_000, whole(1, 2**31 - 1), "refuse frames with more pixels than this")
    max_gb: float = option(
        16,
        real(0, above=True),
        "refuse an array of frames that is larger than this many GB, or one of vectors larger than a sixteenth of that",
    )
    action: tuple[str, ...] | None = option(
        None, keys, "names of the columns that form the action vector, or none (default: the format's usual ones)"
    )
    rewards_lead: str | None = option(
        None,
        automatic(choice("from", "to")),
        "if the data has as many rewards as frames: from means that reward t is for the step that leaves frame t, "
        "and to for the step that led to it (default: judged from the format)",
    )


@dataclass(frozen=True)
class RecordOptions:
    """Recording"""

    out: str | None = option(
        None, values.output_path, "a new or empty folder for the episodes (default: a new one under runs/)"
    )
    steps: int | None = option(
        None, whole(1, MAX_STEPS), "total env steps to record (default: 10k, unless --episodes is given)"
    )
    episodes: int | None = option(None, whole(1, 10**7), "stop after this many episodes")
    size: Size | None = option(
        (64, 64),
        optional(size),
        "size of the stored frames in pixels: one number for a square, HEIGHTxWIDTH, or none for the env's own",
    )
    frames: bool = option(True, switch, "render the env and store its frames")
    noise: str | None = option(
        None,
        values.spec,
        "the exploration noise to act with, such as white, pink or PERLIN_0.1 (default: pink for an env without a "
        "policy, and no noise for a trained policy)",
    )
    noise_std: float | None = option(
        None,
        real(0, 1e3),
        "standard deviation of the noise when there is no policy, for actions scaled to [-1, 1] (default: 0.5)",
    )
    stochastic: bool = option(
        False, switch, "let a trained policy sample its actions with the exploration noise of its training"
    )
    seed: int = option(0, OPTIONS["seed"].parse, "seed for the episodes' starts and for the noise")
    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)
    real_time: float | None = option(
        None,
        optional(real(0, 10_000)),
        "step the env at this rate in Hz, or 0 for as fast as possible (default: the rate of a policy's training)",
    )


@dataclass(frozen=True)
class InspectOptions:
    """What to do"""

    sheet: str | None = option(
        None, values.path, "write a picture of sample frames (a contact sheet) to this .png or .jpg file"
    )
    check: bool = option(False, switch, "read every frame and action, to find damaged files")


@dataclass(frozen=True)
class ScoreOptions:
    """Scoring"""

    perceptual: str = option(
        "ssim",
        choice(*DISTANCES),
        f"the perceptual distance between a predicted and a true frame: {', '.join(DISTANCES)}",
    )
    weights: str | None = option(
        None,
        values.text,
        "pretrained weights for the perceptual distance: a .safetensors file, its folder, or hf://OWNER/NAME",
    )
    context: int = option(
        2,
        whole(1, 10**9),
        "number of frames at the start of each episode that the predictor was given, and that are not scored",
    )
    alpha: float = option(0.5, real(0), "weight in the reward of the error within the region that moves")
    beta: float = option(0.25, real(0), "weight in the reward of the error in the change from frame to frame")
    scales: tuple[float, float, float] = option(
        (1, 1, 1),
        scales,
        "typical sizes of the three errors (whole frame, moving region, change), which put them on one scale",
    )
    video: str | None = option(
        None, values.path, "write a video that marks the moving regions to this .mp4, .webm or .gif file"
    )
    device: str = option("cpu", values.device, OPTIONS["device"].help)
    threads: int = option(1, OPTIONS["threads"].parse, OPTIONS["threads"].help)
