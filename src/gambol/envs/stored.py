"""The env of a stored run. A config may come from a stranger, so no code runs that only a config names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gambol.config.options import EnvOptions
from gambol.config.values import CUSTOM
from gambol.envs.imports import KNOWN_MODULES, split_name
from gambol.envs.source import PYTHON, EnvSource, Wrapper, split_wrapper
from gambol.envs.view import View
from gambol.errors import InputError

WORLD_ENV = "gambol.world:make_env"  # reads a checkpoint, and runs no code of a user's
_WRAPPERS_THAT_WRITE = ("RecordVideo",)


def env_needs_naming(name: str) -> bool:
    """Tell whether a stored env is a user's code, which runs only if the user names it again."""
    if name == WORLD_ENV:
        return False
    place, _ = split_name(name)
    return name.startswith(PYTHON) or place not in (None, *KNOWN_MODULES)


def wrappers_need_naming(wrappers: Sequence[str]) -> bool:
    """Tell whether any stored wrapper is a user's code or writes files, so that the user must name them again."""
    parts = [split_wrapper(wrapper) for wrapper in wrappers]
    return any(place is not None or name in (CUSTOM, *_WRAPPERS_THAT_WRITE) for place, name, _ in parts)


def naming_flags(name: str, wrappers: Sequence[str]) -> list[str]:
    """Return the flags with which a user allows a run's code to run."""
    flags = []
    if env_needs_naming(name):
        flags += ["--env", name]
    if wrappers_need_naming(wrappers):
        flags += ["--wrappers", *wrappers]
    return flags


def stored_source(
    name: str,
    options: EnvOptions,
    env: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> EnvSource:
    """Return the source of a run's env, or of the `env` that the user names in its place.

    `name` and `options` are the run's. Its stored arguments apply only to the same env, and `kwargs` override them.
    """
    if env is None and not name:
        raise InputError(
            "this policy learnt from data alone, so name the env to play in with --env. "
            "Its errors on held-out episodes are in its run's report."
        )
    if env is None and env_needs_naming(name):
        how = "gambol.resume(env=...), or --env FILE.py:FACTORY" if name.startswith(PYTHON) else f"--env {name}"
        raise InputError(
            f"this run's env is {name}. For safety, gambol runs no code that only a run's files name, so name it "
            f"yourself. Pass {how}"
        )
    source = EnvSource(name if env is None else env)
    if wrappers is None:
        wrappers = options.wrappers
        if wrappers_need_naming(wrappers):
            raise InputError(
                f"this run's wrappers are {' '.join(options.wrappers)}. For safety, gambol runs no code that only a "
                "run's files name. Pass them again with --wrappers"
            )
    kwargs = kwargs or {}
    if not source.is_instance and is_same_env(source.name, name):
        kwargs = {**options.env_kwargs, **kwargs}
    return EnvSource.find(source.target, kwargs, wrappers, View.of(vars(options)))


def is_same_env(name: str, other: str) -> bool:
    """Compare two names by their id or factory, and by their file if both give one. Its folder may have moved."""
    place, short_name = split_name(name.removeprefix(PYTHON))
    other_place, other_short_name = split_name(other.removeprefix(PYTHON))
    if place and other_place and Path(place).stem != Path(other_place).stem:
        return False
    return short_name == other_short_name
