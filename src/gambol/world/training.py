"""Stages of learning as jobs of the run loop, within one budget. Nothing here knows which kind of model it trains."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from torch import nn

from gambol.config.world import JobOptions
from gambol.errors import DivergedError, InputError
from gambol.nets.tensors import to_tensors
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.job import Evaluation, Job, Metrics, Requests
from gambol.runs.loop import Run
from gambol.runs.seeds import derive_seeds
from gambol.storage import Tree, expecting_contents
from gambol.world.process_group import ProcessGroup
from gambol.world.stages import Stage

_MAX_VALIDATION_SHARE = 0.1  # of a budget of minutes
_SEED_WORDS = 4
_MIN_STAGE_BUDGET = 1e-9  # for a stage that begins when its share is already spent

ShowStage = Callable[[str, Metrics, bool], None]  # takes the stage's name, an update's metrics and whether it is last


class ModelState(Protocol):
    """Gives a checkpoint's component "world", whose "weights" are the network's."""

    def __call__(self, *, is_whole: bool) -> Tree: ...


class StageSpec(NamedTuple):
    """A stage that is made when its turn comes, so that only one optimiser is in memory."""

    make: Callable[[], Stage]
    ends_at: float  # a share of the whole budget


@dataclass
class Progress:
    """How far a run has got. A checkpoint stores it under these names."""

    stage: int = 0
    steps: int = 0
    seconds: float = 0.0
    began: list[float] = field(default_factory=lambda: [0, 0.0])  # the steps and seconds at the start of the stage
    validations: int = 0  # when the stage was last validated, counted in equal parts of its budget

    def start_next_stage(self) -> None:
        self.stage += 1
        self.began = [self.steps, self.seconds]
        self.validations = 0


class StagedTraining:
    """Trains a network in stages, each of which ends with the weights that did best in its validations.

    Each update's randomness comes from the seed and the step, so a checkpoint holds no generator.
    """

    def __init__(
        self,
        network: nn.Module,
        stages: Sequence[StageSpec],
        *,
        model_state: ModelState,
        header: Header,
        options: JobOptions,
        validation_clips: int,
        process_group: ProcessGroup,
    ) -> None:
        self.network = network
        self.header = header
        self.options = options
        self.validation_clips = validation_clips
        self.process_group = process_group
        self.progress = Progress()
        self._stages = stages
        self._model_state = model_state
        self._stored_optimizer: Tree | None = None

    @property
    def counts_steps(self) -> bool:
        """Whether the budget is in steps. Otherwise it is in seconds."""
        return self.options.steps is not None

    @property
    def budget(self) -> float:
        return self.options.steps or 60 * (self.options.minutes or 0)

    @property
    def spent(self) -> float:
        return self.progress.steps if self.counts_steps else self.progress.seconds

    @property
    def stage_share_done(self) -> float:
        """The share of the present stage's budget that is spent."""
        steps_at_start, seconds_at_start = self.progress.began
        start = steps_at_start if self.counts_steps else seconds_at_start
        end = self._stages[self.progress.stage].ends_at * self.budget
        return (self.spent - start) / max(end - start, _MIN_STAGE_BUDGET)

    def model_state(self) -> Tree:
        return {"world": self._model_state(is_whole=self.progress.stage == len(self._stages) - 1)}

    def restore(self, path: Path, checkpoint: Checkpoint, *, has_new_budget: bool) -> None:
        """Go on from a checkpoint, whose weights the network already has."""
        with expecting_contents(path):
            self.progress = Progress(**checkpoint.components["progress"])
            self._stored_optimizer = checkpoint.components["optimizer"]
        if has_new_budget and self.budget < self.spent:
            spent = f"{self.progress.steps:,} steps in {self.progress.seconds / 60:.3g} minutes"
            raise InputError(
                f"the budget is the new total, and the run has already taken {spent}. Give higher --steps or --minutes."
            )

    def learn(self, run: Run, show: ShowStage) -> None:
        """Run the stages that are left."""
        for index in range(self.progress.stage, len(self._stages)):
            if index > self.progress.stage:
                self.progress.start_next_stage()
            self._learn_stage(self._stages[index].make(), run, show)

    def _learn_stage(self, stage: Stage, run: Run, show: ShowStage) -> None:
        # This also keeps the main rank from saving while another rank still reads the checkpoint.
        self.process_group.broadcast_weights(self.network)
        if self._stored_optimizer is not None:
            stage.optimizer.load_state_dict(self._stored_optimizer)
            self._stored_optimizer = None
        best = run.learn(StageJob(stage, self), partial(show, stage.name))
        if best is not None:
            device = next(self.network.parameters()).device
            self.network.load_state_dict(to_tensors(best.components["world"]["weights"], device))
        self.process_group.broadcast_weights(self.network)


class StageJob(Job):
    """One stage as a job of the run loop. Among several ranks, the main one validates, and its clock decides."""

    ties_replace_best = False

    def __init__(self, stage: Stage, training: StagedTraining) -> None:
        self.header = training.header
        self.step = training.progress.steps
        self.evaluates_first = stage.validates_first and training.process_group.is_main
        self.ends_with_best = training.process_group.is_main
        self._stage = stage
        self._training = training
        self._progress = training.progress
        self._process_group = training.process_group
        self._clock = time.monotonic()
        self._validation_seconds = 0.0
        self._share_done = 0.0  # as all ranks have agreed
        self.agree(Requests(stop=False, end=False))

    @property
    def is_done(self) -> bool:
        """Every stage gets at least one update, however little of the budget is left."""
        steps_at_start, _ = self._progress.began
        return self._share_done >= 1 and self.step > steps_at_start

    def advance(self) -> Metrics:
        """Make one update, and return its metrics as means over the ranks."""
        seeds = derive_seeds(self._training.options.seed, "world", count=_SEED_WORDS, step=self.step)
        own = self._stage.update(np.random.default_rng(seeds), self._share_done)
        metrics = dict(zip(own, self._process_group.means(list(own.values())), strict=True))
        if not math.isfinite(metrics["grad_norm"]):
            raise DivergedError(f"the {self._stage.name} diverged at step {self.step:,}; lower --learning-rate")
        self.step += 1
        self._progress.steps = self.step
        self._tick()
        return self._tagged(metrics)

    def evaluation_is_due(self) -> bool:
        """Validations divide the stage evenly. A short budget of minutes skips some, not to be spent on them."""
        share_done = self._training.stage_share_done
        if not self._process_group.is_main or share_done >= 1:  # the run loop asks for the last one itself
            return False
        last_part = self._progress.validations
        self._progress.validations = int(share_done * self._training.options.validations)
        _, seconds_at_start = self._progress.began
        can_afford = self._validation_seconds <= _MAX_VALIDATION_SHARE * (self._progress.seconds - seconds_at_start)
        return self._progress.validations > last_part and (self._training.counts_steps or can_afford)

    def evaluate(self) -> Evaluation:
        """Validate the stage. The run loop keeps the highest score, so the score is minus the loss."""
        metrics = self._stage.validate(self._training.validation_clips)
        self._validation_seconds += self._tick()
        return Evaluation(
            metrics=self._tagged(metrics, prefix="validation_"),
            score=-metrics["loss"],
            components={"validation": {"stage": self._progress.stage, "loss": metrics["loss"]}},
        )

    def model_state(self) -> Tree:
        return self._training.model_state()

    def state_dict(self) -> Tree:
        extras = self._stage.extras()
        state = {"progress": asdict(self._progress), "optimizer": self._stage.optimizer.state_dict()}
        return state | extras | {"extras": list(extras)}

    def stored_score(self, checkpoint: Checkpoint) -> float | None:
        """The losses of different stages cannot be compared."""
        validation = checkpoint.components["validation"]
        return -validation["loss"] if validation["stage"] == self._progress.stage else None

    def agree(self, requests: Requests) -> Requests:
        """All ranks take the main one's progress, and act on a request that any of them has had."""
        share_done = self._training.stage_share_done * self._process_group.size if self._process_group.is_main else 0.0
        self._share_done, stops, ends = self._process_group.means([share_done, requests.stop, requests.end])
        return Requests(stop=stops > 0, end=ends > 0)

    def wait_for_others(self) -> None:
        self._process_group.barrier()  # torchrun ends all ranks once one has left

    def _tick(self) -> float:
        """Count the time since the last tick towards the budget, and return it."""
        now = time.monotonic()
        elapsed = now - self._clock
        self._clock = now
        self._progress.seconds += elapsed
        return elapsed

    def _tagged(self, metrics: Metrics, *, prefix: str = "") -> Metrics:
        tagged = {f"{self._stage.name}/{prefix}{name}": value for name, value in metrics.items()}
        return tagged | {"time/time_elapsed": self._progress.seconds}
