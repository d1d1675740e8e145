"""The commands that train and evaluate agents. Torch is imported only once they have been checked."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

from gambol.cli import world
from gambol.cli.outcome import Outcome, given_flags, importing, table
from gambol.config import values
from gambol.config.evaluation import EvalOptions
from gambol.config.files import read_config_file
from gambol.config.options import CHANGEABLE, LAUNCH, OPTIONS
from gambol.config.resolve import Setting, Settings, given_values, parse_value
from gambol.config.sweeps import expand
from gambol.errors import GambolError, InputError
from gambol.report.display import number
from gambol.report.figures import describe_results

if TYPE_CHECKING:
    from gambol.runs.folder import RunFolder


def train(arguments: Namespace) -> Outcome:
    flags, from_file = _settings(arguments), {} if arguments.config is None else read_config_file(arguments.config)
    runs, given = expand(from_file, flags), given_values(from_file | flags)
    is_sweep = "" not in runs
    jobs = _jobs(from_file | flags if is_sweep else flags, is_sweep)
    with importing():
        from gambol.envs.stored import WORLD_ENV
        from gambol.jobs import sweep as sweep_job
        from gambol.jobs import train as train_job
        from gambol.jobs.plan import Custom
        from gambol.runs.folder import numbered_folder
        from gambol.runs.saved import holds_saved

    env, out, name = arguments.target, given.get("out"), arguments.target
    if holds_saved(env):
        kwargs = {"model": values.lasting_place(env)}
        for settings in runs.values():
            settings["env_kwargs"] = Setting(kwargs | given_values(settings).get("env_kwargs", {}), "ENV")
        env, name = WORLD_ENV, Path(kwargs["model"]).name
    kind = "sweep" if is_sweep else given.get("algo", OPTIONS["algo"].default)
    with numbered_folder(name, kind) if out is None else nullcontext(_folder(out)) as folder:
        if not is_sweep:
            return _run_outcome(folder, train_job.train(env, runs[""], Custom(), folder, (), arguments.quiet).results)
        naming = sweep_job.create_sweep(env, runs, folder)
        return _sweep_outcome(folder, sweep_job.run_sweep(folder, naming, jobs, arguments.quiet))


def resume(arguments: Namespace) -> Outcome:
    folder = _folder(arguments.target)
    if folder.holds_world():
        return world.resume(arguments, folder)
    if other := [flag for name, _, flag in arguments.given if name not in (*CHANGEABLE, "jobs")] + ["--data"] * bool(
        arguments.data
    ):
        raise InputError(f"{other[0]} applies only to a world model's run")
    settings = _settings(arguments)
    jobs = _jobs(settings, is_sweep=folder.sweep.is_file())
    with importing():
        from gambol.jobs import resume as resume_job
        from gambol.jobs import sweep as sweep_job
        from gambol.jobs.plan import Custom

    if not folder.sweep.is_file():
        agent = resume_job.resume(folder, arguments.env, settings, Custom(), (), arguments.quiet)
        return _run_outcome(folder, agent.results)
    flags = [] if arguments.env is None else ["--env", arguments.env]
    for name, value, flag in arguments.given:
        if name != "jobs":
            flags += [flag, *(value if isinstance(value, list) else [value])]
    return _sweep_outcome(folder, sweep_job.run_sweep(folder, flags, jobs, arguments.quiet))


def evaluate(arguments: Namespace) -> Outcome:
    given = given_flags(arguments)
    wrappers, device = (given.pop(name, Setting(None, "")).value for name in ("wrappers", "device"))
    options = EvalOptions.parse({name: setting.value for name, setting in given.items()})
    with importing():
        from gambol.jobs.evaluate import Evaluator
        from gambol.policy.agent import load

    agent = load(arguments.target, checkpoint=arguments.checkpoint, device=device or "cpu")
    evaluator = Evaluator(agent, arguments.env, options, wrappers)
    results = evaluator.measure()
    lines = describe_results(results)
    try:
        evaluator.film()
    except GambolError as error:
        return Outcome(results, table(lines), GambolError(f"the video failed: {error}"))
    return Outcome(results, table(lines | ({} if options.video is None else {"video": options.video})))


def _settings(arguments: Namespace) -> Settings:
    return {
        name: Setting(parse_value((OPTIONS | LAUNCH)[name].parse, value, flag), flag)
        for name, (value, flag) in given_flags(arguments).items()
    }


def _jobs(settings: Settings, is_sweep: bool) -> int | None:
    if "jobs" in settings and not is_sweep:
        raise InputError("--jobs applies only to a sweep, from --seeds or --sweep")
    return given_values(settings).get("jobs")


def _folder(name: str) -> "RunFolder":
    from gambol.runs.folder import RunFolder

    return RunFolder(Path(parse_value(values.path, name, "the run's folder")))


def _run_outcome(folder: "RunFolder", results: dict[str, Any]) -> Outcome:
    return Outcome(results, table(describe_results(results) | {"report": str(folder.report)}))


def _sweep_outcome(folder: "RunFolder", runs: list[dict[str, Any]]) -> Outcome:
    """One line for each setting, over its seeds."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        name = ",".join(part for part in Path(run["run"]).name.split(",") if not part.startswith("seed="))
        groups.setdefault(name or "all seeds", []).append(run)
    lines = {}
    for name, members in groups.items():
        parts = [f"{sum('error' not in run for run in members)} of {len(members)} runs"]
        for label, key in (("return", "return_mean"), ("jitter", "jitter")):
            if found := [run[key] for run in members if run.get(key) is not None]:
                parts.append(f"{label} {number(fmean(found))} ± {number(pstdev(found))}")
        lines[name] = "  ".join(parts)
    failed = [run for run in runs if "error" in run]
    failure = (
        GambolError(f"{len(failed)} of {len(runs)} runs failed. The first: {failed[0]['error']}") if failed else None
    )
    return Outcome({"run": str(folder.path), "runs": runs}, table(lines | {"runs": str(folder.path)}), failure)
