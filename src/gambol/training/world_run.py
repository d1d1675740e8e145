"""A world model's run, new or resumed: its stages on the run loop, and then its evaluation and report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gambol.config.world import MachineOptions
from gambol.config.world_resolve import RunConfig
from gambol.distributed.ranks import find_process_group
from gambol.progress import progress
from gambol.report.display import StageDisplay
from gambol.report.world_headline import world_headline
from gambol.runs.checkpoint import Header
from gambol.runs.folder import RunFolder
from gambol.runs.job import Metrics
from gambol.runs.loop import CHECKPOINT_SECONDS, Callback, ResumePoint, Run, Schedule
from gambol.storage import Tree
from gambol.world.base import WorldNetwork
from gambol.world.evaluation import WorldEvaluator
from gambol.world.files import world_state
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel
from gambol.world.provenance import Provenance
from gambol.world.splits import Split
from gambol.world.training import StagedTraining, StageSpec

_LOG_STEPS = 20

Results = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class WorldLaunch:
    """How a run was started: where it writes, who watches it, and where it goes on from."""

    folder: RunFolder | None  # None without `out`, and on all ranks but the main one
    callbacks: Sequence[Callback] = ()
    quiet: bool = False
    resumed: ResumePoint | None = None  # None for a new run
    has_new_budget: bool = False


class WorldRun:
    """A network that is ready to learn from a split of its data, on this rank's device."""

    def __init__(
        self,
        kind: str,
        config: RunConfig,
        network: WorldNetwork,
        provenance: Provenance,
        split: Split,
        launch: WorldLaunch,
    ) -> None:
        self.process_group = find_process_group()
        network.place(_on_this_rank(config.machine))
        self.network = network
        self.split = split
        self.evaluator = WorldEvaluator(network, split.test, config.metrics)
        self.quiet = launch.quiet or not self.process_group.is_main
        self._config = config
        self._provenance = provenance
        self._launch = launch
        self._header = Header(kind, provenance.data, config.stored_options() | provenance.reading)

    @property
    def stored(self) -> Tree | None:
        """The components of the checkpoint that the run goes on from, if there is one."""
        resumed = self._launch.resumed
        return None if resumed is None or resumed.checkpoint is None else resumed.checkpoint.components

    def learn(self, stages: Sequence[StageSpec], summarize: Callable[[Results], Results] = dict) -> WorldModel:
        """Run the stages, evaluate the result and write the report. `summarize` may add to the evaluation's table."""
        training = self._staged_training(stages)
        first_step = training.progress.steps
        headline = world_headline(training, self.network, self._provenance, self.split, self._launch.folder)
        with using_threads(self._config.machine), self._run_loop(training).opened() as run:
            with StageDisplay(headline, quiet=self.quiet) as display:
                training.learn(run, partial(_show, display, training))
            model = WorldModel(self.network, self._provenance, self._header, training.progress.steps)
            if self.process_group.is_main:
                model.results = self._results(training, summarize)
                if self._launch.resumed is not None:
                    model.results["resumed_from"] = first_step
                run.finish(model.results, partial(self._write_report, model.results))
        return model

    def _staged_training(self, stages: Sequence[StageSpec]) -> StagedTraining:
        training = StagedTraining(
            self.network,
            stages,
            model_state=partial(world_state, self.network, self._provenance),
            header=self._header,
            options=self._config.job,
            validation_clips=max(2, (self._config.metrics.clips or 0) // 2),
            process_group=self.process_group,
        )
        path, checkpoint = self._launch.resumed or ResumePoint()
        if path is not None and checkpoint is not None:
            training.restore(path, checkpoint, has_new_budget=self._launch.has_new_budget)
        return training

    def _run_loop(self, training: StagedTraining) -> Run:
        every = self._config.job.checkpoint_every
        schedule = Schedule(
            log_steps=_LOG_STEPS,
            checkpoint_steps=every or 0,
            checkpoint_seconds=CHECKPOINT_SECONDS if every is None else None,
            averages_metrics=True,
        )
        return Run(
            self._launch.folder,
            self._header,
            schedule,
            callbacks=[partial(_call_with_step, callback, training) for callback in self._launch.callbacks],
            resumed=self._launch.resumed,
            follows=not self.process_group.is_main,
        )

    def _results(self, training: StagedTraining, summarize: Callable[[Results], Results]) -> Results:
        folder = self._launch.folder
        with progress("Evaluating", self.evaluator.clip_count, "clips", quiet=self.quiet) as advance:
            table = self.evaluator.table(advance=advance)
        return {
            "run": None if folder is None else str(folder.path),
            "steps": training.progress.steps,
            "seconds": training.progress.seconds,
            **summarize(table),
            "clips": self.evaluator.clip_count,
        }

    def _write_report(self, results: Results, folder: RunFolder) -> None:
        from gambol.report.world import write_run_report  # matplotlib takes a while to import

        write_run_report(folder, self._header, results, self.evaluator.examples())


def _on_this_rank(machine: MachineOptions) -> MachineOptions:
    """Return the same options, with the device that they mean on this rank."""
    return replace(machine, device=find_process_group().device(machine.device))


def _show(display: StageDisplay, training: StagedTraining, stage: str, metrics: Metrics, is_last: bool) -> None:
    display.update(stage, training.spent / training.budget, training.progress.steps, [metrics], is_last=is_last)


def _call_with_step(callback: Callback, training: StagedTraining, metrics: Metrics) -> Any:
    return callback(metrics | {"step": training.progress.steps})
