"""The first stage of the video model: the tokenizer learns to rebuild a frame over a context frame."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gambol.config.world import CONTEXT, TrainOptions
from gambol.episodes import ClipBatch
from gambol.nets.tensors import frames_to_tensor
from gambol.objects.gliding import Distractors
from gambol.world.metrics import motion_threshold
from gambol.world.network import VideoNetwork
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.splits import Split
from gambol.world.stages.supervised import Loss, SupervisedStage

_CROP_CELLS = 4  # along each side
_CROPPED_SHARE = 0.92  # of the stage; after it, the tokenizer sees whole frames
_CROP_JITTER = 0.7  # in cells
_MIN_CHANGE = 0.05  # for a pixel to count as changed
_CHANGED_PIXEL_BONUS = 2
_SQUARED_ERROR_WEIGHT = 4
_LOSS_SCALE = 10


class TokenizerStage(SupervisedStage):
    """Learns from pairs of a context frame and a later one. Until near the end, it sees only crops of what moved."""

    name = "tokenizer"

    def __init__(
        self,
        network: VideoNetwork,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__(
            network, network.tokenizer, split, options, distractors=distractors, process_group=process_group
        )
        self._min_change = max(_MIN_CHANGE, motion_threshold(split.train))

    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        network = self.network
        count, cells = self._batch_shape(progress)
        batch = self._sample(self._split.train, count, random)
        videos = list(batch.frames.values())
        cameras = self.process_group.integers(random, 0, len(videos), count)
        targets = self.process_group.integers(random, CONTEXT, self._split.train.length, count)
        pairs = np.stack([videos[cameras[clip]][clip, [CONTEXT - 1, targets[clip]]] for clip in range(count)])
        crops = crop_around_motion(
            pairs, random, cells=cells, patch=network.options.patch, process_group=self.process_group
        )
        pasted = self._pasted_count(count, random)
        if pasted:
            self._paste(crops.pairs[:pasted, :1], random)
        positions = network.tokenizer.places[cameras[:, None, None], crops.rows[:, :, None], crops.columns[:, None]]
        return self._loss(frames_to_tensor(crops.pairs, network.device), positions)

    def _validation_loss(self, batch: ClipBatch) -> Loss:
        context_and_last = slice(CONTEXT - 1, None, self.network.options.horizon)
        return self._loss(self.network.frames_of(batch, context_and_last))

    def _batch_shape(self, progress: float) -> tuple[int, tuple[int, int]]:
        """The number of pairs, and the rows and columns of cells in each. The number of cells in all stays level."""
        _, rows, columns = self.network.grid
        crop = (min(rows, _CROP_CELLS), min(columns, _CROP_CELLS))
        if progress <= _CROPPED_SHARE:
            return self._options.tokenizer_batch, crop
        return math.ceil(self._options.tokenizer_batch * math.prod(crop) / (rows * columns)), (rows, columns)

    def _loss(self, pairs: Tensor, positions: Tensor | None = None) -> Loss:
        """An absolute and a squared error of the rebuilt frame, in which pixels that changed weigh more."""
        tokenizer = self.network.tokenizer
        context, truth = pairs.unbind(dim=1)
        digits = tokenizer.encode(pairs)  # the quantised channels of the FSQ tokens
        rebuilt = tokenizer.decode(digits[:, 1], tokenizer.context(context, digits[:, 0], positions))
        errors = (rebuilt - truth).abs()
        weights = 1 + _CHANGED_PIXEL_BONUS * ((truth - context).abs() > self._min_change)
        loss = _LOSS_SCALE * (errors * (1 + _SQUARED_ERROR_WEIGHT * errors) * weights).mean()
        return loss, {"loss": loss, "mae": errors.mean()}


class Crops(NamedTuple):
    """Crops of N pairs of frames, and the rows and the columns of cells that each covers."""

    pairs: np.ndarray  # uint8 (N, 2, H, W, 3)
    rows: np.ndarray
    columns: np.ndarray


def crop_around_motion(
    pairs: np.ndarray,
    random: np.random.Generator,
    *,
    cells: tuple[int, int],
    patch: int,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Crops:
    """Cut whole cells out of (N, 2, H, W, 3) frames, around a random pixel among those that changed most."""
    extra_rows, extra_columns = (-side % patch for side in pairs.shape[2:4])
    if extra_rows or extra_columns:
        pairs = np.pad(pairs, [(0, 0), (0, 0), (0, extra_rows), (0, extra_columns), (0, 0)], mode="edge")
    halved = pairs[:, :, 1::2, 1::2].astype(np.int16)
    change = np.abs(halved[:, 1] - halved[:, 0])
    motion = (change[..., 0] + change[..., 1] + change[..., 2] + 1).astype(np.float32)
    scores = motion**2 * random.random(motion.shape[1:], np.float32)
    centres = np.unravel_index(scores.reshape(len(pairs), -1).argmax(axis=1), scores.shape[1:])

    corners = []
    for centre, count, side in zip(centres, cells, pairs.shape[2:4], strict=True):
        jitter = process_group.shard(random.uniform(-_CROP_JITTER, _CROP_JITTER, len(pairs) * process_group.size))
        first_cell = np.rint(2 * centre / patch - count / 2 + jitter)
        corners.append(first_cell.clip(0, side // patch - count).astype(int))
    tops, lefts = corners
    rows, columns = cells
    crops = [
        pair[:, patch * top : patch * (top + rows), patch * left : patch * (left + columns)]
        for pair, top, left in zip(pairs, tops, lefts, strict=True)
    ]
    return Crops(np.stack(crops), tops[:, None] + np.arange(rows), lefts[:, None] + np.arange(columns))
