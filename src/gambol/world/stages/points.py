"""The first stage of the control model: each camera's points learn to carry what it takes to rebuild a frame."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.world import TrainOptions
from gambol.episodes import Clips
from gambol.motion.regions import RegionOptions, find_regions
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.objects.gliding import Distractors
from gambol.runs.job import Metrics
from gambol.world.base import pixels_of
from gambol.world.control.network import Camera, ControlNetwork
from gambol.world.control.points import places
from gambol.world.metrics import accumulate, motion_threshold
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.splits import Split
from gambol.world.stages.base import Stage

_FRAMES = 3  # of a sample: two that follow each other, and another of the same episode
_CONTEXTS = [2, 2, 0]  # the frame that each of them is painted over
_NEAR_SHARE = 0.25  # of the samples, whose other frame is within the horizon, as it is in a prediction
_PIXELS_ANYWHERE = 64  # that are drawn for each sample
_PIXELS_IN_REGIONS = 128  # where the two frames differ from the other one
_PIXELS_OF_CHANGE = 64  # where they differ from each other
_REGION_WEIGHT = 1.0
_DELTA_WEIGHT = 0.5
_FIRST_TURN_WEIGHT = 0.1
_LAST_TURN_WEIGHT = 0.02  # lower, so that points can spread to parts that look alike
_GLOBAL_LOSS_SHARE = 1 / 15  # of the motion loss, typically
_DILATION = 3
# The loss starts as a squared error and ends as an absolute one, which gives sharper edges. With that from the start,
# painting nothing is a local optimum: a thing covers few of the pixels near a point that has not yet found it.
_FIRST_HUBER_BETA = 1.0
_LAST_HUBER_BETA = 0.1
_VALIDATION_SEED = 0


class _Samples(NamedTuple):
    """What one camera learns from in one pass."""

    frames: np.ndarray  # uint8 (N, 3, H, W, 3)
    draws: np.ndarray  # (N, pixels), uniform in [0, 1), which choose the pixels
    shifts: np.ndarray  # (N, 3, 2), in pixels
    angles: np.ndarray  # (N,), by which each sample's first frame is turned


class PointStage(Stage):
    """Rebuilds frames over another frame of their episode, so the points need to carry only what has moved.

    The loss is the motion reward's: the error anywhere, the error in the moving regions, and the error in the change
    between two frames. Each is estimated from a few pixels, which are drawn where that term looks.

    The points must also turn with a picture that is turned, as they would if the camera rolled. Otherwise a point takes
    whichever end of a thing is lowest, say, and jumps to another end when the thing turns.

    It pastes no distractors, and only keeps them in its checkpoints for the stages that follow.
    """

    name = "points"

    def __init__(
        self,
        network: ControlNetwork,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__(
            network.camera_networks,
            learning_rate=options.learning_rate,
            distractors=distractors,
            process_group=process_group,
        )
        self.network = network
        self._split = split
        self._options = options
        self._regions = RegionOptions(min_motion=motion_threshold(split.train), dilation=_DILATION, min_area=0.0)

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        passes = self._options.accumulate
        count = max(1, self._options.tokenizer_batch // _FRAMES)
        totals: Metrics = {}
        for _ in range(passes):
            for camera, samples in self._draw(self._split.train, count, random, self.process_group):
                losses = self._losses(camera, samples, progress=progress)
                weight = 1 / (passes * len(self.network.cameras))
                (weight * losses["loss"]).backward()
                accumulate(totals, losses, weight=weight)
        return totals | self._optimizer_step(progress)

    @torch.no_grad()
    def validate(self, count: int) -> Metrics:
        random = np.random.default_rng(_VALIDATION_SEED)
        size = min(count, self.network.clips_at_once)
        passes = count // size
        totals: Metrics = {}
        for _ in range(passes):
            for camera, samples in self._draw(self._split.validation, size, random, SINGLE_PROCESS):
                losses = self._losses(camera, samples._replace(shifts=0 * samples.shifts), progress=1.0)
                accumulate(totals, losses, weight=1 / (passes * len(self.network.cameras)))
        return totals

    def _draw(
        self, clips: Clips, count: int, random: np.random.Generator, group: ProcessGroup
    ) -> list[tuple[Camera, _Samples]]:
        """Draw for all ranks, and read this rank's share."""
        total = count * group.size
        numbers = random.integers(len(clips), size=total)
        is_near = random.random(total) < _NEAR_SHARE
        other_numbers = np.where(is_near, numbers, _others_of_the_same_span(clips, numbers, random))
        pair_times = random.integers(clips.length - 1, size=total)
        other_times = random.integers(clips.length, size=total)
        draws = random.random((total, _PIXELS_ANYWHERE + _PIXELS_IN_REGIONS + _PIXELS_OF_CHANGE), np.float32)
        reach = self.network.options.patch // 2
        shifts = random.integers(-reach, reach + 1, (total, _FRAMES, 2))
        angles = random.uniform(-np.pi, np.pi, total).astype(np.float32)

        rows = np.arange(count)[:, None]
        pairs = pixels_of(clips.take(group.shard(numbers)))[rows, group.shard(pair_times)[:, None] + [0, 1]]
        others = pixels_of(clips.take(group.shard(other_numbers)))[rows, group.shard(other_times)[:, None]]
        frames = np.concatenate([pairs, others], axis=1)
        return [
            (camera, _Samples(frames[:, :, index], group.shard(draws), group.shard(shifts), group.shard(angles)))
            for index, camera in enumerate(self.network.cameras)
        ]

    def _losses(self, camera: Camera, samples: _Samples, *, progress: float) -> dict[str, Tensor]:
        network = self.network
        frames = frames_to_tensor(samples.frames, network.device)
        pixels = self._choose_pixels(frames, to_tensor(samples.draws, network.device))
        truth = frames.movedim(2, -1).flatten(2, 3).take_along_dim(pixels[:, None, :, None], dim=2)
        background = camera.background.flatten(1).T[pixels]
        with network.autocast():
            points = self._encode_shifted(camera, frames, samples.shifts)
            turn_loss = _turn_loss(camera, frames[:, 0], points[:, 0], to_tensor(samples.angles, network.device))
            colours = camera.decoder.forward(
                network.pixels[pixels].repeat_interleave(_FRAMES, dim=0),
                points.flatten(0, 1),
                points[:, _CONTEXTS].flatten(0, 1),
                context=truth[:, _CONTEXTS].flatten(0, 1),
                background=background.repeat_interleave(_FRAMES, dim=0),
            )
        gaps = colours.view_as(truth) - truth
        beta = _FIRST_HUBER_BETA * (_LAST_HUBER_BETA / _FIRST_HUBER_BETA) ** progress
        turn_weight = _FIRST_TURN_WEIGHT * (_LAST_TURN_WEIGHT / _FIRST_TURN_WEIGHT) ** progress
        errors = _huber(gaps, beta=beta)
        losses = {"turn_loss": turn_loss}
        encoder_loss = turn_weight * turn_loss
        if self._options.loss == "global":
            losses["global_loss"] = errors.mean()
            return {"loss": errors.mean() + _GLOBAL_LOSS_SHARE * encoder_loss} | losses
        global_loss = errors[:, :, :_PIXELS_ANYWHERE].mean()
        roi_loss = errors[:, :, _PIXELS_ANYWHERE:].mean()
        delta_loss = _huber(gaps[:, 1, -_PIXELS_OF_CHANGE:] - gaps[:, 0, -_PIXELS_OF_CHANGE:], beta=beta).mean()
        loss = global_loss + _REGION_WEIGHT * roi_loss + _DELTA_WEIGHT * delta_loss + encoder_loss
        return {"loss": loss, "global_loss": global_loss, "roi_loss": roi_loss, "delta_loss": delta_loss} | losses

    def _choose_pixels(self, frames: Tensor, draws: Tensor) -> Tensor:
        """The numbers (N, pixels) of the pixels that each sample's three frames are compared at."""
        area = frames[0, 0, 0].numel()
        pixels = (draws * area).long().clamp_(max=area - 1)
        if self._options.loss == "global":
            return pixels
        parts = (slice(_PIXELS_ANYWHERE, -_PIXELS_OF_CHANGE), slice(-_PIXELS_OF_CHANGE, None))
        for part, other in zip(parts, (2, 1), strict=True):
            counts = find_regions(frames[:, 0], frames[:, other], self._regions).masks.flatten(1).cumsum(dim=1)
            ranks = (draws[:, part] * counts[:, -1:]).long()
            pixels[:, part] = torch.searchsorted(counts, ranks, right=True).clamp_(max=area - 1)
        return pixels

    def _encode_shifted(self, camera: Camera, frames: Tensor, shifts: np.ndarray) -> Tensor:
        """Show the encoder each frame a little shifted, and return its points shifted back.

        Points then follow things between the cells of a heat map too, and cannot be a code for the frame's place.
        """
        foreground = (frames - camera.background).flatten(0, 1)
        flat_shifts = shifts.reshape(-1, 2)
        shifted = torch.empty_like(foreground, memory_format=torch.channels_last)
        for row, shift in enumerate(flat_shifts.tolist()):
            shifted[row] = foreground[row].roll(shift, dims=(1, 2))
        back = to_tensor((2 * flat_shifts / max(frames.shape[-2:])).astype(np.float32), frames.device)
        points = camera.encoder.forward(shifted) - back[:, None]
        return points.unflatten(0, frames.shape[:2])


def _turn_loss(camera: Camera, frames: Tensor, points: Tensor, angles: Tensor) -> Tensor:
    """How far the points of turned frames lie from the frames' own points, turned. Those that leave do not count."""
    size = (frames.shape[-2], frames.shape[-1])
    with torch.autocast(frames.device.type, enabled=False):
        turns = torch.stack([angles.cos(), angles.sin(), -angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)
        edges = frames.new_tensor(size) / max(size)
        sources = places(size).to(frames.device) @ turns.transpose(1, 2)
        grid = (sources / edges).flip(-1).view(len(frames), *size, 2)
        turned = functional.grid_sample(frames - camera.background, grid, align_corners=False)
        expected = points @ turns
    found = camera.encoder.forward(turned.contiguous(memory_format=torch.channels_last))
    is_inside = (expected.abs() < edges).all(dim=-1)
    return ((found - expected).abs().mean(dim=-1) * is_inside).mean()


def _others_of_the_same_span(clips: Clips, numbers: np.ndarray, random: np.random.Generator) -> np.ndarray:
    counts = clips.spans[:, 2] - clips.spans[:, 1] - clips.length + 1
    ends = counts.cumsum()
    spans = np.searchsorted(ends, numbers, side="right")
    return random.integers(ends[spans] - counts[spans], ends[spans])


def _huber(gaps: Tensor, *, beta: float) -> Tensor:
    return functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none", beta=beta)
