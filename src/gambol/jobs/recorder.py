"""Write a training run into its folder."""

import math
import time
from typing import Any

from gambol.envs.stored import is_same_env
from gambol.errors import log
from gambol.jobs.plan import describe_task
from gambol.jobs.trainer import Trainer
from gambol.learn.evaluation import Evaluation
from gambol.runs.checkpoint import read_checkpoint, write_checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import MetricsLog
from gambol.storage import DamagedFileError

_CHECKPOINT_SECONDS = 60


def crossed(interval: int, before: int, now: int) -> bool:
    """Whether a multiple of `interval` lies in (before, now]. It needs no state, so a resumed run keeps the beat."""
    return interval > 0 and now // interval > before // interval


class Recorder:
    def __init__(self, folder: RunFolder, trainer: Trainer, metric_sizes: dict[str, int] | None) -> None:
        """`metric_sizes` comes from the checkpoint that the run resumes, and is None for a new run."""
        self.folder, self._trainer = folder, trainer
        self._metrics = MetricsLog(folder, trainer.step, metric_sizes or {})
        self._best = self._stored_best()
        self._saved_at, self.saved_step = time.monotonic(), -1 if metric_sizes is None else trainer.step

    def record(self, metrics: dict[str, float], step_before: int, is_last: bool) -> None:
        trainer, watch = self._trainer, self._trainer.config.watch
        score = metrics.get("eval/mean_reward")
        if score is not None and score >= self._best:
            write_checkpoint(self.folder.best, trainer.checkpoint({"evaluation": {"return_mean": score}}))
            self._best = score
        if is_last or score is not None or crossed(watch.log_every, step_before, trainer.step):
            self._metrics.write(trainer.step, metrics)
        overdue = watch.checkpoint_every is None and time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        interval = watch.checkpoint_every or trainer.config.run.steps // 10
        if is_last or overdue or crossed(interval, step_before, trainer.step):
            self.save()

    def save(self) -> None:
        if self.saved_step != self._trainer.step:
            components = self._trainer.training_state() | {"metric_sizes": self._metrics.sync()}
            self.folder.write_latest(self._trainer.checkpoint(components))
            self._saved_at, self.saved_step = time.monotonic(), self._trainer.step

    def finish(self, results: dict[str, Any], evaluation: Evaluation | None) -> None:
        from gambol.report.actions import action_traces
        from gambol.report.page import write_report  # matplotlib takes a while to import

        statistics, policy = self._trainer.statistics, self._trainer.policy
        traces = action_traces(policy, statistics.first_actions, statistics.last_actions, evaluation)
        self.folder.write_summary(results, actions=traces)
        supply = self._trainer.plan.supply
        write_report(self.folder, supply.name, describe_task(supply), self._trainer.config, results, traces)

    def close(self) -> None:
        self._metrics.close()

    def _stored_best(self) -> float:
        """From the file itself, which may be newer than the checkpoint that the run resumes."""
        if not self.folder.best.exists():
            return -math.inf
        try:
            best = read_checkpoint(self.folder.best)
        except DamagedFileError as error:
            log.warning(f"{error}. The next evaluation will replace it.")
            return -math.inf
        options = self._trainer.config.to_json()
        same_task = all(best.header.options.get(name) == options[name] for name in ("env_kwargs", "wrappers"))
        if not (same_task and is_same_env(best.header.subject, self._trainer.plan.supply.name)):
            return -math.inf  # its return was earned elsewhere
        return float(best.components["evaluation"]["return_mean"])
