"""Reinforcement learning that explores smoothly.

Names are imported at their first use, so that `gambol --help` starts without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gambol.version import __version__ as __version__

__all__ = ["Agent", "evaluate", "load", "record", "resume", "train"]
_MODULES = ("episodes", "errors", "explore", "motion", "signals")

if TYPE_CHECKING:
    from gambol.api import Agent, evaluate, load, record, resume, train


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("gambol.api"), name)
    if name in _MODULES:
        return importlib.import_module(f"gambol.{name}")
    raise AttributeError(f"module 'gambol' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", *_MODULES]
