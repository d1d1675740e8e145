"""What may change when an agent's run is resumed, and what may not."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from gambol.config.options import Config, WatchOptions, WorkerOptions
from gambol.config.resolve import Settings, Task, config_from_json, given_values, why_not_applicable
from gambol.config.signals import Spec, parse_spec
from gambol.config.values import CUSTOM
from gambol.envs.stored import is_same_env, stored_source
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError, log
from gambol.policy.user_encoder import check_encoder_is_named
from gambol.runs.checkpoint import Checkpoint
from gambol.training.fine_tuning import STRUCTURE
from gambol.training.one_env import has_one_env, without_unasked_replay
from gambol.training.setup import Custom, TrainingSetup
from gambol.training.signals import signal_flags

_FIXED = (*STRUCTURE, "algo", "envs", "workers", "noise", "critic_hidden", "demos", "real_time")
# A change in any other option gets a notice.
_HARMLESS = (
    "steps",
    "replay_cap",
    "address",
    "worker_timeout",
    "max_restarts",
    *(entry.name for entry in fields(WatchOptions)),
)


def resumed_setup(env_name: str, config: Config, env: Any, settings: Settings, custom: Custom) -> TrainingSetup:
    """The stored `config` with the user's changes, on the stored env or on `env`."""
    if (config.explore.noise == CUSTOM) != (custom.noise is not None):
        raise InputError(
            "a run resumes with its own noise. If it was trained with a noise object or factory, pass that to "
            "gambol.resume as noise=...; otherwise pass none."
        )
    given = given_values(settings)
    custom = custom.with_named_encoder(settings)
    check_encoder_is_named(config.net.encoder, custom.encoder)
    _check_signals(config, given.get("signals"))
    if config.workers.address is not None and "address" not in given:
        raise InputError(
            "this run's workers were on a cluster. For safety, gambol joins no cluster that only a run's files name. "
            f"Pass --address {config.workers.address}, or --address none for a private Ray"
        )
    for name in given.keys() & {entry.name for entry in fields(WorkerOptions)}:
        cause = why_not_applicable(name, config, Task(env_name, continuous=False))
        if cause is not None:
            raise InputError(f"{settings[name].origin} {cause}")
    if "replay_cap" in given and given["replay_cap"] and config.env.real_time is not None:
        raise InputError(
            f"{settings['replay_cap'].origin} cannot apply to a run in real time, which starts a new episode"
        )
    wrappers = given.get("wrappers") if custom.wrappers is None else custom.wrappers
    source = stored_source(env_name, config.env, env, given.get("env_kwargs"), wrappers)
    is_same = is_same_env(source.name, env_name) and given.get("wrappers", config.env.wrappers) == config.env.wrappers
    config = config.replace(**given | {"env_kwargs": dict(source.kwargs)})
    if source.is_instance and not has_one_env(config):
        config = config.replace(eval_every=0)
    supply = EnvSupply(source.on_device(config.run.device), envs=config.env.envs, native=config.env.vector == "native")
    if not is_same:  # what was safe to replay in a simulator is not on the robot
        config = without_unasked_replay(config, settings, supply)
    return TrainingSetup(config, supply, custom)


def _check_signals(config: Config, given: Sequence[str] | None) -> None:
    if given is None and (flags := signal_flags(config)):
        how = "gambol.resume(signals=[...])" if CUSTOM in flags else shlex.join(flags)
        raise InputError(
            "this run has its own signal. For safety, gambol runs no code that only a run's files name, so name it "
            f"yourself. Pass {how}"
        )
    if given is not None and _without_places(given) != _without_places(config.rewards.signals):
        stored = shlex.join(config.rewards.signals) or "none"
        raise InputError(f"signals cannot change in a resumed run, and this one's are: {stored}")


def _without_places(signals: Sequence[str]) -> list[Spec]:
    """The signals without the places of their classes and demonstrations, which may have moved."""
    return [Spec(spec.name.rpartition(":")[2], spec.settings | {"demos": None}) for spec in map(parse_spec, signals)]


def compare_with_checkpoint(config: Config, path: Path, checkpoint: Checkpoint, *, steps_given: bool) -> None:
    """Refuse options that the checkpoint cannot go on with, and give notice of other changes."""
    before = config_from_json(checkpoint.header.options, str(path)).flat()
    now = config.flat()
    if steps_given and config.run.steps < min(checkpoint.step, before["steps"]):
        raise InputError(
            f"steps is the new total, and the run has already taken {checkpoint.step:,}. Give --steps a higher number."
        )
    _check_signals(config, before["signals"])
    changed = [name for name in now if now[name] != before.get(name)]
    fixed = [name for name in changed if name in _FIXED]
    if fixed:
        raise InputError(f"config.json has been edited, and these cannot change within a run: {', '.join(fixed)}")
    changes = [f"{name} from {before[name]} to {now[name]}" for name in changed if name not in _HARMLESS]
    if changes:
        log.warning(f"Changed since the checkpoint: {'; '.join(changes)}.")
    if "steps" in changed and any(value == "linear" for name, value in now.items() if name.endswith("_schedule")):
        log.warning("The linear schedules now fall towards the new total of steps.")
