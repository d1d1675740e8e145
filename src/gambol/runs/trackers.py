"""The clients of the experiment trackers, behind one interface. Each finds its server by its own settings."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

DEFAULT_PROJECT = "gambol"
_STEP = "env_steps"


class TrackedRun(NamedTuple):
    """Where a tracker keeps a run. None stands for what it has yet to choose."""

    project: str | None
    id: str | None


class Client(ABC):
    """Starts a tracked run, or goes on with the one that `wanted` gives the id of.

    Attributes:
        tracked: The project and the id with which to go on later.
    """

    tracked: TrackedRun

    @abstractmethod
    def __init__(self, module: ModuleType, wanted: TrackedRun, *, name: str, config: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def summarize(self, step: int, figures: Mapping[str, float]) -> None:
        """Store the closing figures."""
        self.log(step, {f"results/{key}": value for key, value in figures.items()})

    @abstractmethod
    def finish(self, error: BaseException | None) -> None:
        """Send what is left, and mark the run as ended, by `error` if there was one."""


class WandbClient(Client):
    """W&B drops a row whose own step is not the highest yet, so the env steps are a metric that serves as the axis."""

    def __init__(self, module: ModuleType, wanted: TrackedRun, *, name: str, config: Mapping[str, Any]) -> None:
        self._run = module.init(
            project=wanted.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
            id=wanted.id,
            resume="allow" if wanted.id else None,
            name=os.environ.get("WANDB_NAME") or name,
            reinit="create_new",  # which leaves a user's own run alone
            settings=module.Settings(console="off"),
        )
        self._run.config.update(dict(config), allow_val_change=True)
        self._run.define_metric("*", step_metric=_STEP)
        self.tracked = TrackedRun(self._run.project, self._run.id)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({_STEP: step, **metrics})

    def finish(self, error: BaseException | None) -> None:
        self._run.finish(exit_code=0 if error is None else 1)


class MlflowClient(Client):
    """MLflow's parameters cannot change, so an option that a resumed run has changed becomes a tag."""

    def __init__(self, module: ModuleType, wanted: TrackedRun, *, name: str, config: Mapping[str, Any]) -> None:
        self._entities = module.entities
        self._client = module.MlflowClient()
        project = wanted.project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
        if wanted.id is None:
            run = self._client.create_run(self._experiment_id(module, project), run_name=name)
        else:
            run = self._client.get_run(wanted.id)
            self._client.update_run(wanted.id, status="RUNNING")
        self.tracked = TrackedRun(project, run.info.run_id)
        texts = {key: str(value) for key, value in config.items()}
        stored = run.data.params
        self._client.log_batch(
            self.tracked.id,
            params=[self._entities.Param(key, text) for key, text in texts.items() if key not in stored],
            tags=[self._entities.RunTag(key, text) for key, text in texts.items() if stored.get(key, text) != text],
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        milliseconds = int(1000 * time.time())
        entries = [
            self._entities.Metric(re.sub(r"[^\w/. -]", "_", tag), float(value), milliseconds, step)
            for tag, value in metrics.items()
        ]
        self._client.log_batch(self.tracked.id, metrics=entries)

    def finish(self, error: BaseException | None) -> None:
        failure = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        self._client.set_terminated(self.tracked.id, status="FINISHED" if error is None else failure)

    def _experiment_id(self, module: ModuleType, project: str) -> str:
        """The runs of a sweep start together, so another may create the experiment at the same moment."""
        experiment = self._client.get_experiment_by_name(project)
        if experiment is None:
            try:
                return str(self._client.create_experiment(project))
            except module.MlflowException:
                experiment = self._client.get_experiment_by_name(project)
                if experiment is None:
                    raise
        return str(experiment.experiment_id)


class TrackioClient(Client):
    """Trackio goes on with the newest run of a name, so each run's name ends in a few random letters."""

    def __init__(self, module: ModuleType, wanted: TrackedRun, *, name: str, config: Mapping[str, Any]) -> None:
        self.tracked = TrackedRun(wanted.project or DEFAULT_PROJECT, wanted.id or f"{name}-{os.urandom(3).hex()}")
        self._run = module.init(
            project=self.tracked.project,
            name=self.tracked.id,
            config=dict(config),
            resume="allow",
            embed=False,
            capture_console=False,
        )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=step)

    def finish(self, error: BaseException | None) -> None:
        self._run.finish()


# Each name is also that of the client's module, and of the extra that installs it.
CLIENTS: dict[str, type[Client]] = {"wandb": WandbClient, "mlflow": MlflowClient, "trackio": TrackioClient}
