"""The commands, and the arguments that each takes."""

import argparse
from collections.abc import Sequence
from typing import Any

from gambol.cli.flags import Parser
from gambol.config import data, imitation, loop, objects, world
from gambol.config.declare import options_of
from gambol.config.evaluation import EvalOptions
from gambol.config.options import CHANGEABLE, LAUNCH, OPTIONS, LaunchOptions, train_sections
from gambol.errors import InputError, unknown_name
from gambol.version import __version__

_ENV_HELP = "a Gymnasium id, MODULE:ID, or FILE.py:FACTORY"
_OTHER_ENV_HELP = f"another env, or the run's own if it is local code: {_ENV_HELP}"
_CONFIG_HELP = "options in TOML, YAML or JSON; flags win over it"
_DATA_HELP = "an npz or video file, a folder of those or of images, or a LeRobot, Minari, zarr or robomimic data set"
_POLICY_HELP = "a run's folder or a saved policy"
_MODEL_HELP = "a run's folder or a saved model"
_ENCODER_HELP = "the policy's own encoder, if it has one, as FILE.py:NAME"
_CHECKPOINT_HELP = "latest or best (default: an agent's latest, and a world model's best)"


def build_parsers() -> tuple[Parser, dict[str, Parser]]:
    """The main parser, and the parser of each command or group of commands by its name."""
    main = Parser(
        prog="gambol",
        description="Reinforcement learning that explores smoothly.",
        epilog="Try: gambol train Pendulum-v1",
    )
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
    train = _add_command(commands, "train", "ENV", target_help=_ENV_HELP, summary="Train an agent.")
    train.epilog = (
        "These defaults are PPO's. Other algorithms, images, memory and presets change some; see a run's config.json."
    )
    train.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    train.add_groups(LaunchOptions)
    for title, options in train_sections().items():
        train.add_options(options, section=train.add_argument_group(title))

    imitate = _add_command(
        commands, "imitate", "DATA", target_help=_DATA_HELP, summary="Learn a policy from demonstrations alone."
    )
    imitate.add_argument("--env", help=f"whose spaces to take, and to play in at the end: {_ENV_HELP}")
    imitate.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    imitate.add_groups(world.OutOptions, *imitation.GROUPS)

    resume = _add_command(
        commands,
        "resume",
        "RUN",
        target_help="a run's folder, or a sweep's",
        summary="Go on with a run; --steps is its new total.",
    )
    resume.add_argument("--env", help=_OTHER_ENV_HELP)
    resume.add_options({name: (OPTIONS | LAUNCH)[name] for name in (*CHANGEABLE, "jobs")}, show_defaults=False)
    section = resume.add_argument_group("Of an imitation or a world model")
    resume.add_argument("--data", section=section, metavar="X", help="where its data is now, if that has moved")
    world_options = {name: option for name, option in world.CHANGEABLE.items() if name not in CHANGEABLE}
    resume.add_options(world_options, section=section, show_defaults=False)

    evaluate = _add_command(
        commands,
        "eval",
        "RUN",
        target_help=_POLICY_HELP,
        summary="Measure a trained agent, or a world model's planner.",
    )
    evaluate.add_argument("--env", help=_OTHER_ENV_HELP)
    evaluate.add_argument("--checkpoint", metavar="X", help=_CHECKPOINT_HELP)
    evaluate.add_options(options_of(EvalOptions) | {name: OPTIONS[name] for name in ("wrappers", "device", "encoder")})
    evaluate.add_groups(world.GoalOptions)


def _add_data_commands(commands: Any) -> None:
    record = _add_command(
        commands,
        "record",
        "RUN_OR_ENV",
        target_help=f"a run's folder, a saved policy, or {_ENV_HELP}",
        summary="Record episodes of a trained agent, of a world model's planner, or of noise.",
    )
    record.add_argument("--env", help=_OTHER_ENV_HELP)
    record.add_argument("--checkpoint", metavar="X", help=f"of a run: {_CHECKPOINT_HELP}")
    record.add_argument("--encoder", metavar="X", help=_ENCODER_HELP)
    record.add_options(options_of(data.RecordOptions) | {"wrappers": OPTIONS["wrappers"]})
    record.add_groups(world.GoalOptions)

    inspect = _add_command(
        commands, "inspect", "DATA", target_help=_DATA_HELP, summary="Describe a data set of episodes."
    )
    inspect.add_groups(data.InspectOptions, data.DataOptions)

    score = _add_command(
        commands,
        "score",
        "TRUTH PREDICTION...",
        target_help=_DATA_HELP,
        summary="Score predicted videos by the motion reward.",
    )
    score.add_argument("predictions", nargs="+", metavar="PREDICTION", help="as long as the truth, context included")
    score.add_groups(data.ScoreOptions, data.DataOptions)


def _add_world_commands(commands: Any) -> None:
    group = _add_group(commands, "world", summary="Train and use a world model.")
    other_data_help = "other episodes than those of the model's training"

    train = _add_command(
        group, "world train", "DATA", target_help=_DATA_HELP, summary="Train a world model on episodes."
    )
    train.epilog = "The defaults shown are those of a video model at the preset tiny. A control model has its own."
    train.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    train.add_groups(*world.TRAIN_GROUPS)

    tune = _add_command(
        group,
        "world tune",
        "RUN [DATA]",
        target_help=_MODEL_HELP,
        summary="Tune a video model on the motion reward.",
    )
    tune.add_argument("data", nargs="?", metavar="DATA", help=other_data_help)
    tune.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    tune.add_groups(*world.TUNE_GROUPS)

    evaluate = _add_command(
        group,
        "world eval",
        "RUN [DATA]",
        target_help=_MODEL_HELP,
        summary="Measure a world model on held-out episodes.",
    )
    evaluate.add_argument("data", nargs="?", metavar="DATA", help=other_data_help)
    evaluate.add_groups(*world.EVAL_GROUPS)

    plan = _add_command(
        group,
        "world plan",
        "RUN ENV",
        target_help=_MODEL_HELP,
        summary="Steer an env with a world model, towards a goal or for the learnt reward.",
    )
    plan.add_argument("--env", help=_OTHER_ENV_HELP)
    plan.add_argument("other_env", nargs="?", metavar="ENV", help=_ENV_HELP)
    plan.add_groups(*world.PLAN_GROUPS)

    rounds = _add_command(
        group,
        "world loop",
        "ENV",
        target_help=_ENV_HELP,
        summary="Learn to reach goals in an env with a camera, with no data and no reward.",
    )
    rounds.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    rounds.add_groups(world.OutOptions, *loop.GROUPS)
    section = rounds.add_argument_group("The model, as in `world train --kind control`")
    rounds.add_options(loop.MODEL, section=section, show_defaults=False)


def _add_object_commands(commands: Any) -> None:
    group = _add_group(commands, "objects", summary="Mine moving objects from video, and paste them into other scenes.")
    mine = _add_command(
        group, "objects mine", "DATA", target_help=_DATA_HELP, summary="Cut out what moves, into a file of objects."
    )
    mine.add_groups(objects.MineOptions, objects.MiningOptions, data.DataOptions)

    paste = _add_command(
        group, "objects paste", "DATA", target_help=_DATA_HELP, summary="Let objects glide across episodes."
    )
    paste.add_groups(objects.PasteOptions, data.DataOptions)


def _add_result_commands(commands: Any) -> None:
    report = _add_command(
        commands,
        "report",
        "RUN...",
        target_help="a run, a sweep, or a folder of those",
        summary="Compare runs, grouped by what differs in their configs.",
    )
    report.add_argument("more", nargs="*", help=argparse.SUPPRESS)
    report.add_argument("--out", default="comparison.html", metavar="FILE", help="the page (default: comparison.html)")

    export = _add_command(commands, "export", "RUN --onnx FILE", target_help=_POLICY_HELP, summary="Export a policy.")
    export.add_argument("--onnx", metavar="FILE", help="the graph to write")
    export.add_argument("--encoder", metavar="X", help=_ENCODER_HELP)
    export.add_argument("--checkpoint", default="latest", metavar="X", help=_CHECKPOINT_HELP)


def _add_group(commands: Any, name: str, *, summary: str) -> Any:
    """Add a word that commands follow, such as `world`. Returns the subparsers to add those to."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.within = parser.add_subparsers(required=True, metavar="COMMAND", prog=f"gambol {name}")
    return parser.within


def _add_command(commands: Any, name: str, usage: str, *, target_help: str, summary: str) -> Parser:
    """Add a command with the arguments that all have.

    `name` has two words for a command within a group. The first word of `usage` names the argument `target`.
    """
    parser = commands.add_parser(
        name.split()[-1], help=summary, description=summary, usage=f"gambol {name} {usage} [options]"
    )
    parser.set_defaults(given=[], command=name, parser=parser)
    parser.add_argument("target", metavar=usage.split()[0], help=target_help)
    parser.add_argument("--json", action="store_true", help="print one JSON object; all else goes to standard error")
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    return parser
