"""What the stages and the evaluation both measure predictions with."""

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT
from gambol.episodes import Clips
from gambol.motion import MotionReward
from gambol.runs.job import Metrics
from gambol.world.splits import spread_evenly

VISIBLE_CHANGE = 0.02  # the least change of a pixel's value that counts as one
_MAX_MOTION_THRESHOLD = 0.1
_NOISE_MARGIN = 4
_CLIPS_FOR_NOISE = 16


def accumulate(totals: Metrics, values: dict[str, Tensor], *, weight: float) -> None:
    """Add each tensor's mean, times the weight, to the total of the same name."""
    for name, value in values.items():
        totals[name] = totals.get(name, 0.0) + weight * value.detach().float().mean().item()


def motion_threshold(clips: Clips) -> float:
    """The change of a pixel that counts as motion. It rises where a camera's noise would fill a frame with regions."""
    videos = clips.take(spread_evenly(clips, _CLIPS_FOR_NOISE)).frames.values()
    noise = max(np.median(np.abs(video[:, 1].astype(np.int16) - video[:, 0]).mean(axis=-1)) for video in videos) / 255
    return float(np.clip(_NOISE_MARGIN * noise, VISIBLE_CHANGE, _MAX_MOTION_THRESHOLD))


def reward_components(reward: MotionReward, futures: Tensor, frames: Tensor) -> dict[str, Tensor]:
    """The reward's (B, N, T) components, as means over the cameras.

    `futures` are (B, N, T, cameras, 3, H, W), and `frames` are the true clips with their contexts.
    """
    by_camera = [
        reward.components(futures[:, :, :, camera], frames[:, CONTEXT:, camera], frames[:, CONTEXT - 1, camera])
        for camera in range(frames.shape[2])
    ]
    return {name: torch.stack([parts[name].float() for parts in by_camera]).mean(dim=0) for name in by_camera[0]}


def pixel_changes(futures: Tensor, frames: Tensor) -> Tensor:
    """How much each pixel of the futures differs from the frame before, as (B, N, T, cameras, H, W)."""
    last_context = frames[:, None, CONTEXT - 1 : CONTEXT].expand_as(futures[:, :, :1])
    return futures.diff(dim=2, prepend=last_context).abs_().mean(dim=-3)
