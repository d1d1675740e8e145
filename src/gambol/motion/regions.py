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


@dataclass(frozen=True)
class RegionOptions:
    quantile: float = option(0.9, real(0, 1), "of a frame's motion, which is the threshold")
    min_motion: float = option(0.02, real(0, 1), "least threshold")
    dilation: int = option(11, whole(1, 1001), "side of the square that each moving pixel grows to")
    min_area: float = option(0.01, real(0, 1), "a smaller share of the frame gives way to the whole frame")
    min_crop: int = option(64, whole(1, 10**5), "least side of a crop")

    def __post_init__(self) -> None:
        if self.dilation % 2 == 0:
            raise InputError(f"dilation must be odd, got {self.dilation}")


class Regions(NamedTuple):
    masks: Tensor  # bool (T, 1, H, W)
    crops: list[Crop]  # (y0, y1, x0, x1) for each frame, end-exclusive
    fallback: Tensor  # bool (T,); true where too little moves, and the whole frame is taken


def check_frames(truth: Any, previous: Any, leading: str) -> None:
    """`leading` names the axes before (3, H, W)."""
    for name, frames in (("truth", truth), ("previous", previous)):
        if not isinstance(frames, Tensor) or not frames.is_floating_point():
            raise InputError(f"{name} must be a float tensor in [0, 1], got {getattr(frames, 'dtype', type(frames))}")
    shape = tuple(truth.shape)
    if len(shape) != len(leading) + 3 or shape[-3] != 3 or 0 in shape or previous.shape != shape[:-4] + shape[-3:]:
        axes = "".join(f"{axis}, " for axis in leading)
        raise InputError(
            f"expected truth ({axes}3, H, W) and previous ({axes[:-3]}3, H, W), got {shape} and {tuple(previous.shape)}"
        )
    for name, frames in (("truth", truth), ("previous", previous)):
        low, high = (end.item() for end in frames.aminmax())
        if not (low >= -0.01 and high <= 1.01):
            raise InputError(f"{name} must lie in [0, 1], and has values from {low:g} to {high:g}")


def motion_regions(truth: Tensor, previous: Tensor, **options: Any) -> Regions:
    """The regions of `truth` (T, 3, H, W), whose first frame follows `previous` (3, H, W). Both are in [0, 1].

    `options` are `quantile`, `min_motion`, `dilation`, `min_area` and `min_crop`.
    """
    check_frames(truth, previous, "T")
    return find_regions(truth, torch.cat([previous[None], truth[:-1]]), parse_group(RegionOptions, options))


@torch.no_grad()
def find_regions(frames: Tensor, before: Tensor, options: RegionOptions) -> Regions:
    motion = (frames.float() - before.float()).abs_().mean(dim=1, keepdim=True)
    thresholds = _quantile(motion.flatten(1), options.quantile).clamp_(min=options.min_motion)
    masks = _dilate(motion > thresholds[:, None, None, None], options.dilation // 2)
    areas = masks.count_nonzero(dim=(1, 2, 3))
    fallback = areas < max(1, math.ceil(round(options.min_area * masks[0].numel(), 6)))
    masks |= fallback[:, None, None, None]
    rows, columns = (_spans(masks[:, 0].any(dim=across), options.min_crop) for across in (2, 1))
    return Regions(masks, [(*ys, *xs) for ys, xs in zip(rows, columns, strict=True)], fallback)


def _dilate(masks: Tensor, reach: int) -> Tensor:
    """By a square. Shifting booleans is many times quicker than pooling floats."""
    for axis in (-2, -1):
        source, size = masks.clone(), masks.shape[axis]
        for shift in range(1, min(reach + 1, size)):
            for to, start in ((0, shift), (shift, 0)):
                masks.narrow(axis, to, size - shift).logical_or_(source.narrow(axis, start, size - shift))
    return masks


def _quantile(values: Tensor, share: float) -> Tensor:
    """Of each row, with linear interpolation. torch's own sorts, and refuses more than 16 million values."""
    rank = share * (values.shape[1] - 1)
    below, above = (values.kthvalue(1 + to_whole(rank), dim=1).values for to_whole in (math.floor, math.ceil))
    return below.lerp(above, rank % 1)


def _spans(is_covered: Tensor, least: int) -> list[tuple[int, int]]:
    """For each row, from its first true entry to past its last, grown to `least` and slid inside."""
    size, covered = is_covered.shape[1], is_covered.byte()
    starts, ends = covered.argmax(dim=1), size - covered.flip(1).argmax(dim=1)
    sides = (ends - starts).clamp(min=least).clamp(max=size)
    starts = ((starts + ends) // 2 - sides // 2).clamp(min=0).minimum(size - sides)
    return list(zip(starts.tolist(), (starts + sides).tolist(), strict=True))
