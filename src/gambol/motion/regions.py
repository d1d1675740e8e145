"""Where the truth moves. No prediction has a say in that."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gambol.config.declare import option
from gambol.config.resolve import parse_group
from gambol.config.values import real, whole
from gambol.errors import InputError

Crop = tuple[int, int, int, int]
_RANGE_TOLERANCE = 0.01  # interpolation may leave a pixel's value this far outside [0, 1]


@dataclass(frozen=True)
class RegionOptions:
    """How the moving region of a frame is found."""

    quantile: float = option(0.9, real(0, 1), "of a frame's motion, which is the threshold")
    min_motion: float = option(0.02, real(0, 1), "least threshold")
    dilation: int = option(11, whole(1, 1001), "side of the square that each moving pixel grows to")
    min_area: float = option(0.01, real(0, 1), "a smaller share of the frame gives way to the whole frame")
    min_crop: int = option(64, whole(1, 10**5), "least side of a crop")

    def __post_init__(self) -> None:
        if self.dilation % 2 == 0:
            raise InputError(f"dilation must be odd, got {self.dilation}")


class Regions(NamedTuple):
    """The moving region of each of T frames."""

    masks: Tensor  # bool (T, 1, H, W)
    crops: list[Crop]  # (y0, y1, x0, x1) for each frame, end-exclusive
    fallback: Tensor  # bool (T,); true where too little moves, and the whole frame is taken


def check_frames(truth: Any, previous: Any, *, is_batch: bool) -> None:
    """Require floats in [0, 1]: truth (T, 3, H, W) and previous (3, H, W), each with a first axis B in a batch."""
    for name, frames in (("truth", truth), ("previous", previous)):
        if not isinstance(frames, Tensor) or not frames.is_floating_point():
            raise InputError(f"{name} must be a float tensor in [0, 1], got {getattr(frames, 'dtype', type(frames))}")
    shape = tuple(truth.shape)
    axes = 5 if is_batch else 4
    if len(shape) != axes or shape[-3] != 3 or 0 in shape or previous.shape != shape[:-4] + shape[-3:]:
        batch = "B, " if is_batch else ""
        raise InputError(
            f"expected truth ({batch}T, 3, H, W) and previous ({batch}3, H, W), got {shape} and {tuple(previous.shape)}"
        )
    for name, frames in (("truth", truth), ("previous", previous)):
        low, high = (end.item() for end in frames.aminmax())
        if not (low >= -_RANGE_TOLERANCE and high <= 1 + _RANGE_TOLERANCE):
            raise InputError(f"{name} must lie in [0, 1], and has values from {low:g} to {high:g}")


def motion_regions(truth: Tensor, previous: Tensor, **options: Any) -> Regions:
    """Find where `truth` (T, 3, H, W) moves. Its first frame follows `previous` (3, H, W). Both are in [0, 1].

    `options` are `quantile`, `min_motion`, `dilation`, `min_area` and `min_crop`.
    """
    check_frames(truth, previous, is_batch=False)
    return find_regions(truth, torch.cat([previous[None], truth[:-1]]), parse_group(RegionOptions, options))


@torch.no_grad()
def find_regions(frames: Tensor, before: Tensor, options: RegionOptions) -> Regions:
    """Find where each of the (T, 3, H, W) frames differs from the one `before` it."""
    motion = (frames.float() - before.float()).abs_().mean(dim=1, keepdim=True)
    thresholds = _quantile(motion.flatten(1), options.quantile).clamp_(min=options.min_motion)
    masks = _dilate(motion > thresholds[:, None, None, None], radius=options.dilation // 2)
    # Rounding first keeps a product such as 0.07 × 100 from counting as more than 7.
    least_area = max(1, math.ceil(round(options.min_area * masks[0].numel(), 6)))
    fallback = masks.count_nonzero(dim=(1, 2, 3)) < least_area
    masks |= fallback[:, None, None, None]
    rows = _spans(masks[:, 0].any(dim=2), least=options.min_crop)
    columns = _spans(masks[:, 0].any(dim=1), least=options.min_crop)
    crops = [(y0, y1, x0, x1) for (y0, y1), (x0, x1) in zip(rows, columns, strict=True)]
    return Regions(masks, crops, fallback)


def _dilate(masks: Tensor, *, radius: int) -> Tensor:
    """Grow each true pixel to a square, in place. Shifting booleans is many times quicker than pooling floats."""
    for axis in (-2, -1):
        source = masks.clone()
        size = masks.shape[axis]
        for shift in range(1, min(radius + 1, size)):
            length = size - shift
            masks.narrow(axis, 0, length).logical_or_(source.narrow(axis, shift, length))
            masks.narrow(axis, shift, length).logical_or_(source.narrow(axis, 0, length))
    return masks


def _quantile(values: Tensor, share: float) -> Tensor:
    """Return each row's quantile, interpolated linearly. `torch.quantile` sorts, and refuses over 16 million values."""
    rank = share * (values.shape[1] - 1)
    below = values.kthvalue(1 + math.floor(rank), dim=1).values
    above = values.kthvalue(1 + math.ceil(rank), dim=1).values
    return below.lerp(above, rank % 1)


def _spans(is_covered: Tensor, *, least: int) -> list[tuple[int, int]]:
    """Return each row's span from its first true entry to past its last, grown to `least` and slid inside the row."""
    size = is_covered.shape[1]
    covered = is_covered.byte()
    starts = covered.argmax(dim=1)
    ends = size - covered.flip(1).argmax(dim=1)
    sides = (ends - starts).clamp(min=least).clamp(max=size)
    starts = ((starts + ends) // 2 - sides // 2).clamp(min=0).minimum(size - sides)
    return list(zip(starts.tolist(), (starts + sides).tolist(), strict=True))
