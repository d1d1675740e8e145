"""Parsers for single values. Each takes text or a typed value, and raises ValueError with the cause."""

import ast
import itertools
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, DecimalException
from pathlib import Path
from typing import Any

from gambol import hub
from gambol.errors import unknown_name

Parser = Callable[[Any], Any]

CUSTOM = "CUSTOM"  # stands in a stored config for a Python object, which cannot be stored
TRUTH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NONE_WORDS = ("none", "null")
_SUFFIXES = {"k": 10**3, "m": 10**6}
_TUPLE = "__tuple__"
_PAIRS = "__pairs__"
_MAX_LAYERS = 16
_MAX_WIDTH = 8192
_MAX_DEVICE_INDEX = 127
_MAX_PORT = 65535
_QUOTED_VALUE_OR_CHARACTER = re.compile(r"""=\s*'(?:\\.|[^'\\])*'|=\s*"(?:\\.|[^"\\])*"|.""", re.DOTALL)


def _decimal(value: Any) -> Decimal:
    """Read a number exactly, so that 0.128k is 128."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(f"expected a number, got {value!r}")
    digits = str(value).strip().lower().replace("−", "-")
    if re.search(r"\d,\d", digits):
        raise ValueError(f"{value!r} has a comma: write a decimal point, and no comma between thousands")
    factor = _SUFFIXES.get(digits[-1:], 1)
    try:
        parsed = Decimal(digits[:-1] if factor > 1 else digits) * factor
    except DecimalException:
        raise ValueError(f"expected a number, got {value!r}") from None
    if not parsed.is_finite():
        raise ValueError(f"expected a finite number, got {value!r}")
    return parsed


def whole(low: int, high: int) -> Parser:
    """A whole number in [low, high], also written as 100_000, 1e5, 100k or 1M."""

    def parse(value: Any) -> int:
        parsed = _decimal(value)
        if not low <= parsed <= high:
            raise ValueError(f"must be from {low:_} to {high:_}, got {value}")
        if parsed != int(parsed):
            raise ValueError(f"expected a whole number, got {value!r}")
        return int(parsed)

    return parse


def real(low: float, high: float = 1e9, *, above: bool = False) -> Parser:
    """A number in [low, high], or in (low, high] if it must be `above` low."""

    def parse(value: Any) -> float:
        parsed = float(_decimal(value))
        if not low <= parsed <= high or (above and parsed == low):
            relation = "above" if above else "at least"
            raise ValueError(f"must be {relation} {low:g} and at most {high:g}, got {value}")
        return parsed

    return parse


def switch(value: Any) -> bool:
    """True or false, also written as yes, no, on, off, 1 or 0."""
    word = str(value).strip().lower()
    if word not in (*TRUTH_WORDS, "0", "1"):
        raise ValueError(f"expected true or false, got {value!r}")
    return TRUTH_WORDS.get(word, word == "1")


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected a name, got {value!r}")
    return value.strip()


def spec(value: Any) -> str:
    """The name of a noise or kernel with its numbers. `gambol.explore` knows which exist."""
    return text(value).upper()


def choice(*names: str) -> Parser:
    """One of `names`, in any letter case, with dashes or underscores."""

    def parse(value: Any) -> str:
        word = "none" if value is None else text(value).lower().replace("-", "_")
        for name in names:
            if name.lower().replace("-", "_") == word:
                return name
        raise unknown_name("value", word, names)

    return parse


def device(value: Any) -> str:
    """A device as torch names it, such as cpu or cuda:1."""
    name, colon, index = text(value).partition(":")
    kind = choice("cpu", "cuda", "mps")(name)
    return f"{kind}:{whole(0, _MAX_DEVICE_INDEX)(index)}" if colon else kind


def path(value: Any) -> str:
    """A path with `~` expanded, or an address on the hub as it is."""
    name = os.fspath(value) if isinstance(value, os.PathLike) else text(value)
    return name if hub.is_address(name) else str(Path(os.path.expanduser(name)))


def output_path(value: Any) -> str:
    """A path to write to."""
    if hub.is_address(value):
        raise ValueError(f"gambol writes nothing to the hub. Give a local path, then `hf upload` it; got {value}")
    return path(value)


def data_path(value: Any) -> Path:
    """The path of episodes to read. Those at an address on the hub are fetched first."""
    return hub.download_data(value) if hub.is_address(value) else Path(path(value))


def absolute_path(value: Any) -> str:
    """A `lasting_place` among the settings after a name, where it may be in quotes."""
    is_quoted = isinstance(value, str) and value.strip()[:1] in ("'", '"')
    return lasting_place(_literal(value) if is_quoted else value)


def lasting_place(value: Any) -> str:
    """A path or a hub's address that means the same from any working folder."""
    return path(value) if hub.is_address(value) else os.path.abspath(path(value))


def optional(parser: Parser) -> Parser:
    """A value, or None, also written as none or null."""

    def parse(value: Any) -> Any:
        is_none = value is None or (isinstance(value, str) and value.strip().lower() in NONE_WORDS)
        return None if is_none else parser(value)

    return parse


def automatic(parser: Parser) -> Parser:
    """A value, or None for gambol to choose one."""
    return lambda value: None if value is None or str(value).strip().lower() == "auto" else parser(value)


def words(value: Any) -> tuple[str, ...]:
    """A list of numbers, also written as text such as "64 64" or "64,64"."""
    items = value if isinstance(value, list | tuple) else [value]
    found = tuple(word for item in items for word in re.findall(r"[^\s,\[\]]+", str(item)))
    if not found:
        raise ValueError("expected at least one number")
    return found


def reals(value: Any) -> tuple[float, ...]:
    """A list of real numbers, in any form that `words` reads."""
    return tuple(map(real(-1e9), words(value)))


def widths(value: Any) -> tuple[int, ...]:
    """The widths of a network's hidden layers."""
    found = words(value)
    if len(found) > _MAX_LAYERS:
        raise ValueError(f"expected at most {_MAX_LAYERS} layer widths, got {len(found)}")
    return tuple(whole(1, _MAX_WIDTH)(word) for word in found)


def axes(value: Any) -> tuple[str, ...]:
    """The OPTION=A,B items of a sweep, also written as a mapping of options to lists."""
    if not isinstance(value, Mapping):
        return names(value)
    listings = {key: ",".join(map(str, items)) if isinstance(items, list) else items for key, items in value.items()}
    return tuple(f"{key}={listing}" for key, listing in listings.items())


def names(value: Any) -> tuple[str, ...]:
    """A list of names, or a single one."""
    return tuple(text(item) for item in (value if isinstance(value, list | tuple) else [value]))


def split_at_commas(listing: str) -> list[str]:
    """Split at the commas outside brackets and outside quoted values."""
    parts = [""]
    depth = 0
    for piece in _QUOTED_VALUE_OR_CHARACTER.findall(listing):
        if piece in ("(", "[", "{"):
            depth += 1
        elif piece in (")", "]", "}"):
            depth -= 1
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def split_arguments(spec: str) -> tuple[str, list[str]]:
    """Split "NAME[:KEY=VALUE,...]" into the name, which may hold colons too, and the items."""
    match = re.fullmatch(r"(?P<name>.*?)(:(?P<items>\s*[\w-]+\s*=.*))?", spec, re.DOTALL)
    assert match is not None
    items = split_at_commas(match["items"]) if match["items"] else []
    for before, item in itertools.pairwise(items):
        if item.isdigit():
            refuse_decimal_comma(f"{before.partition('=')[2].strip()},{item}")
    return match["name"].strip(), items


def refuse_decimal_comma(source: str) -> None:
    """Refuse text such as 9,81, which Python would read as a pair of numbers."""
    if re.fullmatch(r"[-+]?\d+,\d+", source):
        raise ValueError(
            f"{source!r} has a comma: write a decimal point, brackets around a list, or quotes around text"
        )


def _literal(source: str) -> Any:
    """Read a number, list, switch or quoted text. Anything else is plain text."""
    source = source.strip()
    if source.lower() in (*TRUTH_WORDS, *NONE_WORDS):
        return TRUTH_WORDS.get(source.lower())
    refuse_decimal_comma(source)
    for read in (ast.literal_eval, json.loads):
        try:
            return read(source)
        except (ValueError, SyntaxError, RecursionError):
            continue
    return float(source) if source.lstrip("+-") == "inf" else source


def keywords(value: Any, *, literal: bool = True) -> dict[str, Any]:
    """Keyword arguments, from a mapping or from KEY=VALUE items, whose values stay text unless `literal`."""
    if isinstance(value, Mapping):
        return {text(key): from_json(to_json(item)) for key, item in value.items()}
    parsed: dict[str, Any] = {}
    for item in names(value):
        key, equals, source = (part.strip() for part in item.partition("="))
        if not equals or not key:
            raise ValueError(f"expected KEY=VALUE, got {item!r}")
        if key in parsed:
            raise ValueError(f"{key!r} is given twice")
        parsed[key] = _literal(source) if literal else source
    return keywords(parsed)


def to_json(value: Any) -> Any:
    """Make an env's argument storable. Tuples, and keys that are not text, are tagged so that they come back."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        items = [to_json(item) for item in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, Mapping):
        return {_PAIRS: [[to_json(key), to_json(item)] for key, item in value.items()]}
    raise ValueError(f"{value!r} cannot be stored as JSON; pass it inside a function that makes the env")


def options_to_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Make parsed options storable. An option's own tuple needs no tag, since its parser makes one of a list."""
    return {name: to_json(list(value) if isinstance(value, tuple) else value) for name, value in options.items()}


def from_json(value: Any) -> Any:
    """Undo `to_json`."""
    if isinstance(value, dict):
        if isinstance(value.get(_TUPLE), Iterable):
            return tuple(from_json(item) for item in value[_TUPLE])
        if isinstance(value.get(_PAIRS), Iterable):
            return {from_json(key): from_json(item) for key, item in value[_PAIRS]}
        return {key: from_json(item) for key, item in value.items()}
    return [from_json(item) for item in value] if isinstance(value, list) else value


def address(value: Any) -> str:
    """The HOST:PORT of a Ray cluster's head, or auto."""
    found = text(value)
    if found.lower() == "auto":
        return "auto"
    match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})", found)
    if match is None or int(match["port"]) > _MAX_PORT:
        raise ValueError(f"expected HOST:PORT of a Ray cluster's head, such as 10.0.0.1:6379, or auto; got {found!r}")
    return found
