"""The command that learns a policy from demonstrations."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gambol.cli.outcome import Outcome, given_flags, importing, parse_path, table
from gambol.config.imitation import gather_options, parse_changes

if TYPE_CHECKING:
    from gambol.runs.folder import RunFolder


def imitate(arguments: Namespace) -> Outcome:
    """`gambol imitate`: train a policy on episodes, and with `--env` play it."""
    given = gather_options(given_flags(arguments), arguments.config, has_env=arguments.env is not None)
    data = parse_path(arguments.target)
    with importing():
        from gambol.jobs import imitate as job
        from gambol.runs.folder import RunFolder, numbered_folder

    out = given.get("out")
    with (
        numbered_folder(data.resolve().name, "imitate") if out is None else nullcontext(RunFolder(Path(out))) as folder
    ):
        agent = job.imitate(data, given, job.Launch(folder=folder, env=arguments.env, quiet=arguments.quiet))
    return _outcome(agent.results, folder)


def resume(arguments: Namespace, folder: "RunFolder") -> Outcome:
    """`gambol resume`, for a folder that holds an imitation."""
    changes = parse_changes(given_flags(arguments))
    moved_data = None if arguments.data is None else parse_path(arguments.data)
    with importing():
        from gambol.jobs import imitate as job

    agent = job.resume(changes, moved_data, job.Launch(folder=folder, env=arguments.env, quiet=arguments.quiet))
    return _outcome(agent.results, folder)


def _outcome(results: dict[str, Any], folder: "RunFolder") -> Outcome:
    from gambol.report.imitation_progress import describe_imitation, imitation_verdict

    text = table(describe_imitation(results) | {"report": str(folder.report)})
    verdict = imitation_verdict(results)
    return Outcome(results, text if verdict is None else f"{text}\n{verdict}")
