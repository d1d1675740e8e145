"""The commands, and the arguments that each takes."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gambol.cli.about import ABOUT
from gambol.cli.flags import DEFAULT_NOTE, Parser
from gambol.config import data, imitation, loop, objects, world
from gambol.config.declare import Option, options_of
from gambol.config.evaluation import EvalOptions
from gambol.config.options import CHANGEABLE, LAUNCH, OPTIONS, LaunchOptions, train_sections
from gambol.errors import InputError, unknown_name
from gambol.version import __version__

_ENV_FORMS = "a Gymnasium id, MODULE:ID to import a module first, or FILE.py:FUNCTION for a function that makes the env"
_ENV_HELP = f"the env: {_ENV_FORMS}"
_OTHER_ENV_HELP = (
    "an env to use in place of the run's; if the run's env is your own code, name it again here, since gambol runs "
    f"no code that only a run's folder names. Give {_ENV_FORMS}"
)
_CONFIG_HELP = "a TOML, YAML or JSON file of options, with these flags' names as keys; a flag overrides the file"
_DATA_FORMS = "an npz or video file, a folder of those or of images, or a LeRobot, Minari, zarr or robomimic data set"
_DATA_HELP = f"the episodes to read: {_DATA_FORMS}"
_POLICY_HELP = "a run's folder or a saved policy"
_MODEL_HELP = "the folder of a world model's run, or a saved world model"
_ENCODER_HELP = "if the policy was trained with your own --encoder, name it again here, as FILE.py:NAME"
_CHECKPOINT_HELP = "which of a run's checkpoints to use: latest or best (default: latest, or best for a world model)"
# These options mean something else to a command that starts from a run than to `train`.
_HELP_FOR_A_RUN = {
    "steps": "the new total of env steps, or of gradient updates for an imitation or a world model, counting those "
    "already done (default: as first planned)",
    "minutes": "the new total of minutes, counting those already spent (default: as first planned)",
    "wrappers": "wrappers to use in place of the run's, given as for `gambol train`; the flag alone means none",
    "encoder": _ENCODER_HELP,
    "signals": "the run's reward signals again, if one is your own code or its demonstrations have moved",
    "checkpoint_every": "env steps between checkpoints, or gradient updates for an imitation or a world model",
}


def build_parsers() -> tuple[Parser, dict[str, Parser]]:
    """The main parser, and the parser of each command or group of commands by its name."""
    main = Parser(prog="gambol", description=ABOUT["gambol"].description())
    main.add_argument("--version", action="version", version=f"gambol {__version__}")
    commands = main.add_subparsers(required=True, metavar="COMMAND", prog="gambol")
    _add_agent_commands(commands)
    _add_data_commands(commands)
    _add_world_commands(commands)
    _add_object_commands(commands)
    _add_result_commands(commands)
    return main, dict(commands.choices)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. A misspelt command or flag is answered with the nearest valid one."""
    main, commands = build_parsers()
    _check_command(argv, main, commands)
    arguments, rest = main.parse_known_args(argv)
    rest = _take_late_positionals(arguments, rest)
    for word in rest:
        if word.startswith("--"):
            flag, _, _ = word.partition("=")
            if arguments.command == "resume" and flag in commands["train"].flags:
                raise InputError(f"{flag} cannot change in a resumed run. Start a new one from it with `train --init`.")
            raise unknown_name("option", flag, arguments.parser.flags)
    if rest:
        arguments.parser.error(f"unexpected {' '.join(rest)}")
    return arguments


def _check_command(argv: Sequence[str], main: Parser, commands: dict[str, Parser]) -> None:
    """Print the help if no command is named, and refuse an unknown one."""
    if not argv:
        main.print_help()
        raise SystemExit(0)
    if not argv[0].startswith("-") and argv[0] not in commands:
        raise unknown_name("command", argv[0], commands)
    group = commands.get(argv[0])
    if group is None or group.within is None:
        return
    if len(argv) == 1:
        group.print_help()
        raise SystemExit(0)
    if not argv[1].startswith("-") and argv[1] not in group.within.choices:
        raise unknown_name(f"{argv[0]} command", argv[1], group.within.choices)


def _take_late_positionals(arguments: argparse.Namespace, rest: list[str]) -> list[str]:
    """Take optional positional arguments that follow a flag, which argparse leaves over. Returns what is still left."""
    if any(word.startswith("-") for word in rest):
        return rest
    if arguments.command == "report":
        arguments.more = arguments.more + rest
        return []
    name = {"world tune": "data", "world eval": "data", "world plan": "other_env"}.get(arguments.command)
    if name is not None and len(rest) == 1 and getattr(arguments, name) is None:
        setattr(arguments, name, rest[0])
        return []
    return rest


def _add_agent_commands(commands: Any) -> None:
    train = _add_command(
        commands, "train", "ENV", target_help=f"{_ENV_HELP}; or a world model's folder, to train inside it"
    )
    train.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    train.add_groups(LaunchOptions)
    for title, options in train_sections().items():
        train.add_options(options, section=train.add_argument_group(title))

    imitate = _add_command(commands, "imitate", "DATA", target_help=_DATA_HELP)
    imitate.add_argument(
        "--env", help=f"an env whose spaces the policy takes, and in which it is evaluated at the end: {_ENV_FORMS}"
    )
    imitate.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    imitate.add_groups(world.OutOptions, *imitation.GROUPS)

    resume = _add_command(commands, "resume", "RUN", target_help="the folder of a run or of a sweep")
    resume.add_argument("--env", help=_OTHER_ENV_HELP)
    resume.add_options(_for_a_run(OPTIONS | LAUNCH, (*CHANGEABLE, "jobs")), show_defaults=False)
    section = resume.add_argument_group("Only for an imitation or a world model")
    resume.add_argument("--data", section=section, metavar="PATH", help="where the run's data is now, if it has moved")
    world_options = _for_a_run(world.CHANGEABLE, [name for name in world.CHANGEABLE if name not in CHANGEABLE])
    resume.add_options(world_options, section=section, show_defaults=False)

    evaluate = _add_command(commands, "eval", "RUN", target_help=_POLICY_HELP)
    evaluate.add_argument("--env", help=_OTHER_ENV_HELP)
    evaluate.add_argument("--checkpoint", metavar="NAME", help=_CHECKPOINT_HELP)
    evaluate.add_options(options_of(EvalOptions) | _for_a_run(OPTIONS, ("wrappers", "device", "encoder")))
    evaluate.add_groups(world.GoalOptions)


def _add_data_commands(commands: Any) -> None:
    record = _add_command(
        commands,
        "record",
        "RUN_OR_ENV",
        target_help=f"a run's folder or a saved policy to act with, or an env to act in at random: {_ENV_FORMS}",
    )
    record.add_argument("--env", help=_OTHER_ENV_HELP)
    record.add_argument("--checkpoint", metavar="NAME", help=_CHECKPOINT_HELP)
    record.add_argument("--encoder", metavar="NAME", help=_ENCODER_HELP)
    record.add_options(options_of(data.RecordOptions) | {"wrappers": OPTIONS["wrappers"]})
    record.add_groups(world.GoalOptions)

    inspect = _add_command(commands, "inspect", "DATA", target_help=_DATA_HELP)
    inspect.add_groups(data.InspectOptions, data.DataOptions)

    score = _add_command(commands, "score", "TRUTH PREDICTION...", target_help=f"the true episodes: {_DATA_FORMS}")
    score.add_argument(
        "predictions",
        nargs="+",
        metavar="PREDICTION",
        help="predicted episodes, in any of those formats and as long as the true ones, including the --context frames",
    )
    score.add_groups(data.ScoreOptions, data.DataOptions)


def _add_world_commands(commands: Any) -> None:
    group = _add_group(commands, "world")
    other_data_help = "episodes to use in place of the data that the model was trained on"

    train = _add_command(group, "world train", "DATA", target_help=_DATA_HELP)
    train.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    train.add_groups(*world.TRAIN_GROUPS)

    tune = _add_command(group, "world tune", "RUN [DATA]", target_help=_MODEL_HELP)
    tune.add_argument("data", nargs="?", metavar="DATA", help=other_data_help)
    tune.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    tune.add_groups(*world.TUNE_GROUPS)

    evaluate = _add_command(group, "world eval", "RUN [DATA]", target_help=_MODEL_HELP)
    evaluate.add_argument("data", nargs="?", metavar="DATA", help=other_data_help)
    evaluate.add_groups(*world.EVAL_GROUPS)

    plan = _add_command(group, "world plan", "RUN ENV", target_help=_MODEL_HELP)
    plan.add_argument("--env", help="another way to give ENV")
    plan.add_argument("other_env", nargs="?", metavar="ENV", help=f"the env to control: {_ENV_FORMS}")
    plan.add_groups(*world.PLAN_GROUPS)

    rounds = _add_command(group, "world loop", "ENV", target_help=_ENV_HELP)
    rounds.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    rounds.add_groups(world.OutOptions, *loop.GROUPS)
    section = rounds.add_argument_group("The model, as in `world train --kind control`")
    rounds.add_options(loop.MODEL, section=section, show_defaults=False)


def _add_object_commands(commands: Any) -> None:
    group = _add_group(commands, "objects")
    mine = _add_command(group, "objects mine", "DATA", target_help=_DATA_HELP)
    mine.add_groups(objects.MineOptions, objects.MiningOptions, data.DataOptions)

    paste = _add_command(group, "objects paste", "DATA", target_help=_DATA_HELP)
    paste.add_groups(objects.PasteOptions, data.DataOptions)


def _add_result_commands(commands: Any) -> None:
    report = _add_command(
        commands,
        "report",
        "RUN...",
        target_help="one or more folders, each a run, a sweep, or a folder that holds those",
    )
    report.add_argument("more", nargs="*", help=argparse.SUPPRESS)
    report.add_argument(
        "--out", default="comparison.html", metavar="FILE", help="the HTML page to write (default: comparison.html)"
    )

    export = _add_command(commands, "export", "RUN --onnx FILE", target_help=_POLICY_HELP)
    export.add_argument("--onnx", metavar="FILE", help="the ONNX file to write")
    export.add_argument("--encoder", metavar="NAME", help=_ENCODER_HELP)
    export.add_argument(
        "--checkpoint",
        default="latest",
        metavar="NAME",
        help="which of a run's checkpoints to export: latest or best (default: latest)",
    )


def _for_a_run(table: Mapping[str, Option], names: Sequence[str]) -> dict[str, Option]:
    """These options of a table, worded for a command that starts from a run, whose own values are the defaults."""
    options = {}
    for name in names:
        without_default, _, _ = table[name].help.partition(DEFAULT_NOTE)
        options[name] = replace(table[name], help=_HELP_FOR_A_RUN.get(name, without_default))
    return options


def _add_group(commands: Any, name: str) -> Any:
    """Add a word that commands follow, such as `world`. Returns the subparsers to add those to."""
    about = ABOUT[f"gambol {name}"]
    parser = commands.add_parser(name, help=about.summary, description=about.description())
    parser.within = parser.add_subparsers(required=True, metavar="COMMAND", prog=f"gambol {name}")
    return parser.within


def _add_command(commands: Any, name: str, usage: str, *, target_help: str) -> Parser:
    """Add a command with the arguments that all have.

    `name` has two words for a command within a group. The first word of `usage` names the argument `target`.
    """
    about = ABOUT[f"gambol {name}"]
    parser = commands.add_parser(
        name.split()[-1], help=about.summary, description=about.description(), usage=f"gambol {name} {usage} [options]"
    )
    parser.set_defaults(given=[], command=name, parser=parser)
    parser.add_argument("target", metavar=usage.split()[0], help=target_help)
    parser.add_argument(
        "--json", action="store_true", help="print the results as one JSON object, and all else to standard error"
    )
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    parser.add_argument("--traceback", action="store_true", help="show the Python traceback of an error")
    return parser
