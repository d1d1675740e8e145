"""Flags, derived from the options. Values stay text here, for the parsers that files and keywords share."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from gambol.config import data, objects, presets, values, world
from gambol.config.declare import Option, options_of
from gambol.config.evaluation import EvalOptions
from gambol.config.options import ALIASES, CHANGEABLE, LAUNCH, OPTIONS, LaunchOptions, train_sections
from gambol.config.signals import signals
from gambol.errors import InputError, unknown_name
from gambol.version import __version__

_LISTS = {
    values.widths: "WIDTH",
    values.names: "NAME",
    values.keywords: "KEY=VALUE",
    signals: "SIGNAL",
    values.words: "SEED",
    values.axes: "OPTION=A,B",
    data.keys: "NAME",
    data.pixel_range: "VALUE",
    data.scales: "SCALE",
}
_ENV_HELP = "a Gymnasium id, MODULE:ID, or FILE.py:FACTORY"
_CONFIG_HELP = "options in TOML, YAML or JSON; flags win over it"
_DATA_HELP = "an npz or video file, a folder of those or of images, or a LeRobot or Minari data set"


class _Parser(argparse.ArgumentParser):
    within: Any = None  # the commands of a group

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Keep(argparse.Action):
    """Keeps each flag with its value, so that the shared parser sees repeats and knows what was typed."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        namespace.given = [*namespace.given, (self.dest, self.const if self.nargs == 0 else value, option_string)]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_options(group: Any, options: dict[str, Option], show_defaults: bool = True) -> None:
    defaults = presets.defaults("ppo", "none", ["continuous"])
    for name, option in options.items():
        default = defaults.get(name, option.default) if option is OPTIONS.get(name) else option.default
        common: dict[str, Any] = {"dest": name, "action": _Keep, "default": argparse.SUPPRESS}
        if option.parse is values.switch:
            on, off = (argparse.SUPPRESS, f"do not {option.help}") if default else (option.help, argparse.SUPPRESS)
            group.add_argument(_flag(name), nargs=0, const=True, help=on, **common)
            group.add_argument(_flag(f"no_{name}"), nargs=0, const=False, help=off, **common)
            continue
        shown = (
            ("x" if name == "size" else " ").join(map(str, default)) if isinstance(default, tuple | dict) else default
        )
        suffix = f" (default: {shown})" if show_defaults and shown not in (None, "") else ""
        common |= (
            {"nargs": "*" if name == "wrappers" else "+", "metavar": _LISTS[option.parse]}
            if option.parse in _LISTS
            else {"metavar": "X"}
        )
        group.add_argument(_flag(name), help=option.help + suffix, **common)
        for alias in (alias for alias, target in ALIASES.items() if target == name and alias[-1] != "_"):
            group.add_argument(_flag(alias), help=argparse.SUPPRESS, **common)


def _command(commands: Any, name: str, argument: str, argument_help: str, summary: str) -> _Parser:
    """`name` is two words for a command within a group, and `argument` may show more arguments after the first."""
    usage = f"gambol {name} {argument} [options]"
    parser = commands.add_parser(name.split()[-1], help=summary, description=summary, usage=usage, allow_abbrev=False)
    parser.set_defaults(given=[], command=name, parser=parser)
    parser.add_argument("target", metavar=argument.split()[0], help=argument_help)
    parser.add_argument("--json", action="store_true", help="print one JSON object; all else goes to standard error")
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    if argument in ("RUN", "RUN_OR_ENV", "RUN ENV"):
        parser.add_argument("--env", help=f"another env, or the run's own if it is local code: {_ENV_HELP}")
    return parser


def build_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    main = _Parser(
        prog="gambol",
        description="Reinforcement learning that explores smoothly.",
        epilog="Try: gambol train Pendulum-v1",
        allow_abbrev=False,
    )
    main.add_argument("--version", action="version", version=f"gambol {__version__}")
    commands = main.add_subparsers(required=True, metavar="COMMAND", prog="gambol")

    train = _command(commands, "train", "ENV", _ENV_HELP, "Train an agent.")
    train.epilog = (
        "These defaults are PPO's. A2C, A3C, images, memory and presets change some; see a run's config.json."
    )
    train.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    _add_groups(train, LaunchOptions)
    for title, options in train_sections().items():
        _add_options(train.add_argument_group(title), options)

    resume = _command(
        commands, "resume", "RUN", "a run's folder, or a sweep's", "Go on with a run; --steps is its new total."
    )
    _add_options(resume, {name: (OPTIONS | LAUNCH)[name] for name in (*CHANGEABLE, "jobs")}, show_defaults=False)
    of_worlds = resume.add_argument_group("Of a world model")
    of_worlds.add_argument("--data", metavar="X", help="where its data is now, if that has moved")
    _add_options(of_worlds, {name: it for name, it in world.CHANGEABLE.items() if name not in CHANGEABLE}, False)

    evaluate = _command(commands, "eval", "RUN", "a run's folder or a saved policy", "Measure a trained agent.")
    evaluate.add_argument("--checkpoint", default="latest", metavar="X", help="latest or best (default: latest)")
    _add_options(evaluate, options_of(EvalOptions) | {name: OPTIONS[name] for name in ("wrappers", "device")})
    _add_data_commands(commands)
    _add_world_commands(commands)
    _add_object_commands(commands)
    _add_result_commands(commands)
    return main, dict(commands.choices)


def _add_data_commands(commands: Any) -> None:
    summary = "Record episodes of a trained agent, or of noise."
    record = _command(commands, "record", "RUN_OR_ENV", f"a run's folder, a saved policy, or {_ENV_HELP}", summary)
    record.add_argument("--checkpoint", metavar="X", help="of a run: latest or best (default: latest)")
    _add_options(record, options_of(data.RecordOptions) | {"wrappers": OPTIONS["wrappers"]})

    inspect = _command(commands, "inspect", "DATA", _DATA_HELP, "Describe a data set of episodes.")
    score = _command(
        commands, "score", "TRUTH PREDICTION...", _DATA_HELP, "Score predicted videos by the motion reward."
    )
    score.add_argument("predictions", nargs="+", metavar="PREDICTION", help="as long as the truth, context included")
    for parser, own in ((inspect, data.InspectOptions), (score, data.ScoreOptions)):
        _add_groups(parser, own, data.DataOptions)


def _add_world_commands(commands: Any) -> None:
    within, model = _group(commands, "world", "Train and use a video world model."), "a run's folder or a saved model"
    train = _command(within, "world train", "DATA", _DATA_HELP, "Train a world model on episodes.")
    train.epilog = "The model's defaults are those of the preset tiny."
    tune = _command(within, "world tune", "RUN [DATA]", model, "Tune a world model with GRPO on the motion reward.")
    evaluate = _command(within, "world eval", "RUN [DATA]", model, "Measure a world model on held-out episodes.")
    plan = _command(within, "world plan", "RUN ENV", model, "Steer an env towards a goal image with a world model.")
    plan.add_argument("other_env", nargs="?", metavar="ENV", help=_ENV_HELP)
    for parser in (tune, evaluate):
        parser.add_argument("data", nargs="?", metavar="DATA", help="other episodes than those of the model's training")
    for parser in (train, tune):
        parser.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    groups = (world.TRAIN_GROUPS, world.TUNE_GROUPS, world.EVAL_GROUPS, world.PLAN_GROUPS)
    for parser, own in zip((train, tune, evaluate, plan), groups, strict=True):
        _add_groups(parser, *own)


def _add_object_commands(commands: Any) -> None:
    within = _group(commands, "objects", "Mine moving objects from video, and paste them into other scenes.")
    mine = _command(within, "objects mine", "DATA", _DATA_HELP, "Cut out what moves, into a file of objects.")
    _add_groups(mine, objects.MineOptions, objects.MiningOptions, data.DataOptions)
    paste = _command(within, "objects paste", "DATA", _DATA_HELP, "Let objects glide across episodes.")
    _add_groups(paste, objects.PasteOptions, data.DataOptions)


def _add_result_commands(commands: Any) -> None:
    summary = "Compare runs, grouped by what differs in their configs."
    report = _command(commands, "report", "RUN...", "a run, a sweep, or a folder of those", summary)
    report.add_argument("more", nargs="*", help=argparse.SUPPRESS)
    report.add_argument("--out", default="comparison.html", metavar="FILE", help="the page (default: comparison.html)")
    export = _command(commands, "export", "RUN --onnx FILE", "a run's folder or a saved policy", "Export a policy.")
    export.add_argument("--onnx", metavar="FILE", help="the graph to write")
    export.add_argument("--checkpoint", default="latest", metavar="X", help="latest or best (default: latest)")


def _group(commands: Any, name: str, summary: str) -> Any:
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.within = parser.add_subparsers(required=True, metavar="COMMAND", prog=f"gambol {name}")
    return parser.within


def _add_groups(parser: _Parser, *groups: Any) -> None:
    for group in groups:
        _add_options(parser.add_argument_group(group.__doc__), options_of(group))


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    main, commands = build_parsers()
    if not argv:
        main.print_help()
        raise SystemExit(0)
    if not argv[0].startswith("-") and argv[0] not in commands:
        raise unknown_name("command", argv[0], commands)
    if (group := commands.get(argv[0])) and group.within:
        if len(argv) == 1:
            group.print_help()
            raise SystemExit(0)
        if not argv[1].startswith("-") and argv[1] not in group.within.choices:
            raise unknown_name(f"{argv[0]} command", argv[1], group.within.choices)
    arguments, rest = main.parse_known_args(argv)
    parser = arguments.parser
    if len(rest) == 1 and not rest[0].startswith("-"):  # argparse gives up on an optional argument at the first flag
        for name in ("data", "other_env") if group and group.within else ():
            if getattr(arguments, name, "") is None:
                setattr(arguments, name, rest.pop())
    if arguments.command == "report" and not any(word.startswith("-") for word in rest):
        arguments.more, rest = arguments.more + rest, []
    if flag := next((word.partition("=")[0] for word in rest if word.startswith("--")), None):
        if arguments.command == "resume" and flag in commands["train"]._option_string_actions:
            raise InputError(f"{flag} cannot change in a resumed run. Start a new one from it with `train --init`.")
        raise unknown_name("option", flag, parser._option_string_actions)
    if rest:
        parser.error(f"unexpected {' '.join(rest)}")
    return arguments
