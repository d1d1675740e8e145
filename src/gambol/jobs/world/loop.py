"""`world loop`, new or resumed: from opening the env to the report."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from gambol.config.loop import LoopConfig
from gambol.config.options import EnvOptions
from gambol.config.world_resolve import resolve_training
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.stored import stored_source
from gambol.errors import InputError
from gambol.explore import make_noise
from gambol.jobs.resume_command import resume_command
from gambol.jobs.world.rounds import FITTING, LoopJob
from gambol.nets.tensors import checked_device
from gambol.report.loop_progress import LoopDisplay, loop_headline
from gambol.runs.checkpoint import LOOP, Header
from gambol.runs.folder import RunFolder
from gambol.runs.job import Metrics
from gambol.runs.loop import Callback, ResumePoint, Run, Schedule, find_resume_point
from gambol.training.objects import open_distractors
from gambol.world.loop.scene import Scene
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel

_CHECKPOINT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How a loop was started. `env` and `wrappers` are what the user gave now, which may be Python objects."""

    folder: RunFolder
    env: Any = None
    wrappers: Sequence[Wrapper] | None = None
    callbacks: Sequence[Callback] = ()
    quiet: bool = False


def loop(given: Mapping[str, Any], launch: Launch) -> WorldModel:
    """Run a new loop with the `given` options."""
    launch.folder.check_unused()
    for name in ("episodes", "rounds"):
        if launch.folder.file(name).exists():
            raise InputError(f"{launch.folder.path} already holds {name}, which a loop writes. Choose another --out.")
    config = LoopConfig.from_flat(given)
    _check(config)
    wrappers = config.scene.wrappers if launch.wrappers is None else launch.wrappers
    return _run(EnvSource.find(launch.env, config.scene.env_kwargs, wrappers), config, launch, resumed=None)


def resume(changes: Mapping[str, Any], launch: Launch) -> WorldModel:
    """Go on from the newest checkpoint, with every episode that has been written since."""
    folder = launch.folder
    with folder.locked():
        point = find_resume_point(folder)
        header = folder.read_config()
        config = LoopConfig.from_json(header.options, changes)
        if launch.wrappers is None and "wrappers" in changes:
            launch = replace(launch, wrappers=config.scene.wrappers)
        options = EnvOptions(env_kwargs=config.scene.env_kwargs, wrappers=config.scene.wrappers)
        source = stored_source(header.subject, options, launch.env, wrappers=launch.wrappers)
        return _run(source, config, launch, resumed=point, has_new_budget=bool({"steps", "minutes"} & changes.keys()))


def _check(config: LoopConfig) -> None:
    """Refuse now what would otherwise fail only once steps have been spent."""
    checked_device(config.machine.device)
    training = resolve_training(Path(), config.fitting_options(is_last=True), source=None)
    if training.objects.objects is not None:
        open_distractors(training.objects, config.loop.seed)
    if config.loop.noise is not None:
        make_noise(config.loop.noise, shape=(1, 1), seed=0).sample()
    if config.scene.episode_steps <= training.model.horizon:
        raise InputError(f"--episode-steps must be above the horizon, which is {training.model.horizon}")


def _run(
    source: EnvSource, config: LoopConfig, launch: Launch, *, resumed: ResumePoint | None, has_new_budget: bool = False
) -> WorldModel:
    env = source.rendering().make()
    with nullcontext() if source.is_instance else closing(env), using_threads(config.machine):
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"the loop acts in a single env, and {source.name} is a vector env")
        header = Header(LOOP, source.name, config.to_json())
        job = LoopJob(Scene(env, source.name, config.scene), config, header, launch.folder, quiet=launch.quiet)
        if resumed is not None and resumed.path is not None and resumed.checkpoint is not None:
            job.restore(resumed.path, resumed.checkpoint, has_new_budget=has_new_budget)
        return _learn(job, launch, resumed)


def _learn(job: LoopJob, launch: Launch, resumed: ResumePoint | None) -> WorldModel:
    folder = launch.folder
    first_step = job.step
    run = Run(
        folder,
        job.header,
        Schedule(log_steps=0, checkpoint_seconds=_CHECKPOINT_SECONDS),
        callbacks=[partial(_call_after_round, callback) for callback in launch.callbacks],
        resumed=resumed,
        resume_command=partial(resume_command, job.header.subject, job.config.scene.wrappers),
    )
    headline = loop_headline(job.header, job.config, job.scene.view, folder, step=job.step)
    with run.opened():
        display = LoopDisplay(headline, total=job.config.loop.steps, quiet=launch.quiet)
        run.learn(job, show=partial(_show, display, job, folder))
        model = job.model
        assert model is not None
        model.results = _results(job, folder)
        if resumed is not None:
            model.results["resumed_from"] = first_step
        run.finish(model.results, partial(_write_report, job))
    return model


def _results(job: LoopJob, folder: RunFolder) -> dict[str, Any]:
    history = [each.figures for each in job.finished_rounds]
    return {
        "run": str(folder.path),
        "steps": job.step,
        "rounds": len(history),
        "seconds": job.progress.seconds,
        "history": history,
        **job.progress.evaluation,
    }


def _write_report(job: LoopJob, folder: RunFolder) -> None:
    from gambol.report.loop import Practice, write_loop_report  # matplotlib takes a while to import

    practice = None
    if film := job.progress.film:
        with np.load(job.episode_path(film["episode"])) as played, np.load(job.episode_path(film["source"])) as source:
            frames = job.scene.frames_of(played)[1:]
            practice = Practice(frames, goals=job.scene.frames_of(source)[film["goal_times"][: len(frames)]])
    motion_maps = [each.changed / max(1, each.exploring_steps) for each in job.finished_rounds]
    write_loop_report(folder, job.header, _results(job, folder), motion_maps, practice)


def _show(display: LoopDisplay, job: LoopJob, folder: RunFolder, metrics: Metrics, is_last: bool) -> None:
    if "loop/round" in metrics:
        display.end_round(job.rounds[-1].figures)
        if not is_last:
            _write_report(job, folder)
    elif job.progress.phase != FITTING:
        display.update(job.progress.phase, round_number=len(job.rounds), rounds=job.progress.rounds, steps=job.step)


def _call_after_round(callback: Callback, metrics: Metrics) -> Any:
    return callback(metrics) if "loop/round" in metrics else None
