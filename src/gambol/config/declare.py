"""How an option is declared: as a dataclass field that knows its parser and its help."""

from dataclasses import dataclass, field, fields
from typing import Any

from gambol.config.values import Parser


@dataclass(frozen=True)
class Option:
    """What the flags, config files and keywords all know of one option."""

    default: Any
    parse: Parser
    help: str
    needs: str | None  # the key in `resolve.CONDITIONS` under which it applies


def option(default: Any, parse: Parser, help: str, needs: str | None = None) -> Any:
    """Declare a field of a group of options. Each instance gets its own copy of a default that is a dict."""
    metadata = {"option": Option(default, parse, help, needs)}
    return field(default_factory=lambda: default.copy() if isinstance(default, dict) else default, metadata=metadata)


def options_of(group: Any) -> dict[str, Option]:
    """The options of a group, or of its class, by name."""
    return {entry.name: entry.metadata["option"] for entry in fields(group)}


def plain_key(key: object) -> str:
    """A key in any letter case, with dashes or spaces, as options are named."""
    return "_".join(str(key).lower().replace("-", " ").split())
