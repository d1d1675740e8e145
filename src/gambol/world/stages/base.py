"""What all stages of learning share. Nothing here knows which kind of model it trains."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import nn

from gambol.episodes import ClipBatch, Clips
from gambol.nets.muon import Muon
from gambol.objects.gliding import Distractors
from gambol.runs.job import Metrics
from gambol.storage import Tree
from gambol.world.process_group import ProcessGroup

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.6  # the learning rate falls to 0 over this last share of a stage


class Stage(ABC):
    """Trains one part of a model, with an optimiser and a schedule of the learning rate of its own."""

    name: ClassVar[str]  # the prefix of its metrics
    validates_first: ClassVar[bool] = False  # whether its first weights may be the best, should learning only do harm

    def __init__(
        self,
        trained: nn.Module,
        *,
        learning_rate: float,
        process_group: ProcessGroup,
        distractors: Distractors | None = None,
    ) -> None:
        self.optimizer = Muon(trained)
        self.process_group = process_group
        self._learning_rate = learning_rate
        self._distractors = distractors

    @abstractmethod
    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        """Make one update, with `random` as its only randomness. `progress` is the share of the stage that is done."""

    @abstractmethod
    def validate(self, count: int) -> Metrics:
        """Measure up to `count` validation clips. The best checkpoint has the lowest "loss"."""

    def extras(self) -> Tree:
        """The components of a checkpoint that this stage needs, beside the model and the optimiser."""
        return {} if self._distractors is None else {"objects": self._distractors.cache.state_dict()}

    def _sample(self, clips: Clips, count: int, random: np.random.Generator) -> ClipBatch:
        """Sample this rank's `count` clips. Every stage draws its training clips here.

        In a single process this is the same as `Clips.sample`. That method knows nothing of ranks, which all hold the
        same generator and would get the same clips from it. Here each rank draws the clip numbers for all ranks, and
        reads only its own shard, so that N ranks learn as one process does with N times the batch.
        """
        return clips.take(self.process_group.integers(random, 0, len(clips), count))

    def _optimizer_step(self, progress: float) -> Metrics:
        """Average the gradient over the ranks, and apply it. The learning rate warms up, holds and decays."""
        warm_up = (self.optimizer.steps + 1) / _WARM_UP_STEPS
        decay = max(0, 1 - progress) / _DECAY_SHARE
        learning_rate = min(1, warm_up, decay) * self._learning_rate
        self.process_group.average(self.optimizer.gradient)
        return {"learning_rate": learning_rate, "grad_norm": self.optimizer.step(learning_rate)}
