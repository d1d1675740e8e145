"""The reward that tuning maximises."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.world import CONTEXT, MetricOptions, TuneOptions
from gambol.motion import MotionReward, motion_regions
from gambol.world.metrics import pixel_changes, reward_components
from gambol.world.network import VideoNetwork

_DISCOUNT = 0.7  # of the next frame's loss, in a cell's reward
_NEIGHBOURHOOD_WEIGHT = 3  # of the mean loss of the 3×3 cells around, beside 1 for the cell's own
_PUBLISHED_SIDE = 256  # the frames for which a dilation by 5 pixels and crops of a quarter of the side were chosen
_PUBLISHED_DILATION_RADIUS = 5
_MIN_DILATION = 5
_MIN_CROP = 32
_WHOLE_FRAME = 10**5  # a crop that is the whole frame costs no second pass


class ClipReward:
    """The motion reward on clips of any number of cameras, with its regions scaled to the frames' size.

    It takes (B, N, T, cameras, 3, H, W) futures, and the true clips with their contexts.
    """

    def __init__(
        self, network: VideoNetwork, metrics: MetricOptions, options: TuneOptions, *, min_motion: float
    ) -> None:
        side = min(network.layout.size)
        radius = round(_PUBLISHED_DILATION_RADIUS * side / _PUBLISHED_SIDE)
        uses_regions = options.reward == "motion"
        self._patch = network.options.patch
        self._regions: dict[str, Any] = {"dilation": max(_MIN_DILATION, 2 * radius + 1), "min_motion": min_motion}
        self.motion = MotionReward(
            metrics.perceptual,
            alpha=options.alpha if uses_regions else 0,
            beta=options.beta if uses_regions else 0,
            weights=metrics.weights,
            min_crop=max(_MIN_CROP, side // 4) if uses_regions else _WHOLE_FRAME,
            **self._regions,
        )

    def __call__(self, futures: Tensor, frames: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The (B, N) rewards, and their components."""
        components = reward_components(self.motion, futures, frames)
        return self.motion.combine(components), components

    def motion_bonus(self, motion: Tensor, multiplier: float) -> Tensor:
        """What a change of pixels earns. At a Lagrange multiplier of 1, it weighs as much as an equal delta loss."""
        global_scale, _, delta_scale = self.motion.scales
        return multiplier * global_scale / delta_scale * motion

    def by_cell(self, futures: Tensor, frames: Tensor, *, motion_multiplier: float = 0.0) -> Tensor:
        """A reward for each cell, (B, N, T, cameras, rows, columns).

        It is minus the pixel losses near the cell, in its own frame and, discounted, in the later ones.
        """
        losses = self.pixel_losses(futures, frames)
        if motion_multiplier > 0:
            losses -= self.motion_bonus(pixel_changes(futures, frames), motion_multiplier)
        cells = functional.avg_pool2d(losses.flatten(0, 2), self._patch, ceil_mode=True)
        neighbourhoods = functional.avg_pool2d(cells, kernel_size=3, stride=1, padding=1)
        cells = (cells + _NEIGHBOURHOOD_WEIGHT * neighbourhoods).unflatten(0, losses.shape[:3])
        for step in reversed(range(cells.shape[2] - 1)):
            cells[:, :, step] += _DISCOUNT * cells[:, :, step + 1]
        return -cells

    def pixel_losses(self, futures: Tensor, frames: Tensor) -> Tensor:
        """Each pixel's share of the global, region and delta losses, without their perceptual terms."""
        global_scale, region_scale, delta_scale = self.motion.scales
        errors = futures - frames[:, None, CONTEXT:]
        losses = errors.abs().mean(dim=-3)
        if self.motion.alpha:
            masks = self._region_masks(frames)
            region_weight = self.motion.alpha * global_scale / region_scale
            losses *= 1 + region_weight * masks / masks.mean(dim=(-2, -1), keepdim=True)
        if self.motion.beta:
            error_changes = errors.diff(dim=2, prepend=torch.zeros_like(errors[:, :, :1]))
            losses += self.motion.beta * global_scale / delta_scale * error_changes.abs_().mean(dim=-3)
        return losses

    def _region_masks(self, frames: Tensor) -> Tensor:
        """Where the true clips move, as (B, 1, T, cameras, H, W)."""
        videos = frames[:, CONTEXT - 1 :].transpose(1, 2).flatten(0, 1)
        masks = torch.stack([motion_regions(video[1:], video[0], **self._regions).masks[:, 0] for video in videos])
        return masks.float().unflatten(0, (len(frames), -1)).transpose(1, 2)[:, None]
