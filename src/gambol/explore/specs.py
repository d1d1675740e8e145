"""Specs such as PERLIN_0.1: a name and its numbers, joined by underscores."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gambol.config.resolve import parse_value
from gambol.config.values import Parser
from gambol.errors import InputError, unknown_name


class Number(NamedTuple):
    """One number of a spec: its name in messages, its default, and the parser that checks its range."""

    name: str
    default: float
    parse: Parser


class Entry(NamedTuple):
    """What a name stands for: a function that builds the thing, and the numbers that it takes, in order."""

    build: Callable[..., Any]
    numbers: tuple[Number, ...] = ()


def parse_spec(spec: str, table: Mapping[str, Entry], kind: str) -> tuple[Callable[..., Any], list[Any]]:
    """Look a spec up, and return its builder with all of its numbers, defaults filled in."""
    name, *given = (word.strip() for word in spec.upper().split("_"))
    if name not in table:
        raise unknown_name(kind, name, table)
    build, numbers = table[name]
    if len(given) > len(numbers):
        takes = ", ".join(number.name for number in numbers) or "no numbers"
        raise InputError(f"the {kind} {spec!r} has too many numbers: {name} takes {takes}")
    words = [*given, *(number.default for number in numbers[len(given) :])]
    parsed = [
        parse_value(number.parse, word, f"the {number.name} of the {kind} {spec!r}")
        for number, word in zip(numbers, words, strict=True)
    ]
    return build, parsed
