"""Reinforcement learning that explores smoothly.

Names are imported at their first use, so that `gambol --help` starts without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gambol.version import __version__ as __version__

__all__ = [
    "Agent",
    "WorldModel",
    "evaluate",
    "evaluate_world",
    "imitate",
    "load",
    "loop_world",
    "record",
    "resume",
    "train",
    "train_world",
    "tune_world",
]
_MODULES = ("envs", "episodes", "errors", "explore", "motion", "objects", "signals", "world")

if TYPE_CHECKING:
    from gambol.api import (
        Agent,
        WorldModel,
        evaluate,
        evaluate_world,
        imitate,
        load,
        loop_world,
        record,
        resume,
        train,
        train_world,
        tune_world,
    )


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("gambol.api"), name)
    if name in _MODULES:
        return importlib.import_module(f"gambol.{name}")
    raise AttributeError(f"module 'gambol' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", *_MODULES]
