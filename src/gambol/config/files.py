"""Config files in TOML, YAML or JSON, as people save them."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gambol.config import mlagents, values
from gambol.config.declare import Option
from gambol.config.options import LAUNCH, OPTIONS
from gambol.config.resolve import Settings, parse_settings, parse_value
from gambol.config.syntax import PARSERS, ConfigSyntaxError
from gambol.errors import InputError, log

MAX_BYTES = 256 * 1024
_MAX_QUOTED_LENGTH = 120
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


def read_config_file(name: Any, table: Mapping[str, Option] | None = None) -> Settings:
    """Read and check a file's settings. `table` has the options that it may set, which are `train`'s if unset."""
    table = OPTIONS | LAUNCH if table is None else table
    path = Path(parse_value(values.path, name, "config"))
    document = _read_document(path)
    if document is None:
        log.warning(f"{path} sets no options.")
        return {}
    from_mlagents: Settings = {}
    if "signals" in table:
        document, from_mlagents = mlagents.split_off(document, str(path))
    settings = parse_settings(document.items(), str(path), table)
    for option in from_mlagents:
        if option in settings:
            raise InputError(f"{settings[option].origin}: {option} is given twice, here and under reward_signals")
    if "env_kwargs" in settings:
        for key, value in settings["env_kwargs"].value.items():
            if isinstance(value, str) and _NUMBER.fullmatch(value):
                log.warning(f"{path}: the env gets {key} as the text {value!r}. Drop the quotes if it is a number.")
    return settings | from_mlagents


def _read_document(path: Path) -> Mapping[Any, Any] | None:
    """The file's keys and values, or None if it has none."""
    parse = PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path}: a config file's name ends in {', '.join(PARSERS)}")
    content = _read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # text from a web page is indented with these
    try:
        document = parse(content) if content.strip() else None
    except ConfigSyntaxError as error:
        raise InputError(f"{path}: {_describe(error, content)}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: values are nested too deeply") from None
    if document is None:
        return None
    if not isinstance(document, Mapping):
        raise InputError(f"{path}: expected options as keys with values, got a {type(document).__name__}")
    for key, value in document.items():
        if "\N{REPLACEMENT CHARACTER}" in f"{key}{value}":  # in a comment, bytes of an old code page do no harm
            raise InputError(f"{path}: {key}: the text is neither UTF-8 nor UTF-16; save the file as UTF-8")
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: a config file may hold at most {MAX_BYTES // 1024} KB")
    return io.TextIOWrapper(io.BytesIO(raw), encoding=json.detect_encoding(raw), errors="replace").read()


def _describe(error: ConfigSyntaxError, content: str) -> str:
    """The error with the line that it is on. Parsers misname a decimal comma, so that is looked for here."""
    lines = content.split("\n")
    if error.line is None or not 1 <= error.line <= len(lines):
        return str(error)
    line = lines[error.line - 1].strip()
    has_comma = re.search(r"[:=]\s*-?\d+,\d", line)
    cause = "a number has a comma: write a decimal point, and no comma between thousands" if has_comma else error
    return f"line {error.line} ({line[:_MAX_QUOTED_LENGTH]}): {cause}"
