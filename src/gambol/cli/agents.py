"""The commands that train and evaluate agents. Torch is imported only once they have been checked."""

import shlex
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gambol.cli import imitate, loop, world
from gambol.cli.outcome import Outcome, given_flags, importing, table
from gambol.config import values
from gambol.config.declare import options_of
from gambol.config.evaluation import EvalOptions
from gambol.config.files import read_config_file
from gambol.config.options import CHANGEABLE, LAUNCH, OPTIONS
from gambol.config.resolve import Setting, Settings, given_values, parse_group, parse_value
from gambol.config.sweeps import LONE_RUN, resolve_jobs, resolve_launch
from gambol.config.world import GoalOptions
from gambol.errors import GambolError, InputError
from gambol.report.figures import describe_results
from gambol.report.sweeps import describe_sweep

if TYPE_CHECKING:
    from gambol.jobs.sweep import SweepResults
    from gambol.runs.folder import RunFolder


def train(arguments: Namespace) -> Outcome:
    flags = _settings(arguments)
    from_file = {} if arguments.config is None else read_config_file(arguments.config)
    launch = resolve_launch(from_file, flags)
    with importing():
        from gambol.envs.stored import WORLD_ENV
        from gambol.jobs import sweep as sweep_job
        from gambol.jobs import train as train_job
        from gambol.runs.folder import numbered_folder
        from gambol.runs.saved import holds_saved
        from gambol.training.setup import Custom

    env = arguments.target
    name = env
    if holds_saved(env):  # a world model serves as the env
        model = values.lasting_place(env)
        launch = launch.with_env_kwargs({"model": model}, origin="ENV")
        env = WORLD_ENV
        name = Path(model).name
    with numbered_folder(name, launch.kind) if launch.out is None else nullcontext(_folder(launch.out)) as folder:
        if launch.is_sweep:
            naming = sweep_job.create_sweep(env, launch.runs, folder)
            return _sweep_outcome(folder, sweep_job.run_sweep(folder, naming, jobs=launch.jobs, quiet=arguments.quiet))
        agent = train_job.train(env, launch.runs[LONE_RUN], Custom(), folder, callbacks=(), quiet=arguments.quiet)
        return _run_outcome(folder, agent.results)


def resume(arguments: Namespace) -> Outcome:
    from gambol.runs.checkpoint import IMITATION, LOOP

    folder = _folder(arguments.target)
    if folder.kind() == LOOP:
        return loop.resume(arguments, folder)
    if folder.holds_world():
        return world.resume(arguments, folder)
    if folder.kind() == IMITATION:
        return imitate.resume(arguments, folder)
    _refuse_flags_of_worlds(arguments)
    settings = _settings(arguments)
    is_sweep = folder.sweep.is_file()
    jobs = resolve_jobs(settings, is_sweep=is_sweep)
    with importing():
        from gambol.jobs import resume as resume_job
        from gambol.jobs import sweep as sweep_job
        from gambol.training.setup import Custom

    if is_sweep:
        flags = _flags_for_each_run(arguments)
        return _sweep_outcome(folder, sweep_job.run_sweep(folder, flags, jobs=jobs, quiet=arguments.quiet))
    agent = resume_job.resume(folder, arguments.env, settings, Custom(), callbacks=(), quiet=arguments.quiet)
    return _run_outcome(folder, agent.results)


def _refuse_flags_of_worlds(arguments: Namespace) -> None:
    flags = [flag for name, _, flag in arguments.given if name not in (*CHANGEABLE, "jobs")]
    if arguments.data:
        flags.append("--data")
    if flags:
        raise InputError(f"{flags[0]} applies only to an imitation or a world model's run")


def _flags_for_each_run(arguments: Namespace) -> list[str]:
    """The flags of a sweep's `resume`, as they were typed, to pass on to its runs."""
    flags = [] if arguments.env is None else ["--env", arguments.env]
    for name, value, flag in arguments.given:
        if name != "jobs":
            flags += [flag, *(value if isinstance(value, list) else [value])]
    return flags


def evaluate(arguments: Namespace) -> Outcome:
    given = given_values(given_flags(arguments))
    wrappers = given.pop("wrappers", None)
    device = given.pop("device", "cpu")
    encoder = given.pop("encoder", None)
    goal = parse_group(GoalOptions, {name: given.pop(name, None) for name in options_of(GoalOptions)})
    options = EvalOptions.parse(given)
    with importing():
        from gambol.jobs.evaluate import Evaluator
        from gambol.jobs.players import load_player

    player = load_player(arguments.target, goal=goal, checkpoint=arguments.checkpoint, device=device, encoder=encoder)
    evaluator = Evaluator(player, arguments.env, options, wrappers)
    results = evaluator.measure()
    lines = describe_results(results)
    try:
        evaluator.film()
    except GambolError as error:
        return Outcome(results, table(lines), GambolError(f"the video failed: {error}"))
    if options.video is not None:
        lines["video"] = options.video
    return Outcome(results, table(lines))


def _settings(arguments: Namespace) -> Settings:
    return {
        name: Setting(parse_value((OPTIONS | LAUNCH)[name].parse, value, flag), flag)
        for name, (value, flag) in given_flags(arguments).items()
    }


def _folder(name: str) -> "RunFolder":
    from gambol.runs.folder import RunFolder

    return RunFolder(Path(parse_value(values.output_path, name, "the run's folder")))


def _run_outcome(folder: "RunFolder", results: dict[str, Any]) -> Outcome:
    return Outcome(results, table(describe_results(results) | {"report": str(folder.report)}))


def _sweep_outcome(folder: "RunFolder", sweep: "SweepResults") -> Outcome:
    lines = describe_sweep(sweep.runs)
    if sweep.skipped:
        lines["skipped"] = "; ".join(sweep.skipped)
    lines["runs"] = str(folder.path)
    lines["compare"] = shlex.join(["gambol", "report", folder.path.as_posix()])
    errors = [run["error"] for run in sweep.runs if "error" in run]
    failure = None
    if errors:
        failure = GambolError(f"{len(errors)} of {len(sweep.runs)} runs failed. The first: {errors[0]}")
    return Outcome({"run": str(folder.path), "runs": sweep.runs, "skipped": sweep.skipped}, table(lines), failure)
