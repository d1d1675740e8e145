"""Writes reference.md from the command's own parser: `python docs/reference.py`."""

import argparse
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gambol.cli.about import ABOUT
from gambol.cli.flags import Parser
from gambol.cli.parser import build_parsers

HEAD = """# Reference

This page lists every command and option, as `gambol COMMAND --help` prints them. Every command also takes `--json` to
print its results as one JSON object, `--quiet` to print no progress, and `--traceback` to show where an error came
from. In a config file and in Python, `--n-steps` is written `n_steps`, and so on.
`docs/reference.py` writes this page.
"""
COMMON = ("help", "json", "quiet", "traceback")
TABLE_HEAD = ("| Option | Meaning |", "|---|---|")
LONGEST_REPEATED_TABLE = 2  # in rows; a longer one is given once, and linked to after that
CODE_OR_FLAG = re.compile(r"`[^`]*`|--[a-z][a-z-]*")


def commands(parsers: Mapping[str, Parser]) -> Iterator[Parser]:
    for parser in parsers.values():
        yield from commands(parser.within.choices) if parser.within else [parser]


def row(action: argparse.Action) -> str:
    name = action.option_strings[0] if action.option_strings else action.metavar
    meaning = CODE_OR_FLAG.sub(lambda found: f"`{found[0].strip('`')}`", str(action.help))
    return f"| `{name}` | {meaning} |"


def tables(parser: Parser) -> dict[str, list[str]]:
    """The rows of each group of options, by its title. argparse's own groups are joined, and have none."""
    found: dict[str, list[str]] = {}
    for group in parser._action_groups:
        title = str(group.title) if str(group.title)[0].isupper() else ""
        for action in group._group_actions:
            if action.help != argparse.SUPPRESS and action.dest not in COMMON:
                found.setdefault(title, []).append(row(action))
    return found


def page() -> str:
    parts = [HEAD]
    first_seen_in: dict[tuple[str, ...], str] = {}
    for parser in commands(build_parsers()[1]):
        about = ABOUT[parser.prog]
        examples = "\n".join(about.examples)
        parts.append(f"## {parser.prog}\n\n`{parser.usage}`\n\n{about.summary} {about.details}\n")
        parts.append(f"```text\n{examples}\n```\n")
        for title, rows in tables(parser).items():
            first = first_seen_in.setdefault(tuple(rows), parser.prog)
            if title and first != parser.prog and len(rows) > LONGEST_REPEATED_TABLE:
                parts.append(f"**{title}**: as for [`{first}`](#{first.replace(' ', '-')}).\n")
                continue
            if title:
                parts.append(f"**{title}**\n")
            parts.append("\n".join([*TABLE_HEAD, *rows]) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
