"""Running stages within a budget: validation, the best weights, checkpoints and progress."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gambol.config.world import Budget, JobOptions
from gambol.distributed.ranks import find_team
from gambol.errors import DivergedError, log
from gambol.jobs.recorder import crossed
from gambol.jobs.seeds import derive_seeds
from gambol.jobs.stopping import StopRequest
from gambol.nets.tensors import to_arrays
from gambol.report.display import StageDisplay
from gambol.runs.checkpoint import Checkpoint, Header, read_checkpoint, write_checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import MetricsLog
from gambol.storage import DamagedFileError, Tree
from gambol.world.files import Origin, load_weights, world_state
from gambol.world.network import Network
from gambol.world.stages import Metrics, Stage

Callback = Callable[[dict[str, float]], Any]
_CHECKPOINT_SECONDS, _ROW_STEPS, _VALIDATING_SHARE = 60, 20, 0.1


class Planned(NamedTuple):
    make: Callable[[], Stage]
    until: float  # the share of the budget at which it ends


@dataclass
class Progress:
    stage: int = 0
    steps: int = 0
    seconds: float = 0.0
    began: list[float] = field(default_factory=lambda: [0, 0.0])  # the stage, in steps and in seconds
    validations: int = 0  # the stage's last, counted in equal parts of its budget


class Best(NamedTuple):
    loss: float
    weights: Tree | None


class Loop:
    """Each update's randomness comes from the seed and the step, so a checkpoint holds no generator.

    In a team only the leader has a folder, and its clock decides for all.
    """

    def __init__(self, network: Network, origin: Origin, header: Header, job: JobOptions, clips: int) -> None:
        self.network, self.origin, self.header, self.job = network, origin, header, job
        self.progress, self.extras, self.saved_step = Progress(), Tree(), 0
        self._budget, self._clips, self._stored = Budget.of(job), max(2, clips // 2), Tree()
        self.team = find_team()
        self._folder: RunFolder | None = None
        self._metrics: MetricsLog | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        self._stored = checkpoint.components
        self.extras = {name: self._stored[name] for name in self._stored["extras"]}
        self.progress, self.saved_step = Progress(**self._stored["progress"]), checkpoint.step

    def run(
        self, plan: Sequence[Planned], folder: RunFolder | None, callbacks: Sequence[Callback], display: StageDisplay
    ) -> None:
        """It leaves the network with its best weights."""
        self._folder, self._stages, self._stop = folder, len(plan), StopRequest()
        with ExitStack() as stack:
            if folder is not None:
                sizes = self._stored.get("metric_sizes", {})
                self._metrics = stack.enter_context(closing(MetricsLog(folder, self.progress.steps, sizes)))
            if folder is not None or not self.team.leads:
                stack.enter_context(self._stop.listening())
            for planned in plan[self.progress.stage :]:
                self._run_stage(planned, callbacks, display)
                if self._best.weights is not None:
                    load_weights(self.network, self._best.weights)
                self.team.follow(self.network)
                if planned is not plan[-1]:
                    steps, seconds = self.progress.steps, self.progress.seconds
                    self.progress = Progress(self.progress.stage + 1, steps, seconds, [steps, seconds])

    def _run_stage(self, planned: Planned, callbacks: Sequence[Callback], display: StageDisplay) -> None:
        self._stage = stage = planned.make()
        stage.team = self.team
        self.team.follow(self.network)  # also keeps the leader from saving while another still reads the checkpoint
        self._best, progress, rows = self._stored_best(), self.progress, list[Metrics]()
        if "optimizer" in self._stored:
            stage.optimizer.load_state_dict(self._stored.pop("optimizer"))
        self._clock, self._validating = time.monotonic(), 0.0
        if stage.starts_whole and self.team.leads and self._best.weights is None:
            self._write_row([self._validate()])
        self._save()
        done, is_stopping, _ = self._agree(planned, False)
        is_last = done >= 1 and progress.steps > progress.began[0]
        while not is_last:
            random = np.random.default_rng(derive_seeds(self.job.seed, "world", 4, progress.steps))
            own = self._named(stage.update(random, done))
            rows.append(dict(zip(own, self.team.means(list(own.values())), strict=True)))
            if not math.isfinite(rows[-1][f"{stage.name}/grad_norm"]):
                raise DivergedError(f"the {stage.name} diverged at step {progress.steps:,}; lower --learning-rate")
            progress.steps += 1
            self._tick()
            answers = [callback(rows[-1] | {"step": progress.steps}) for callback in callbacks]
            done, is_stopping, is_enough = self._agree(planned, any(each is not None and not each for each in answers))
            is_last = done >= 1 or is_enough
            if is_due := self.team.leads and (is_last or self._validation_is_due(planned)):
                rows.append(self._validate())
            display.update(stage.name, self._spent() / self._budget.total, progress.steps, rows[-2:], is_last)
            is_saving = is_last or is_stopping or self._checkpoint_is_due()
            if is_due or is_saving or progress.steps % _ROW_STEPS == 0:
                self._write_row(rows)
            if is_saving:
                self._save()
            if is_stopping:
                self.team.means([0])  # torchrun ends all ranks once one has left, so the others wait for the save
                raise KeyboardInterrupt

    def _agree(self, planned: Planned, is_enough: bool) -> tuple[float, bool, bool]:
        """The leader's share of the stage that is done, and whether any rank was signalled, or told to end it."""
        team = self.team
        done, signalled, ended = team.means([self._done(planned) * team.size * team.leads, bool(self._stop), is_enough])
        return done, signalled > 0, ended > 0

    def _spent(self) -> float:
        return self.progress.steps if self._budget.is_steps else self.progress.seconds

    def _done(self, planned: Planned) -> float:
        """The share of the stage's budget that is spent."""
        began = self.progress.began[not self._budget.is_steps]
        return (self._spent() - began) / max(planned.until * self._budget.total - began, 1e-9)

    def _tick(self) -> float:
        before, self._clock = self._clock, time.monotonic()
        self.progress.seconds += self._clock - before
        return self._clock - before

    def _validation_is_due(self, planned: Planned) -> bool:
        """A short budget of minutes skips some, rather than spend itself on them."""
        part, before = int(self._done(planned) * self.job.validations), self.progress.validations
        self.progress.validations = part
        can_afford = self._validating <= _VALIDATING_SHARE * (self.progress.seconds - self.progress.began[1])
        return part > before and (self._budget.is_steps or can_afford)

    def _validate(self) -> Metrics:
        found = self._stage.validate(self._clips)
        if found["loss"] < self._best.loss:
            self._best = Best(found["loss"], to_arrays(self.network.state_dict()))
            if self._folder is not None:
                validation = {"stage": self.progress.stage, "loss": found["loss"]}
                write_checkpoint(self._folder.best, self._checkpoint({"validation": validation}))
        self._validating += self._tick()
        return self._named(found, "validation_")

    def _stored_best(self) -> Best:
        """From the file itself, which may be newer than the checkpoint that the run resumes."""
        if self._folder is not None and self._folder.best.exists():
            try:
                stored = read_checkpoint(self._folder.best).components
                if stored["validation"]["stage"] == self.progress.stage:
                    return Best(stored["validation"]["loss"], stored["world"]["weights"])
            except DamagedFileError as error:
                log.warning(f"{error}. The next validation will replace it.")
        return Best(math.inf, None)

    def _named(self, metrics: Metrics, prefix: str = "") -> Metrics:
        return {f"{self._stage.name}/{prefix}{name}": value for name, value in metrics.items()}

    def _write_row(self, rows: list[Metrics]) -> None:
        """Of the means since the last."""
        names = dict.fromkeys(name for row in rows for name in row)
        means = {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
        if self._metrics is not None:
            self._metrics.write(self.progress.steps, means | {"time/time_elapsed": self.progress.seconds})
        rows.clear()

    def _checkpoint_is_due(self) -> bool:
        if self.job.checkpoint_every is None:
            return self._folder is not None and time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        return crossed(self.job.checkpoint_every, self.progress.steps - 1, self.progress.steps)

    def _checkpoint(self, components: Tree) -> Checkpoint:
        world = world_state(self.network, self.origin, is_whole=self.progress.stage == self._stages - 1)
        return Checkpoint(self.header, self.progress.steps, {"world": world} | components)

    def _save(self) -> None:
        if self._folder is not None and self._metrics is not None:
            state: Tree = {"progress": vars(self.progress), "optimizer": self._stage.optimizer.state_dict()}
            state |= self.extras | {"extras": list(self.extras), "metric_sizes": self._metrics.sync()}
            self._folder.write_latest(self._checkpoint(state))
            self.saved_step, self._saved_at = self.progress.steps, time.monotonic()
