"""`train`: the loop, from the first rollout to the closing evaluation."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from gambol.config.resolve import Settings
from gambol.envs.source import PYTHON
from gambol.envs.stored import naming_flags
from gambol.errors import DivergedError, GambolError, InputError, Interrupted
from gambol.jobs.examiner import Examiner
from gambol.jobs.plan import Custom, Plan, make_plan
from gambol.jobs.recorder import Recorder, crossed
from gambol.jobs.signals import signal_flags
from gambol.jobs.stopping import StopRequest
from gambol.jobs.trainer import Trainer
from gambol.policy.agent import Agent
from gambol.policy.files import weights_sha256
from gambol.report.display import Display
from gambol.runs.folder import RunFolder

Callback = Callable[[dict[str, float]], Any]


def train(
    env: Any, settings: Settings, custom: Custom, folder: RunFolder | None, callbacks: Sequence[Callback], quiet: bool
) -> Agent:
    if folder is not None:
        folder.check_unused()
    with Trainer(make_plan(env, settings, custom)) as trainer:
        if folder is None:
            return run(trainer, None, callbacks, quiet)
        with (
            folder.created(trainer.plan.header),
            closing(Recorder(folder, trainer, None)) as recorder,
        ):
            return run(trainer, recorder, callbacks, quiet)


def run(
    trainer: Trainer, recorder: Recorder | None, callbacks: Sequence[Callback], quiet: bool, **more_results: Any
) -> Agent:
    """Train up to the planned steps, evaluate, and write the report."""
    with closing(Examiner(trainer.plan, trainer.policy)) as examiner:
        try:
            with Display(_headline(trainer, recorder), trainer.step, trainer.config.run.steps, quiet) as display:
                _loop(trainer, examiner, recorder, callbacks, display)
            figures, evaluation = examiner.closing()
            seconds = sum(trainer.seconds.values())
            results = {
                "run": None if recorder is None else str(recorder.folder.path),
                "steps": trainer.step,
                "seconds": seconds,
                "steps_per_second": trainer.step / seconds,
                **figures,
                "jitter": trainer.statistics.late_jitter(),
                "weights_sha256": weights_sha256(trainer.policy),
                "preset": trainer.config.run.preset,
                "backend": trainer.backend.name,
                **more_results,
            }
            if recorder is not None:
                recorder.finish(results, evaluation)
        except (KeyboardInterrupt, GambolError) as error:
            if recorder is None or isinstance(error, InputError | DivergedError):
                raise
            command = _resume_command(trainer.plan, recorder.folder)
            how = f"Go on from step {max(0, recorder.saved_step):,} with: {command}"
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(f"Stopped{' and saved' * (recorder.saved_step == trainer.step)}. {how}") from None
            raise type(error)(f"{error}\nThe last checkpoint is whole. {how}") from error.__cause__
    agent = Agent(trainer.policy, trainer.config, trainer.plan.supply.name, trainer.step, trainer.plan.custom.noise)
    agent.results = results
    return agent


def _loop(
    trainer: Trainer, examiner: Examiner, recorder: Recorder | None, callbacks: Sequence[Callback], display: Display
) -> None:
    total, interval, stop = trainer.config.run.steps, examiner.interval, StopRequest()
    with ExitStack() as stack:
        if recorder is not None:
            stack.enter_context(stop.listening())
            recorder.save()
        is_last = trainer.step >= total
        while not is_last:
            before, metrics = trainer.step, trainer.advance()
            is_last = trainer.step >= total
            if is_last and interval:
                metrics |= examiner.periodic()  # part of the closing, so not timed
            elif crossed(interval, before, trainer.step):
                with trainer.timing("eval"):
                    metrics |= examiner.periodic()
            with trainer.timing("log"):
                metrics |= trainer.time_metrics()
                answers = [callback(dict(metrics)) for callback in callbacks]
                is_last |= any(answer is not None and not answer for answer in answers)
                if recorder is not None:
                    recorder.record(metrics, before, is_last)
                display.update(metrics, is_last)
            if stop and recorder is not None:
                recorder.save()
                raise KeyboardInterrupt


def _resume_command(plan: Plan, folder: RunFolder) -> str:
    name, wrappers = plan.supply.name, plan.config.env.wrappers
    if name.startswith(PYTHON) or plan.custom.noise is not None or plan.custom.wrappers or plan.custom.signals:
        return f"gambol.resume({str(folder.path)!r}, ...), giving again what were Python objects"
    cluster = ["--address", address] if (address := plan.config.workers.address) else []
    return folder.resume_command(*naming_flags(name, wrappers), *signal_flags(plan.config), *cluster)


def _headline(trainer: Trainer, recorder: Recorder | None) -> dict[str, str]:
    config, explore = trainer.config, trainer.config.explore
    exploration = f"noise {explore.noise}"
    if trainer.policy.actions.dims:
        prior = "no prior" if explore.prior is None else f"prior {explore.prior} (cond-noise {explore.cond_noise:g})"
        exploration += f", {prior}, std {explore.std}"
    resumed = f", resumed from {trainer.step:,}" if trainer.step else ""
    preset = config.run.preset
    lines = {
        "train": f"{config.run.algo.upper()} on {trainer.plan.supply.name}, {config.run.steps:,} steps{resumed}, "
        f"seed {config.run.seed}",
        "preset": "none, so the general defaults" if preset == "none" else preset,
        "explore": exploration,
        "sees": _what_it_sees(trainer),
        "signals": ", ".join(f"{signal.name} (strength {signal.strength:g})" for signal in trainer.signals),
        "envs": trainer.where,
        "backend": f"{trainer.backend.name} ({trainer.backend_reason})",
    }
    lines["run"] = "" if recorder is None else str(recorder.folder.path)
    return {name: text for name, text in lines.items() if text}


def _what_it_sees(trainer: Trainer) -> str:
    """Empty for a policy that reads only vectors."""
    policy, net, parts = trainer.policy, trainer.config.net, []
    for field in policy.cameras:
        assert field.image is not None
        kind = "an image" if field.counts is None else "a grid of codes"
        parts.append(f"{field.name} as {kind}, {field.image.height}×{field.image.width}×{field.image.channels}")
    return "; ".join([*parts, *([f"its past, through {net.memory_size} {net.memory} units"] if net.memory else [])])
