"""What the video model's two supervised stages share: gradient accumulation, validation and pasted distractors."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.world import TrainOptions
from gambol.episodes import ClipBatch
from gambol.objects.gliding import Distractors
from gambol.runs.job import Metrics
from gambol.world.metrics import accumulate
from gambol.world.network import VideoNetwork
from gambol.world.process_group import ProcessGroup
from gambol.world.splits import Split, even_batches
from gambol.world.stages.base import Stage

Loss = tuple[Tensor, dict[str, Tensor]]  # what to minimise, and what to log


class SupervisedStage(Stage):
    """Minimises a loss on clips. A subclass makes that loss."""

    def __init__(
        self,
        network: VideoNetwork,
        trained: nn.Module,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors | None,
        process_group: ProcessGroup,
    ) -> None:
        super().__init__(
            trained, learning_rate=options.learning_rate, distractors=distractors, process_group=process_group
        )
        self.network = network
        self._split = split
        self._options = options

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        """Accumulate the gradients of several batches, and take one step."""
        passes = self._options.accumulate
        totals: Metrics = {}
        for _ in range(passes):
            with self.network.autocast():
                loss, logged = self._training_loss(random, progress)
            (loss / passes).backward()
            accumulate(totals, logged, weight=1 / passes)
        return totals | self._optimizer_step(progress)

    @torch.no_grad()
    def validate(self, count: int) -> Metrics:
        totals: Metrics = {}
        for batch, share in even_batches(self._split.validation, count=count, batch_size=self.network.clips_at_once):
            with self.network.autocast():
                _, logged = self._validation_loss(batch)
            accumulate(totals, logged, weight=share)
        return totals

    @abstractmethod
    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        """The loss on a batch that is drawn from the training clips."""

    @abstractmethod
    def _validation_loss(self, batch: ClipBatch) -> Loss:
        """The loss on these clips, with no randomness."""

    def _pasted_count(self, count: int, random: np.random.Generator) -> int:
        """How many clips of a batch get distractors. On average, half stay clean."""
        if self._distractors is None:
            return 0
        return (count + int(random.integers(2))) // 2

    def _paste(self, contexts: np.ndarray, random: np.random.Generator) -> None:
        """Paste distractors onto (N, frames, H, W, 3) contexts, which may be crops. Targets are never pasted."""
        assert self._distractors is not None
        self._distractors.glide_over(contexts, self.process_group.spawn(random), size=self.network.layout.size)
