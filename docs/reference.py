"""Writes reference.md from the command's own parser: `python docs/reference.py`."""

import argparse
from pathlib import Path

from gambol.cli.about import ABOUT
from gambol.cli.parser import build_parsers

HEAD = """# Reference

Every command and option, as `gambol COMMAND --help` prints them. `docs/reference.py` writes this page. All also take
`--json`, `--quiet` and `--traceback`. In a config file and in Python, an option has the same name without its dashes.
"""
COMMON = ("help", "json", "quiet", "traceback")


def commands(parsers):
    for parser in parsers.values():
        yield from commands(parser.within.choices) if parser.within else [parser]


def page():
    parts, seen = [HEAD], {}
    for parser in commands(build_parsers()[1]):
        about = ABOUT[parser.prog]
        examples = "\n".join(about.examples)
        parts += [f"## {parser.prog}\n", f"`{parser.usage}`\n", f"{about.summary} {about.details}\n"]
        parts.append(f"```text\n{examples}\n```\n")
        rows, same = ["| Option | Meaning |", "|---|---|"], []
        for group in parser._action_groups:
            shown = (
                each for each in group._group_actions if each.help != argparse.SUPPRESS and each.dest not in COMMON
            )
            own = tuple(f"| `{(each.option_strings or [each.metavar])[0]}` | {each.help} |" for each in shown)
            if len(own) > 2 and seen.setdefault(own, parser.prog) != parser.prog:
                same.append(f"| *{group.title}* | As for `{seen[own]}` |")
            elif own:
                rows += [f"| *{group.title}* | |"] * group.title[0].isupper() + list(own)
        parts.append("\n".join(rows + same) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
