"""The commands that train, tune, evaluate and plan with a world model."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gambol.cli.outcome import Outcome, columns, given_flags, importing, parse_path, table
from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.config.world import CHANGEABLE, EVAL_GROUPS, PLAN_GROUPS, TRAIN_GROUPS, TUNE_GROUPS
from gambol.config.world_resolve import (
    gather,
    parse_given,
    resolve_evaluation,
    resolve_planning,
    resolve_training,
    resolve_tuning,
)
from gambol.errors import InputError
from gambol.report.display import number
from gambol.report.figures import describe_results
from gambol.report.world_figures import world_table, world_verdict

if TYPE_CHECKING:
    from gambol.runs.folder import RunFolder


def train(arguments: Namespace) -> Outcome:
    """`gambol world train`: train a model on episodes, from scratch or from `--init`."""
    given = gather(TRAIN_GROUPS, given_flags(arguments), arguments.config)
    with importing():
        from gambol.jobs.world import train as job
        from gambol.training.world_run import WorldLaunch
        from gambol.world.model import describe_source, load_model

    with _new_folder(given.get("out"), arguments.target, suffix="world") as folder:
        source = load_model(given["init"]) if "init" in given else None
        config = resolve_training(
            parse_path(arguments.target), given, None if source is None else describe_source(source)
        )
        model = job.train(config, source, WorldLaunch(folder=folder, quiet=arguments.quiet))
    return _run_outcome(model.results, folder)


def tune(arguments: Namespace) -> Outcome:
    """`gambol world tune`: tune a copy of a video model on the motion reward."""
    given = gather(TUNE_GROUPS, given_flags(arguments), arguments.config)
    with importing():
        from gambol.jobs.world import tune as job
        from gambol.training.world_run import WorldLaunch
        from gambol.world.model import describe_source, load_model

    with _new_folder(given.get("out"), arguments.target, suffix="tuned") as folder:
        source = load_model(arguments.target)
        init = parse_value(values.lasting_place, arguments.target, "RUN")
        config = resolve_tuning(_data(arguments), given, describe_source(source), init=init)
        model = job.tune(config, source, WorldLaunch(folder=folder, quiet=arguments.quiet))
    return _run_outcome(model.results, folder)


def resume(arguments: Namespace, folder: "RunFolder") -> Outcome:
    """`gambol resume`, for a folder that holds a world model's run."""
    flags = given_flags(arguments)
    foreign = [setting.origin for name, setting in flags.items() if name not in CHANGEABLE]
    if arguments.env is not None:
        foreign.append("--env")
    if foreign:
        raise InputError(f"{foreign[0]} applies to an agent's run, and {folder.path} holds a world model's")
    changes = parse_given(flags, CHANGEABLE)
    with importing():
        from gambol.jobs.world import resume as job

    model = job.resume(folder, changes, moved_data=_data(arguments), callbacks=(), quiet=arguments.quiet)
    return _run_outcome(model.results, folder)


def evaluate(arguments: Namespace) -> Outcome:
    """`gambol world eval`: measure a model on clips that it has not learnt from."""
    given = gather(EVAL_GROUPS, given_flags(arguments))
    with importing():
        from gambol.jobs.world import evaluate as job
        from gambol.world.model import describe_source, load_model

    model = load_model(arguments.target, given.get("checkpoint"))
    config = resolve_evaluation(_data(arguments), given, describe_source(model))
    model.network.place(config.machine)
    results = job.evaluate(model, config, quiet=arguments.quiet)
    return _table_outcome(results, video=config.evaluation.video, report=config.evaluation.report)


def plan(arguments: Namespace) -> Outcome:
    """`gambol world plan`: steer a real env towards a goal, or for the learnt reward."""
    given = gather(PLAN_GROUPS, given_flags(arguments))
    if (arguments.env is None) == (arguments.other_env is None):
        raise InputError("name one env to act in: gambol world plan RUN ENV --goal IMAGE")
    with importing():
        from gambol.jobs.world import plan as job
        from gambol.world.model import load_model

    model = load_model(arguments.target)
    config = resolve_planning(given, model.kind)
    model.network.place(config.machine)
    results = job.plan(model, arguments.env or arguments.other_env, config, quiet=arguments.quiet)
    lines = {"return": number(results["return_mean"]), **describe_results(results | {"return_mean": None})}
    if results["start_distance"] is not None:
        distances = f"{number(results['start_distance'])} → {number(results['end_distance'])}"
        reached = f"{results['goals_reached']:.0%} of episodes, by closing two thirds of the model's own distance"
        lines = {"distance to the goal": distances, "reached": reached} | lines
    if config.control.video is not None:
        lines["video"] = config.control.video
    return Outcome(results, table(lines))


def _data(arguments: Namespace) -> Path | None:
    return None if arguments.data is None else parse_path(arguments.data)


def _new_folder(out: str | None, target: str, *, suffix: str) -> AbstractContextManager["RunFolder | None"]:
    """The folder of `--out`, or a new one that is named after the target. Only the main rank has one."""
    from gambol.distributed.ranks import find_process_group
    from gambol.runs.folder import RunFolder, numbered_folder

    if not find_process_group().is_main:
        return nullcontext()
    if out is None:
        return numbered_folder(Path(target).resolve().name, suffix)
    folder = RunFolder(Path(out))
    folder.check_unused()
    return nullcontext(folder)


def _run_outcome(results: dict[str, Any], folder: "RunFolder | None") -> Outcome:
    """Under torchrun, only the main rank has results to print."""
    if not results or folder is None:
        return Outcome({}, "")
    return _table_outcome(results, report=str(folder.report))


def _table_outcome(results: dict[str, Any], **files: str | None) -> Outcome:
    """The evaluation's table, and under it the `files` that were written."""
    lines = {"clips": f"{results['clips']:,}, held out"}
    if "outside_distractors" in results:
        outside = results["outside_distractors"]
        lines["MAE outside the distractors"] = f"{outside['mae']:.5f}, and {outside['clean_mae']:.5f} without them"
    if "steps" in results:
        lines["steps"] = f"{results['steps']:,} in {results['seconds']:,.0f} s"
    lines |= {label: path for label, path in files.items() if path is not None}
    return Outcome(results, f"{columns(world_table(results))}\n\n{world_verdict(results)}\n\n{table(lines)}")
