"""Import the code that a name points to: a local file, a module, or the package behind a well-known id."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from gambol.envs import dm_control
from gambol.errors import InputError, import_extra, unknown_name

# For each pattern of ids, these are the module that registers them and the extra that brings it.
KNOWN_IDS = {
    r"MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    r"PointMaze|AntMaze|Fetch|AdroitHand|Hand(Reach|Manipulate)|FrankaKitchen": ("gymnasium_robotics", "robotics"),
    r"gym_pusht/": ("gym_pusht", "pusht"),
    r"ALE/|\w+NoFrameskip-": ("ale_py", "atari"),
}
# A stored config may name these modules, and have them imported without the user's say.
KNOWN_MODULES = {module for module, _ in KNOWN_IDS.values()}


def split_name(name: str) -> tuple[str | None, str]:
    """Split "file.py:factory" or "module:id" into the place and the rest. A plain id has no place."""
    place, colon, rest = name.rpartition(":")
    return (place.strip() if colon else None), rest.strip()


def import_place(place: str) -> ModuleType:
    """Import a Python file, or a module that is installed or lies in the working folder."""
    if place.endswith(".py"):
        return _import_file(Path(os.path.expanduser(place)))
    _add_to_path(Path.cwd())  # The installed command, unlike `python -m`, does not look there.
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {place}: {error}") from error


def import_known_package(env_id: str) -> None:
    """Import the package that registers a well-known id, or say which extra brings it. Other ids are left alone."""
    if env_id.startswith(dm_control.ID_PREFIX):
        dm_control.register_envs(env_id)
    for pattern, (module, extra) in KNOWN_IDS.items():
        if re.match(pattern, env_id):
            import_extra(module, extra, env_id)


def find_callable(module: ModuleType, name: str, kind: str) -> Any:
    """Return a module's function or class. `kind` says what was sought, in the error for a misspelt name."""
    found = getattr(module, name, None)
    if not callable(found):
        public = [key for key in dir(module) if not key.startswith("_") and callable(getattr(module, key, None))]
        raise unknown_name(kind, name, public)
    return found


def accepts(function: Callable[..., Any], name: str, *, via_kwargs: bool = False) -> bool:
    """Tell whether a function has a parameter of this name. With `via_kwargs`, its `**kwargs` count too."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # A compiled function may have no signature.
        return False
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return name in parameters or (via_kwargs and has_kwargs)


def _import_file(path: Path) -> ModuleType:
    """Import a file once. Its module is named after its whole path, so that two files of one name do not clash."""
    if not path.is_file():
        raise InputError(f"found no file {path}")
    path = path.resolve()
    name = f"gambol_user_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        _add_to_path(path.parent)  # The file may import others beside it.
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
