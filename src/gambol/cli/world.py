"""The commands that train, tune, evaluate and plan with a world model."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gambol.cli.outcome import Outcome, columns, given_flags, importing, parse_path, table
from gambol.config import world as config
from gambol.config.resolve import Setting
from gambol.errors import InputError
from gambol.report.display import number
from gambol.report.figures import describe_results, world_table

if TYPE_CHECKING:
    from gambol.runs.folder import RunFolder


def train(arguments: Namespace) -> Outcome:
    given = _given(arguments, config.TRAIN_GROUPS)
    with importing():
        from gambol.jobs.world.train import Training

    with _new_folder(given.pop("out", None), arguments.target, "world") as folder:
        job = Training.new(parse_path(arguments.target), given, arguments.quiet)
        return _learnt(job.start(folder, (), arguments.quiet).results, folder)


def tune(arguments: Namespace) -> Outcome:
    given = _given(arguments, config.TUNE_GROUPS)
    with importing():
        from gambol.jobs.world.tune import Tuning

    with _new_folder(given.pop("out", None), arguments.target, "tuned") as folder:
        job = Tuning.new(arguments.target, _data(arguments), given, arguments.quiet)
        return _learnt(job.start(folder, (), arguments.quiet).results, folder)


def resume(arguments: Namespace, folder: "RunFolder") -> Outcome:
    flags = given_flags(arguments) | ({} if arguments.env is None else {"env": Setting(None, "--env")})
    if other := [setting.origin for name, setting in flags.items() if name not in config.CHANGEABLE]:
        raise InputError(f"{other[0]} applies to an agent's run, and {folder.path} holds a world model's")
    given = config.parse_given(flags, config.CHANGEABLE)
    with importing():
        from gambol.jobs.world import resume as job

    return _learnt(job.resume(folder, _data(arguments), given, (), arguments.quiet).results, folder)


def evaluate(arguments: Namespace) -> Outcome:
    given = _given(arguments, config.EVAL_GROUPS)
    with importing():
        from gambol.jobs.world import evaluate as job

    results = job.evaluate(_load(arguments.target, given), _data(arguments), given, arguments.quiet)
    return _outcome(results, **{name: given[name] for name in ("video", "report") if name in given})


def plan(arguments: Namespace) -> Outcome:
    given = _given(arguments, config.PLAN_GROUPS)
    if (arguments.env is None) == (arguments.other_env is None):
        raise InputError("name one env to act in: gambol world plan RUN ENV --goal IMAGE")
    with importing():
        from gambol.jobs.world import plan as job

    results = job.plan(_load(arguments.target, given), arguments.env or arguments.other_env, given, arguments.quiet)
    lines = {"distance to the goal": f"{number(results['start_distance'])} → {number(results['end_distance'])}"}
    lines |= {"return": number(results["return_mean"])} | describe_results(results | {"return_mean": None})
    return Outcome(results, table(lines | ({"video": given["video"]} if "video" in given else {})))


def _given(arguments: Namespace, groups: tuple[Any, ...]) -> dict[str, Any]:
    return config.gather(groups, given_flags(arguments), getattr(arguments, "config", None))


def _data(arguments: Namespace) -> Path | None:
    return None if arguments.data is None else parse_path(arguments.data)


def _load(path: str, given: dict[str, Any]) -> Any:
    from gambol.runs.saved import find_checkpoint
    from gambol.world.model import rebuild_model

    machine = config.group_from(config.MachineOptions, given)
    return rebuild_model(*find_checkpoint(path, given.get("checkpoint")), machine)


def _new_folder(out: str | None, name: str, suffix: str) -> AbstractContextManager["RunFolder | None"]:
    from gambol.distributed.ranks import find_team
    from gambol.runs.folder import RunFolder, numbered_folder

    if not find_team().leads:
        return nullcontext()
    if out is None:
        return numbered_folder(Path(name).resolve().name, suffix)
    (folder := RunFolder(Path(out))).check_unused()
    return nullcontext(folder)


def _learnt(results: dict[str, Any], folder: "RunFolder | None") -> Outcome:
    """Under torchrun, only the first rank has results."""
    return _outcome(results, report=folder.report) if results and folder else Outcome({}, "")


def _outcome(results: dict[str, Any], **files: Any) -> Outcome:
    lines = {"clips": f"{results['clips']:,}, held out"}
    if outside := results.get("outside_distractors"):
        lines["MAE outside the distractors"] = f"{outside['mae']:.5f}, and {outside['clean_mae']:.5f} without them"
    lines |= {"steps": f"{results['steps']:,} in {results['seconds']:,.0f} s"} if "steps" in results else {}
    return Outcome(
        results, f"{columns(world_table(results))}\n\n{table(lines | {k: str(v) for k, v in files.items()})}"
    )
