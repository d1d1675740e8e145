"""What all commands share: reading their flags, importing torch, and the outcome to print."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gambol.config import values
from gambol.config.declare import options_of
from gambol.config.resolve import Setting, Settings, parse_group, parse_value
from gambol.errors import GambolError, InputError

_REPEATABLE = ("env_kwargs", "wrappers", "signals", "sweep", "camera", "state", "goal", "env_keys", "log_info")


class Outcome(NamedTuple):
    """What a command has found: `results` for --json, and `text` otherwise."""

    results: dict[str, Any]
    text: str
    failure: GambolError | None = None  # reported after the results


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, which would go through torch's many lasting objects again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def given_flags(arguments: Namespace) -> Settings:
    """The flags that were typed, with their values unparsed. Some that take a list may be repeated."""
    given: Settings = {}
    for name, value, flag in arguments.given:
        if name not in given:
            given[name] = Setting(value, flag)
        elif name in _REPEATABLE:
            given[name] = Setting(given[name].value + value, flag)
        else:
            raise InputError(f"{flag}: {name} is given twice")
    return given


def group_of(kind: Any, given: Settings) -> Any:
    """Parse those of the given flags that belong to one group of options."""
    names = options_of(kind)
    return parse_group(kind, {name: setting.value for name, setting in given.items() if name in names})


def table(lines: dict[str, str]) -> str:
    """One line for each label, with the texts aligned."""
    width = max(map(len, lines))
    return "\n".join(f"{label:{width}}  {text}" for label, text in lines.items())


def columns(rows: list[list[str]]) -> str:
    """Align rows of cells, with the first column flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)


def parse_path(name: str) -> Path:
    """The path of a DATA argument. Data on the hub is fetched first."""
    return parse_value(values.data_path, name, "the data's path")
