"""The reward that tuning maximises."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.world import CONTEXT, JudgeOptions, TuneOptions
from gambol.motion import MotionReward, motion_regions
from gambol.world.judge import components
from gambol.world.network import Network

_LATER_FRAMES = 0.7  # how much of the next frame's loss a cell answers for


class ClipReward:
    """The motion reward on clips of any number of cameras, with its regions scaled to their size."""

    def __init__(self, network: Network, judging: JudgeOptions, options: TuneOptions, least: float) -> None:
        side, self._patch = min(network.layout.size), network.options.patch
        alpha, beta = (options.alpha, options.beta) if options.reward == "motion" else (0, 0)
        # The published 11 and 64 pixels are for a side of 256.
        self._regions: dict[str, Any] = {"dilation": max(5, 2 * round(5 * side / 256) + 1), "min_motion": least}
        least_crop = 32 if options.reward == "motion" else 10**5  # a crop that is the whole frame costs nothing
        self.motion = MotionReward(
            judging.perceptual,
            alpha,
            beta,
            weights=judging.weights,
            min_crop=max(least_crop, side // 4),
            **self._regions,
        )

    def __call__(self, futures: Tensor, frames: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        parts = components(self.motion, futures, frames)
        return self.motion.combine(parts), parts

    def by_cell(self, futures: Tensor, frames: Tensor, price: float = 0.0) -> Tensor:
        """(B, N, T, cameras, rows, columns): the pixel losses around each cell, in its frame and the later ones."""
        (whole, region, delta), errors = self.motion.scales, futures - frames[:, None, CONTEXT:]
        losses = errors.abs().mean(dim=-3)
        if self.motion.alpha:
            films = frames[:, CONTEXT - 1 :].transpose(1, 2).flatten(0, 1)
            masks = torch.stack([motion_regions(film[1:], film[0], **self._regions).masks[:, 0] for film in films])
            masks = masks.float().unflatten(0, (len(frames), -1)).transpose(1, 2)[:, None]
            losses *= 1 + self.motion.alpha * whole / region * masks / masks.mean(dim=(-2, -1), keepdim=True)
        if self.motion.beta:
            changes = errors.diff(dim=2, prepend=torch.zeros_like(errors[:, :, :1]))
            losses += self.motion.beta * whole / delta * changes.abs_().mean(dim=-3)
        if price:
            losses -= price * whole / delta * changes_of(futures, frames)
        cells = functional.avg_pool2d(losses.flatten(0, 2), self._patch, ceil_mode=True)
        cells = (cells + 3 * functional.avg_pool2d(cells, 3, 1, 1)).unflatten(0, losses.shape[:3])
        for step in reversed(range(cells.shape[2] - 1)):
            cells[:, :, step] += _LATER_FRAMES * cells[:, :, step + 1]
        return -cells


def changes_of(futures: Tensor, frames: Tensor) -> Tensor:
    """(B, N, T, cameras, H, W): how much each pixel differs from the frame before."""
    last = frames[:, None, CONTEXT - 1 : CONTEXT].expand_as(futures[:, :, :1])
    return futures.diff(dim=2, prepend=last).abs_().mean(dim=-3)
