"""Config files in TOML, YAML or JSON, as people save them."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gambol.config import mlagents, values
from gambol.config.declare import Option
from gambol.config.options import LAUNCH, OPTIONS
from gambol.config.resolve import Settings, parse_settings, parse_value
from gambol.errors import InputError, log

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
_JSON_STRING = r'"(?:\\.|[^"\\\n])*"'


class _SyntaxError(ValueError):
    def __init__(self, cause: str, line: int | None) -> None:
        super().__init__(cause)
        self.line = line


def read_config_file(name: Any, table: Mapping[str, Option] = OPTIONS | LAUNCH) -> Settings:
    path = Path(parse_value(values.path, name, "config"))
    read = _READERS.get(path.suffix.lower())
    if read is None:
        raise InputError(f"{path}: a config file's name ends in {', '.join(_READERS)}")
    content = _read_text(path)
    try:
        document = read(content) if content.strip() else None
    except _SyntaxError as error:
        raise InputError(f"{path}: {_describe(error, content)}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: values are nested too deeply") from None
    if document is None:
        log.warning(f"{path} sets no options.")
        return {}
    if not isinstance(document, Mapping):
        raise InputError(f"{path}: expected options as keys with values, got a {type(document).__name__}")
    for key, value in document.items():
        if "\ufffd" in f"{key}{value}":
            raise InputError(f"{path}: {key}: the text is neither UTF-8 nor UTF-16; save the file as UTF-8")
    document, from_block = mlagents.split_off(document, str(path)) if "signals" in table else (document, {})
    settings = parse_settings(document.items(), str(path), table)
    for name in from_block.keys() & settings.keys():
        raise InputError(f"{settings[name].origin}: {name} is given twice, here and under reward_signals")
    settings |= from_block
    for key, value in settings["env_kwargs"].value.items() if "env_kwargs" in settings else ():
        if isinstance(value, str) and re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", value):
            log.warning(f"{path}: the env gets {key} as the text {value!r}. Drop the quotes if it is a number.")
    return settings


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: a config file may hold at most {MAX_BYTES // 1024} KB")
    # Bytes of an older code page do no harm in a comment; in a value they are refused later.
    content = raw.decode(json.detect_encoding(raw), errors="replace").lstrip(codecs.BOM_UTF8.decode())
    return re.sub(r"\r\n?", "\n", content).replace("\xa0", " ").rstrip("\x1a")


def _describe(error: _SyntaxError, content: str) -> str:
    lines = content.split("\n")
    if error.line is None or not 1 <= error.line <= len(lines):
        return str(error)
    line = lines[error.line - 1].strip()
    has_comma = re.search(r"[:=]\s*-?\d+,\d", line)
    cause = "a number has a comma: write a decimal point, and no comma between thousands" if has_comma else error
    return f"line {error.line} ({line[:120]}): {cause}"


def _read_toml(content: str) -> Any:
    try:
        return tomllib.loads(content)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        cause = cause.replace("Cannot overwrite a value", "the key is given twice")
        cause = cause.replace("Invalid value", "not a TOML value; text needs quotes, and switches are true or false")
        raise _SyntaxError(cause, int(line[1]) if line else content.count("\n") + 1) from None


def _read_json(content: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"{key} is given twice")
            found[key] = value
        return found

    # Editors allow comments and trailing commas. Their line breaks stay, so that errors name the right line.
    for extra in (r"(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[}\]])"):
        pattern = re.compile(f"({_JSON_STRING})|{extra}", re.DOTALL)
        content = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), content)
    try:
        return json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise _SyntaxError(error.msg, error.lineno) from None


def _read_yaml(content: str) -> Any:
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.comments import TaggedScalar
    from ruamel.yaml.constructor import DuplicateKeyError
    from ruamel.yaml.scalarbool import ScalarBoolean

    remaining = MAX_VALUES

    def plain(node: Any, keys: tuple[str, ...] = ()) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise ValueError(f"its aliases expand to more than {MAX_VALUES:_} values")
        if isinstance(node, TaggedScalar):
            if str(node.tag) != "tag:yaml.org,2002:str":
                raise ValueError(f"the YAML tag {node.tag} is not read")
            return node.value
        if isinstance(node, Mapping):
            return {
                str(key) if len(keys) < 2 else plain(key): plain(value, (*keys, str(key)))
                for key, value in node.items()
            }
        if isinstance(node, list):
            return [plain(item, keys) for item in node]
        if type(node) is str:  # unquoted, so `no` is a switch, as in YAML 1.1
            if len(keys) > 1:  # an env's argument, which no parser will check
                parse_value(values.refuse_decimal_comma, node, ": ".join(keys))
                if node.lower() in values.NONE_WORDS:
                    return None
            return values.TRUTH_WORDS.get(node.lower(), node)
        if isinstance(node, ScalarBoolean):
            return bool(node)
        return str(node) if isinstance(node, str) else node

    yaml = YAML()
    yaml.preserve_quotes = True
    try:
        documents = [document for document in yaml.load_all(content) if document is not None]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = "the key is given twice" if isinstance(error, DuplicateKeyError) else getattr(error, "problem", error)
        raise _SyntaxError(str(cause), mark.line + 1 if mark else None) from None
    if len(documents) > 1:
        raise ValueError(f"expected one YAML document, found {len(documents)}")
    return plain(documents[0]) if documents else None


_READERS: dict[str, Callable[[str], Any]] = {
    ".toml": _read_toml,
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
    ".json": _read_json,
}
