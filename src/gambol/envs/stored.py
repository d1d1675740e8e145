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
    return name != WORLD_ENV and (name.startswith(PYTHON) or split_name(name)[0] not in (None, *KNOWN_MODULES))


def wrappers_need_naming(wrappers: Sequence[str]) -> bool:
    parts = [split_wrapper(wrapper) for wrapper in wrappers]
    return any(place is not None or name in (CUSTOM, *_WRAPPERS_THAT_WRITE) for place, name, _ in parts)


def naming_flags(name: str, wrappers: Sequence[str]) -> list[str]:
    """The flags with which a user vouches for a run's code."""
    flags = ["--env", name] if env_needs_naming(name) else []
    return [*flags, "--wrappers", *wrappers] if wrappers_need_naming(wrappers) else flags


def stored_source(
    name: str,
    options: EnvOptions,
    env: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> EnvSource:
    """The stored env, or the one that the user names, with the stored arguments if it is the same env."""
    if env is None and env_needs_naming(name):
        how = "gambol.resume(env=...), or --env FILE.py:FACTORY" if name.startswith(PYTHON) else f"--env {name}"
        raise InputError(f"this run's env is {name}, and gambol runs no code that only a config names. Pass {how}")
    source = EnvSource(name if env is None else env)
    if wrappers is None:
        wrappers = options.wrappers
        if wrappers_need_naming(wrappers):
            raise InputError(
                f"this run's wrappers are {' '.join(options.wrappers)}, and gambol runs no code that only a config "
                "names. Pass them again with --wrappers"
            )
    same_env = not source.is_instance and is_same_env(source.name, name)
    kwargs = {**(options.env_kwargs if same_env else {}), **(kwargs or {})}
    return EnvSource.find(source.target, kwargs, wrappers, View.of(vars(options)))


def is_same_env(name: str, other: str) -> bool:
    """By the id or the factory, and by its file if both names give one. The file's folder may have moved."""
    (place, short), (other_place, other_short) = (split_name(text.removeprefix(PYTHON)) for text in (name, other))
    return short == other_short and (not place or not other_place or Path(place).stem == Path(other_place).stem)
