"""The control model's stage against distractors: each encoder learns to find a clean frame's points under objects."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.world import TrainOptions
from gambol.episodes import ClipBatch, Clips
from gambol.nets.invariance import heat_map_loss
from gambol.nets.tensors import frames_to_tensor, to_arrays, to_tensors
from gambol.objects.gliding import Distractors
from gambol.runs.job import Metrics
from gambol.storage import Tree
from gambol.world.base import pixels_of
from gambol.world.control.network import ControlNetwork
from gambol.world.control.points import PointEncoder
from gambol.world.metrics import accumulate
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.splits import Split, even_batches, spread_evenly
from gambol.world.stages.base import Stage

_CLEAN_EVERY = 4  # one frame in this many gets no objects
_HEAT_MAP_WEIGHT = 0.2  # beside 1 for the distance between the points
_CLIPS_FOR_COLOURS = 64
_LEAST_CONTRAST = 50  # of 255
_TEACHERS = "teachers"
_VALIDATION_SEED = 0


def moving_colours(network: ControlNetwork, clips: Clips) -> np.ndarray | None:
    """The colours (N, 3) of pixels that differ from the background in some frames, or None if none do."""
    frames = pixels_of(clips.take(spread_evenly(clips, _CLIPS_FOR_COLOURS)))[:, 0]
    backgrounds = 255 * torch.stack([camera.background for camera in network.cameras]).movedim(1, -1).cpu().numpy()
    colours = frames[np.abs(frames - backgrounds).max(axis=-1) > _LEAST_CONTRAST]
    return colours if len(colours) else None


class InvarianceStage(Stage):
    """Distils frozen copies of the encoders, which see clean frames, into the encoders, which see pasted ones.

    The targets must be frozen. An encoder that gave its own targets would learn points that follow nothing, since no
    object can disturb those. `stored` holds the components of the checkpoint that the run goes on from.
    """

    name = "invariance"

    def __init__(
        self,
        network: ControlNetwork,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors,
        stored: Tree | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        encoders = nn.ModuleList(camera.encoder for camera in network.cameras)
        self._teachers = copy.deepcopy(encoders).requires_grad_(requires_grad=False)
        if stored is not None and _TEACHERS in stored:
            self._teachers.load_state_dict(to_tensors(stored[_TEACHERS], network.device))
        super().__init__(
            encoders, learning_rate=options.learning_rate, distractors=distractors, process_group=process_group
        )
        self.network = network
        self._split = split
        self._options = options

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        passes = self._options.accumulate
        totals: Metrics = {}
        for _ in range(passes):
            batch = self._sample(self._split.train, self._options.tokenizer_batch, random)
            losses = self._losses(batch, self.process_group.spawn(random))
            (losses["loss"] / passes).backward()
            accumulate(totals, losses, weight=1 / passes)
        return totals | self._optimizer_step(progress)

    @torch.no_grad()
    def validate(self, count: int) -> Metrics:
        random = np.random.default_rng(_VALIDATION_SEED)
        totals: Metrics = {}
        for batch, share in even_batches(self._split.validation, count=count, batch_size=self.network.frames_at_once):
            accumulate(totals, self._losses(batch, random), weight=share)
        return totals

    def extras(self) -> Tree:
        return super().extras() | {_TEACHERS: to_arrays(self._teachers.state_dict())}

    def _losses(self, batch: ClipBatch, random: np.random.Generator) -> dict[str, Tensor]:
        """The mean losses over the cameras, on one frame of each clip."""
        assert self._distractors is not None
        network = self.network
        clips = pixels_of(batch)
        frames = clips[np.arange(len(clips)), random.integers(clips.shape[1], size=len(clips))]
        map_losses = []
        point_losses = []
        for index, (camera, teacher) in enumerate(zip(network.cameras, self._teachers, strict=True)):
            assert isinstance(teacher, PointEncoder)
            clean = frames[:, index]
            pasted = clean.copy()
            self._distractors.glide_over(pasted[len(pasted) // _CLEAN_EVERY :, None], random)
            with network.autocast():
                targets = teacher.heat_maps(frames_to_tensor(clean, network.device) - camera.background)
                found = camera.encoder.heat_maps(frames_to_tensor(pasted, network.device) - camera.background)
            map_losses.append(heat_map_loss(found, targets))
            point_losses.append((camera.encoder.points_of(found) - teacher.points_of(targets)).abs().mean())
        map_loss = torch.stack(map_losses).mean()
        point_loss = torch.stack(point_losses).mean()
        return {"loss": point_loss + _HEAT_MAP_WEIGHT * map_loss, "point_loss": point_loss, "heat_map_loss": map_loss}
