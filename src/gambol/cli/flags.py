"""Flags, derived from the options. Values stay text here, for the parsers that files and keywords share."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

from gambol.config import data, values
from gambol.config.algorithms import ALGORITHMS
from gambol.config.declare import Option, options_of
from gambol.config.options import ALIASES, OPTIONS
from gambol.config.signals import signals
from gambol.errors import InputError

DEFAULT_NOTE = " (default: "  # with which an option's help may end, to say what it is if not given
# The parsers of options that take several values, and what `--help` calls one of those.
_LIST_METAVARS = {
    values.widths: "WIDTH",
    values.names: "NAME",
    values.reals: "VALUE",
    values.keywords: "KEY=VALUE",
    signals: "SIGNAL",
    values.words: "SEED",
    values.axes: "OPTION=A,B",
    data.keys: "NAME",
    data.pixel_range: "VALUE",
    data.scales: "SCALE",
    data.pairs: "COLUMN=KEY",
}
# What `--help` calls the value of these options, where the parser does not say enough.
_METAVARS = {
    **dict.fromkeys(("goal", "report", "sheet", "video"), "FILE"),
    **dict.fromkeys(("out", "weights"), "PATH"),
    **dict.fromkeys(("attend_every", "key_pool", "stride"), "N"),
    "demos": "DATA",
    "init": "RUN",
    "real_time": "HZ",
    "top_k": "K",
}


class Parser(argparse.ArgumentParser):
    """A parser that raises `InputError`, and that makes flags of options."""

    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []  # all that it takes, for suggesting the nearest to a misspelt one
        self.within: Any = None  # the subparsers, if it is a group of commands such as `world`
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_argument(self, *names: Any, section: Any = None, **settings: Any) -> argparse.Action:
        """As in argparse. `section` is one of this parser's argument groups to list it under."""
        add = super().add_argument if section is None else section.add_argument
        action = add(*names, **settings)
        self.flags += action.option_strings
        return action

    def add_groups(self, *groups: Any) -> None:
        """Add a section for each dataclass of options, with its docstring as the title."""
        for group in groups:
            self.add_options(options_of(group), section=self.add_argument_group(group.__doc__))

    def add_options(self, options: Mapping[str, Option], *, section: Any = None, show_defaults: bool = True) -> None:
        """Add a flag for each option. What the user gives is collected in the namespace's `given`."""
        training_defaults = ALGORITHMS["ppo"].values(preset="none", traits=["continuous"])
        for name, option in options.items():
            default = training_defaults.get(name, option.default) if option is OPTIONS.get(name) else option.default
            common = {"section": section, "dest": name, "action": _KeepGiven, "default": argparse.SUPPRESS}
            if option.parse is values.switch:
                self._add_switch(name, option, common, is_on=bool(default))
            else:
                self._add_valued(name, option, common, shown_default=_shown(name, default) if show_defaults else "")

    def _add_switch(self, name: str, option: Option, common: dict[str, Any], *, is_on: bool) -> None:
        """Both --NAME and --no-NAME work, and the help shows the one that changes the default."""
        on_help = argparse.SUPPRESS if is_on else option.help
        off_help = f"do not {option.help}" if is_on else argparse.SUPPRESS
        self.add_argument(_flag(name), nargs=0, const=True, help=on_help, **common)
        self.add_argument(_flag(f"no_{name}"), nargs=0, const=False, help=off_help, **common)

    def _add_valued(self, name: str, option: Option, common: dict[str, Any], *, shown_default: str) -> None:
        common = common | {"metavar": _METAVARS.get(name) or _LIST_METAVARS.get(option.parse, "X")}
        if option.parse in _LIST_METAVARS:
            common["nargs"] = "*" if name == "wrappers" else "+"
        text = option.help
        if shown_default and DEFAULT_NOTE not in text:
            text += f"{DEFAULT_NOTE}{shown_default})"
        self.add_argument(_flag(name), help=text, **common)
        for alias, target in ALIASES.items():
            if target == name and not alias.endswith("_"):  # such an alias only avoids a keyword of Python
                self.add_argument(_flag(alias), help=argparse.SUPPRESS, **common)


class _KeepGiven(argparse.Action):
    """Keeps each flag with its value, so that the shared parser sees repeats and knows what was typed."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        namespace.given = [*namespace.given, (self.dest, self.const if self.nargs == 0 else value, option_string)]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _shown(name: str, default: Any) -> str:
    """A default as a user would type it, or nothing."""
    if isinstance(default, tuple | dict):
        separator = "x" if name == "size" else " "
        return separator.join(map(str, default))
    return "" if default is None else str(default)
