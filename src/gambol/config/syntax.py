"""TOML, YAML and JSON text as plain values, with errors that give the line."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

from gambol.config import values
from gambol.config.resolve import parse_value

MAX_VALUES = 100_000
_JSON_STRING = r'"(?:\\.|[^"\\\n])*"'
_JSON_COMMENT = r"(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)"
_JSON_TRAILING_COMMA = r",(?=\s*[}\]])"
_YAML_TEXT_TAG = "tag:yaml.org,2002:str"


class ConfigSyntaxError(ValueError):
    """Text that is not valid in its format. `line` counts from 1, and is None if the parser gives none."""

    def __init__(self, cause: str, line: int | None) -> None:
        super().__init__(cause)
        self.line = line


def _parse_toml(content: str) -> Any:
    try:
        return tomllib.loads(content)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        cause = cause.replace("Cannot overwrite a value", "the key is given twice")
        cause = cause.replace("Invalid value", "not a TOML value; text needs quotes, and switches are true or false")
        raise ConfigSyntaxError(cause, int(line[1]) if line else content.count("\n") + 1) from None


def _parse_json(content: str) -> Any:
    """Editors allow comments and trailing commas. Their line breaks stay, so that errors name the right line."""
    for extra in (_JSON_COMMENT, _JSON_TRAILING_COMMA):
        string_or_extra = re.compile(f"({_JSON_STRING})|{extra}", re.DOTALL)
        content = string_or_extra.sub(lambda match: match[1] or re.sub(r"[^\n]", "", match[0]), content)
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ConfigSyntaxError(error.msg, error.lineno) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key} is given twice")
        found[key] = value
    return found


def _parse_yaml(content: str) -> Any:
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.constructor import DuplicateKeyError

    yaml = YAML()
    yaml.preserve_quotes = True
    try:
        documents = [document for document in yaml.load_all(content) if document is not None]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = "the key is given twice" if isinstance(error, DuplicateKeyError) else getattr(error, "problem", error)
        cause = str(cause).replace(r"found character '\t' that cannot start any token", "YAML needs spaces, not tabs")
        raise ConfigSyntaxError(cause, mark.line + 1 if mark else None) from None
    if len(documents) > 1:
        raise ValueError(f"expected one YAML document, found {len(documents)}")
    return _plain_yaml(documents[0]) if documents else None


def _plain_yaml(document: Any) -> Any:
    """Turn ruamel's nodes into built-in values. Aliases are expanded, up to `MAX_VALUES` in all."""
    from ruamel.yaml.comments import TaggedScalar
    from ruamel.yaml.scalarbool import ScalarBoolean

    remaining = MAX_VALUES

    def plain(node: Any, keys: tuple[str, ...] = ()) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise ValueError(f"its aliases expand to more than {MAX_VALUES:_} values")
        is_argument = len(keys) > 1  # such as an env's, which no option's parser will check
        if isinstance(node, TaggedScalar):
            if str(node.tag) != _YAML_TEXT_TAG:
                raise ValueError(f"the YAML tag {node.tag} is not read")
            return node.value
        if isinstance(node, Mapping):
            return {
                plain(key) if is_argument else str(key): plain(value, (*keys, str(key))) for key, value in node.items()
            }
        if isinstance(node, list):
            return [plain(item, keys) for item in node]
        if type(node) is str:  # unquoted, so `no` is a switch, as in YAML 1.1
            if is_argument:
                parse_value(values.refuse_decimal_comma, node, ": ".join(keys))
                if node.lower() in values.NONE_WORDS:
                    return None
            return values.TRUTH_WORDS.get(node.lower(), node)
        if isinstance(node, ScalarBoolean):
            return bool(node)
        return str(node) if isinstance(node, str) else node

    return plain(document)


PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": _parse_toml,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": _parse_json,
}
