"""`train`: wire a trainer to the run loop, from the first rollout to the report."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

from gambol.config.options import Config
from gambol.config.resolve import Settings
from gambol.envs.source import PYTHON
from gambol.envs.stored import naming_flags
from gambol.policy.agent import Agent
from gambol.policy.files import weights_sha256
from gambol.policy.user_encoder import encoder_flags
from gambol.report.display import Display
from gambol.runs.folder import RunFolder
from gambol.runs.loop import CHECKPOINT_SECONDS, Callback, ResumePoint, Run, Schedule
from gambol.training.headline import headline
from gambol.training.one_env import has_one_env
from gambol.training.setup import Custom, TrainingSetup, describe_task, make_setup
from gambol.training.signals import signal_flags
from gambol.training.trainer import Trainer

_CHECKPOINTS_PER_RUN = 10


def train(
    env: Any,
    settings: Settings,
    custom: Custom,
    folder: RunFolder | None,
    callbacks: Sequence[Callback],
    *,
    quiet: bool,
) -> Agent:
    """Train a new agent. Without a folder nothing is written."""
    if folder is not None:
        folder.check_unused()
    with Trainer(make_setup(env, settings, custom)) as trainer:
        return run_training(trainer, folder, callbacks=callbacks, quiet=quiet)


def run_training(
    trainer: Trainer,
    folder: RunFolder | None,
    *,
    callbacks: Sequence[Callback],
    quiet: bool,
    resumed: ResumePoint | None = None,
) -> Agent:
    """Train up to the planned steps, evaluate, and write the report."""
    setup = trainer.setup
    config = trainer.config
    first_step = trainer.step
    run = Run(
        folder,
        trainer.header,
        _schedule(config),
        callbacks=callbacks,
        resumed=resumed,
        resume_command=partial(_resume_command, setup),
        tracker=trainer.tracker,
    )
    with run.opened(), closing(trainer.placement):  # after a stop, a robot should not wait for the tracker
        with Display(headline(trainer, folder), first_step, config.run.steps, quiet=quiet) as display, run.listening():
            trainer.placement.drive(partial(run.learn, trainer, show=display.update))
        if run.is_asked_to_stop:  # too late for the last update to notice
            raise KeyboardInterrupt
        figures, evaluation = trainer.closing_evaluation()
        trainer.placement.close()  # nor for the report
        run.write_events(trainer)
        trainer.info_statistics.warn_of_unseen_keys()
        seconds = trainer.stopwatch.total
        results = {
            "run": None if folder is None else str(folder.path),
            "steps": trainer.step,
            "seconds": seconds,
            "steps_per_second": trainer.step / seconds,
            **figures,
            **trainer.statistics.recent_figures(),
            **trainer.placement.figures(),
            "jitter": trainer.statistics.late_jitter(),
            "weights_sha256": weights_sha256(trainer.policy),
            "preset": config.run.preset,
            "backend": trainer.algorithm.backend.name,
        }
        if has_one_env(config):
            results["evaluation_steps"] = trainer.evaluator.steps
        if resumed is not None:
            results["resumed_from"] = first_step
        run.send_results(results)
        if folder is not None:
            from gambol.report.actions import action_traces
            from gambol.report.page import write_report  # matplotlib takes a while to import

            statistics = trainer.statistics
            traces = action_traces(trainer.policy, statistics.first_actions, statistics.last_actions, evaluation)
            task = describe_task(setup.supply)
            run.finish(
                results,
                write_report=lambda folder: write_report(folder, setup.supply.name, task, config, results, traces),
                actions=traces,
            )
    agent = Agent(trainer.policy, config, setup.supply.name, trainer.step, setup.custom.noise)
    agent.results = results
    return agent


def _schedule(config: Config) -> Schedule:
    watch = config.watch
    if watch.checkpoint_every is not None:
        return Schedule(log_steps=watch.log_every, checkpoint_steps=watch.checkpoint_every)
    return Schedule(
        log_steps=watch.log_every,
        checkpoint_steps=config.run.steps // _CHECKPOINTS_PER_RUN,
        checkpoint_seconds=config.spec.checkpoint_seconds or CHECKPOINT_SECONDS,
    )


def _resume_command(setup: TrainingSetup, folder: RunFolder) -> str:
    """How to go on with this run. Code that only its config names must be named again."""
    name = setup.supply.name
    custom = setup.custom
    has_objects = custom.noise is not None or custom.wrappers or custom.signals or callable(custom.encoder)
    if name.startswith(PYTHON) or has_objects:
        return f"gambol.resume({str(folder.path)!r}, ...), giving again what were Python objects"
    flags = [*naming_flags(name, setup.config.env.wrappers), *signal_flags(setup.config)]
    flags += encoder_flags(setup.config.net.encoder)
    if setup.config.workers.address:
        flags += ["--address", setup.config.workers.address]
    return folder.resume_command(*flags)
