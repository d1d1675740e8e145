"""`resume`: go on from a run's newest whole checkpoint."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from gambol.config.options import CHANGEABLE, OPTIONS, Config, WatchOptions, WorkerOptions
from gambol.config.resolve import CONDITIONS, Settings, Task, config_from_json, given_values
from gambol.config.signals import Spec, parse_spec
from gambol.config.values import CUSTOM
from gambol.envs.stored import is_same_env, stored_source
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError, log
from gambol.jobs.plan import STRUCTURE, Custom, Plan
from gambol.jobs.recorder import Recorder
from gambol.jobs.signals import signal_flags
from gambol.jobs.train import Callback, run
from gambol.jobs.trainer import Trainer
from gambol.policy.agent import Agent
from gambol.runs.checkpoint import Checkpoint
from gambol.runs.folder import RunFolder

_HARMLESS = (
    "steps",
    "replay_cap",
    "address",
    "worker_timeout",
    "max_restarts",
    *(entry.name for entry in fields(WatchOptions)),
)


def resume(
    folder: RunFolder, env: Any, settings: Settings, custom: Custom, callbacks: Sequence[Callback], quiet: bool
) -> Agent:
    for name, setting in settings.items():
        if name not in CHANGEABLE:
            raise InputError(f"{setting.origin} cannot change in a resumed run. Start a new one from it with --init.")
    _, env_name, options = folder.read_config()
    with folder.locked():
        stored = _newest_checkpoint(folder)
        plan = _plan(env_name, config_from_json(options, str(folder.config)), env, settings, custom)
        with closing(plan.supply):
            if stored is not None:
                _compare(plan.config, *stored, steps_given="steps" in settings)
            if not is_same_env(plan.supply.name, env_name):
                log.warning(f"The run began on {env_name}, and goes on with {plan.supply.name}.")
            with Trainer(plan, stored) as trainer:
                if stored is not None and stored[0] != folder.latest:
                    folder.set_latest_aside()
                folder.write_config(plan.header)
                sizes = None if stored is None else stored[1].components.get("metric_sizes", {})
                with closing(Recorder(folder, trainer, sizes)) as recorder:
                    return run(trainer, recorder, callbacks, quiet, resumed_from=trainer.step)


def _newest_checkpoint(folder: RunFolder) -> tuple[Path, Checkpoint] | None:
    """None for a run that has not begun."""
    has_begun = folder.has_checkpoint() or (folder.metrics.exists() and folder.metrics.stat().st_size > 0)
    return folder.read_latest() if has_begun else None


def _plan(env_name: str, config: Config, env: Any, settings: Settings, custom: Custom) -> Plan:
    if (config.explore.noise == CUSTOM) != (custom.noise is not None):
        raise InputError("a run resumes with its own noise: pass noise=... to gambol.resume only if it was an object")
    given = given_values(settings)
    _check_signals(config, given.get("signals"))
    if config.workers.address is not None and "address" not in given:
        raise InputError(
            "this run's workers were on a cluster, and gambol joins none that only a config names. "
            f"Pass --address {config.workers.address}, or --address none for a private Ray"
        )
    for name in given.keys() & {entry.name for entry in fields(WorkerOptions)}:
        is_met, cause = CONDITIONS[OPTIONS[name].needs or ""]
        if not is_met(config, Task(env_name, False)):
            raise InputError(f"{settings[name].origin} {cause}")
    wrappers = given.get("wrappers") if custom.wrappers is None else custom.wrappers
    source = stored_source(env_name, config.env, env, given.get("env_kwargs"), wrappers)
    config = config.replace(**given | {"env_kwargs": dict(source.kwargs)})
    if source.is_instance:
        config = config.replace(eval_every=0)
    return Plan(config, EnvSupply(source, config.env.envs, config.env.vector == "native"), custom)


def _check_signals(config: Config, given: Sequence[str] | None) -> None:
    if given is None and (flags := signal_flags(config)):
        how = "gambol.resume(signals=[...])" if CUSTOM in flags else shlex.join(flags)
        raise InputError(f"this run has its own signal, and gambol runs no code that only a config names. Pass {how}")
    if given is not None and _wherever(given) != _wherever(config.rewards.signals):
        stored = shlex.join(config.rewards.signals) or "none"
        raise InputError(f"signals cannot change in a resumed run, and this one's are: {stored}")


def _wherever(signals: Sequence[str]) -> list[Spec]:
    """Without the places of their classes and demonstrations, which may have moved."""
    return [Spec(spec.name.rpartition(":")[2], spec.settings | {"demos": None}) for spec in map(parse_spec, signals)]


def _compare(config: Config, path: Path, checkpoint: Checkpoint, steps_given: bool) -> None:
    before, now = config_from_json(checkpoint.header.options, str(path)).flat(), config.flat()
    if steps_given and config.run.steps < min(checkpoint.step, before["steps"]):
        raise InputError(f"steps is the new total, and the run has already taken {checkpoint.step:,}")
    changed = [name for name in now if now[name] != before[name]]
    _check_signals(config, before["signals"])
    if fixed := [name for name in changed if name in (*STRUCTURE, "algo", "envs", "workers", "noise")]:
        raise InputError(f"config.json has been edited, and these cannot change within a run: {', '.join(fixed)}")
    if telling := [f"{name} from {before[name]} to {now[name]}" for name in changed if name not in _HARMLESS]:
        log.warning(f"Changed since the checkpoint: {'; '.join(telling)}.")
    if "steps" in changed and "linear" in (config.learn.lr_schedule, config.learn.clip_schedule):
        log.warning("The linear schedules now fall towards the new total of steps.")
