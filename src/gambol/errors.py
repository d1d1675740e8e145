"""What a user is told when something is wrong."""

import difflib
import importlib
import logging
import shlex
import sys
from collections.abc import Iterable
from types import ModuleType

__all__ = ["EnvError", "GambolError", "InputError", "Interrupted"]

# Notices are this logger's warnings: things that a user should know, and that stop nothing.
log = logging.getLogger("gambol")
NOTICE = "note: "  # how the command starts one


class GambolError(Exception):
    """A failure whose message is meant for the user. The command exits with 1."""


class InputError(GambolError, ValueError):
    """An option, file or env that cannot be used. The command exits with 2."""


class EnvError(GambolError, RuntimeError):
    """An env raised, or returned something that cannot be learnt from."""


class DivergedError(GambolError):
    """The weights are no longer finite. Resuming would only repeat that."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. The message says how to go on. The command exits with 130."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Build the error for a misspelt name, with the nearest valid one."""
    by_lower = {choice.lower(): choice for choice in valid}
    message = f"unknown {kind} {name[:200]!r}."
    if nearest := difflib.get_close_matches(name[:200].lower(), by_lower, n=1, cutoff=0.5):
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if len(by_lower) <= 12:
        message += f" Choose from: {', '.join(by_lower.values())}."
    return InputError(message)


def install_hint(extra: str) -> str:
    """This environment's pip finds the installed gambol, wherever it came from, and adds only what the extra needs."""
    return f'run: {shlex.quote(sys.executable)} -m pip install "gambol[{extra}]"'


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the {extra!r} extra ({error}); {install_hint(extra)}") from error


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_make_printable)
