"""The one loop of every run: stopping, callbacks, metrics, checkpoints, resuming and the report."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gambol.errors import DivergedError, FolderGoneError, GambolError, InputError, Interrupted, OutOfMemoryError
from gambol.runs.best import BestCheckpoint
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.folder import RunFolder
from gambol.runs.job import Job, Metrics, Requests
from gambol.runs.metrics import MetricsLog
from gambol.runs.stopping import StopRequest
from gambol.runs.tracking import Tracker

CHECKPOINT_SECONDS = 60  # the longest time between checkpoints, unless a user sets their steps

Callback = Callable[[Metrics], Any]
Show = Callable[[Metrics, bool], None]  # is given each update's metrics, and whether that update is the last


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When a run writes. Steps are the job's own."""

    log_steps: int
    checkpoint_steps: int = 0  # 0 for no checkpoints by steps
    checkpoint_seconds: float | None = None
    averages_metrics: bool = False  # a row holds the means since the row before, instead of the last update's values


class ResumePoint(NamedTuple):
    """Where a run goes on from. A run that was stopped before its first checkpoint has none, and starts again."""

    path: Path | None = None
    checkpoint: Checkpoint | None = None


def find_resume_point(folder: RunFolder) -> ResumePoint:
    """The newest whole checkpoint of a run. A process that will write to the run holds its lock from here on."""
    has_metrics = folder.metrics.exists() and folder.metrics.stat().st_size > 0
    if folder.has_checkpoint() or has_metrics:
        return ResumePoint(*folder.read_latest())
    return ResumePoint()


def crossed(interval: int, *, before: int, now: int) -> bool:
    """Whether a multiple of `interval` lies in (before, now]. It needs no state, so a resumed run keeps the beat."""
    return interval > 0 and now // interval > before // interval


class Run:
    """Trains one job, or several in turn, and keeps their files.

        with Run(folder, header, schedule).opened() as run:
            run.learn(job)
            run.finish(results, write_report)

    Without a folder nothing is written.

    Args:
        resumed: Where the run goes on from, or None for a new run.
        resume_command: Gives the command with which a user goes on after a stop.
        follows: This process has no folder, but learns beside one that has, and stops when that one has saved.
        tracker: Also gets each row of metrics.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        header: Header,
        schedule: Schedule,
        *,
        callbacks: Sequence[Callback] = (),
        resumed: ResumePoint | None = None,
        resume_command: Callable[[RunFolder], str] = RunFolder.resume_command,
        follows: bool = False,
        tracker: Tracker | None = None,
    ) -> None:
        self.folder = folder
        self._header = header
        self._schedule = schedule
        self._callbacks = callbacks
        self._resumed = resumed
        self._tracker = tracker
        self._resume_command = resume_command
        self._catches_signals = folder is not None or follows
        self._stop = StopRequest()
        self._metrics_log: MetricsLog | None = None
        self._unlogged: list[Metrics] = []
        self._job: Job | None = None
        self._stored = None if resumed is None else resumed.checkpoint
        self._saved_step = None if self._stored is None else self._stored.step
        self._saved_at = time.monotonic()

    @contextmanager
    def opened(self) -> Iterator["Run"]:
        """Create the run's folder, or reopen it. An error or a stop within says how to go on."""
        folder = self.folder
        tracking: AbstractContextManager[None] = nullcontext()
        if self._tracker is not None:
            tracking = self._tracker.opened(folder, self._header, is_resumed=self._resumed is not None)
        if folder is None:
            with tracking:
                yield self
            return
        with ExitStack() as stack:
            if self._resumed is None:
                stack.enter_context(folder.created(self._header))
            else:
                if self._resumed.path not in (None, folder.latest):
                    folder.set_latest_aside()
                folder.write_config(self._header)
            sizes = {} if self._stored is None else self._stored.components.get("metric_sizes", {})
            self._metrics_log = MetricsLog(folder, self._saved_step or 0, sizes)
            stack.enter_context(self._saying_how_to_resume(folder))
            stack.enter_context(tracking)
            yield self

    def learn(self, job: Job, show: Show | None = None) -> Checkpoint | None:
        """Advance the job until it is done or a callback ends it. Returns its best checkpoint, if it has one."""
        is_stored = self._job is None and self._stored is not None
        self._job = job
        best = BestCheckpoint(job, self.folder)
        job.heed(lambda: self.is_asked_to_stop)
        with self.listening():
            if not is_stored:
                self._save(job)
            if job.evaluates_first and best.checkpoint is None:
                self._write_row(job, self._evaluate(job, best))
                self._save(job)
            is_last = job.is_done
            with self._saving_what_is_left(job):
                while not is_last:
                    is_last = self._update(job, best, show)
        return best.checkpoint

    @property
    def is_asked_to_stop(self) -> bool:
        return bool(self._stop)

    def listening(self) -> AbstractContextManager[None]:
        """Take stop signals as requests, as `learn` does. If that runs in another thread, the main one needs this."""
        return self._stop.listening() if self._catches_signals else nullcontext()

    def write_events(self, job: Job) -> None:
        """Give each of the job's new events a row of metrics."""
        for event in job.take_events():
            self._log(event.step, event.metrics)

    def send_results(self, results: dict[str, Any]) -> None:
        """Give the closing figures to the tracker, if there is one."""
        if self._tracker is not None:
            self._tracker.summarize(results)

    def finish(self, results: dict[str, Any], write_report: Callable[[RunFolder], None], **details: Any) -> None:
        """Write the closing figures with any `details` for the report, and then the report."""
        if self.folder is not None:
            self.folder.write_summary(results, **details)
            write_report(self.folder)

    def _update(self, job: Job, best: BestCheckpoint, show: Show | None) -> bool:
        """One turn of the loop. Returns whether it was the last."""
        step_before = job.step
        metrics = job.advance()
        is_evaluated = job.evaluation_is_due()
        if is_evaluated:
            metrics |= self._evaluate(job, best)

        answers = [callback(dict(metrics)) for callback in self._callbacks]
        is_ended = any(answer is not None and not answer for answer in answers)
        requests = job.agree(Requests(stop=bool(self._stop), end=is_ended))
        is_last = job.is_done or requests.end
        if is_last and job.ends_with_best and not is_evaluated:
            metrics |= self._evaluate(job, best)
            is_evaluated = True
        if is_last or requests.stop:
            job.settle()

        self.write_events(job)
        if self.folder is not None or self._tracker is not None:
            is_saving = is_last or requests.stop or self._checkpoint_is_due(job, step_before)
            is_logging = is_last or is_evaluated or crossed(self._schedule.log_steps, before=step_before, now=job.step)
            if is_logging or (is_saving and self._schedule.averages_metrics):
                self._write_row(job, metrics)
            elif self._schedule.averages_metrics:
                self._unlogged.append(metrics)
            if is_saving:
                self._save(job)
        if show is not None:
            show(metrics, is_last)
        if requests.stop:
            job.wait_for_others()
            raise KeyboardInterrupt
        return is_last

    @staticmethod
    def _evaluate(job: Job, best: BestCheckpoint) -> Metrics:
        evaluation = job.evaluate()
        best.consider(evaluation)
        return evaluation.metrics

    def _checkpoint_is_due(self, job: Job, step_before: int) -> bool:
        seconds = self._schedule.checkpoint_seconds
        if seconds is not None and time.monotonic() - self._saved_at > seconds:
            return True
        return crossed(self._schedule.checkpoint_steps, before=step_before, now=job.step)

    def _write_row(self, job: Job, metrics: Metrics) -> None:
        if self._unlogged:
            metrics = _mean_metrics([*self._unlogged, metrics])
            self._unlogged = []
        self._log(job.step, metrics)

    def _log(self, step: int, metrics: Metrics) -> None:
        if self._metrics_log is not None:
            self._metrics_log.write(step, metrics)
        if self._tracker is not None:
            self._tracker.log(step, metrics)

    def _save(self, job: Job) -> None:
        if self.folder is None or self._metrics_log is None:
            return
        job.save_files(self.folder)
        components = job.model_state() | job.state_dict() | {"metric_sizes": self._metrics_log.sync()}
        self.folder.write_latest(Checkpoint(job.header, job.step, components))
        self._saved_step = job.step
        self._saved_at = time.monotonic()

    @contextmanager
    def _saving_what_is_left(self, job: Job) -> Iterator[None]:
        """After a failure, save a job that allows it. Weights that have diverged never replace a good checkpoint."""
        try:
            yield
        except BaseException as error:
            if job.settle() and self._saved_step != job.step and not isinstance(error, DivergedError):
                with suppress(GambolError):  # the first failure is the one to report
                    self.write_events(job)
                    self._save(job)
            raise

    @contextmanager
    def _saying_how_to_resume(self, folder: RunFolder) -> Iterator[None]:
        try:
            yield
        except (InputError, DivergedError, OutOfMemoryError, FolderGoneError):  # resuming would not help
            raise
        except (KeyboardInterrupt, GambolError) as error:
            command = self._resume_command(folder)
            advice = f"Go on from step {self._saved_step or 0:,} with: {command}"
            if isinstance(error, KeyboardInterrupt):
                is_saved = self._job is not None and self._saved_step == self._job.step
                raise Interrupted(f"Stopped and saved. {advice}" if is_saved else f"Stopped. {advice}") from None
            if self._saved_step is not None:
                advice = f"The last checkpoint is whole. {advice}"
            raise type(error)(f"{error}\n{advice}") from error.__cause__


def _mean_metrics(rows: Sequence[Metrics]) -> Metrics:
    """The mean of each metric over the rows that have it. Clocks and counters, under "time/", keep their last value."""
    means = {}
    for tag in dict.fromkeys(tag for row in rows for tag in row):
        values = [row[tag] for row in rows if tag in row]
        means[tag] = values[-1] if tag.startswith("time/") else sum(values) / len(values)
    return means
