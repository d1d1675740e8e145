"""`gambol world loop`, and resuming one."""

import shlex
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gambol.cli.outcome import Outcome, columns, given_flags, importing, table
from gambol.config.loop import gather_options, parse_changes
from gambol.errors import InputError

if TYPE_CHECKING:
    from gambol.runs.folder import RunFolder


def loop(arguments: Namespace) -> Outcome:
    """`gambol world loop`: let a control model gather its own data, round by round."""
    given = gather_options(given_flags(arguments), arguments.config)
    with importing():
        from gambol.jobs.world import loop as job
        from gambol.runs.folder import RunFolder, numbered_folder

    env = arguments.target
    with nullcontext(RunFolder(Path(given["out"]))) if "out" in given else numbered_folder(env, "loop") as folder:
        model = job.loop(given, job.Launch(folder=folder, env=env, quiet=arguments.quiet))
    return _outcome(model.results, folder)


def resume(arguments: Namespace, folder: "RunFolder") -> Outcome:
    """`gambol resume`, for a folder that holds a loop."""
    if arguments.data is not None:
        raise InputError("--data cannot apply to a loop, which keeps its episodes in its own folder")
    changes = parse_changes(given_flags(arguments))
    with importing():
        from gambol.jobs.world import loop as job

    model = job.resume(changes, job.Launch(folder=folder, env=arguments.env, quiet=arguments.quiet))
    return _outcome(model.results, folder)


def _outcome(results: dict[str, Any], folder: "RunFolder") -> Outcome:
    from gambol.report.loop_progress import rounds_table

    files = {"episodes": str(folder.file("episodes")), "report": str(folder.report)}
    plan = ["gambol", "world", "plan", folder.path.as_posix(), folder.read_config().subject, "--goal", "goal.png"]
    files["to plan"] = shlex.join(plan)
    return Outcome(results, f"{columns(rounds_table(results['history']))}\n\n{table(files)}")
