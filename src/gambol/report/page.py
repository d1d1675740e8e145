"""report.html: one file that loads nothing and runs nothing."""

import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from gambol.config.options import Config, WatchOptions
from gambol.config.resolve import Task, applies
from gambol.envs.pace import TOLERANCE
from gambol.report import plots
from gambol.report.figures import describe_results
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics
from gambol.storage import write_atomically
from gambol.version import __version__

_FOOTER = b"<footer>gambol "  # as base.html writes it, within the last bytes of every page
_TAIL_BYTES = 256


def write_report(
    folder: RunFolder,
    env_name: str,
    task: Task,
    config: Config,
    results: Mapping[str, Any],
    traces: Mapping[str, Any] | None,
) -> None:
    """Write an agent's report from its metrics, whatever its algorithm. `traces` are from `action_traces`."""
    series = read_metrics(folder.metrics)
    page = render_page(
        "run.html",
        name=folder.path.resolve().name,
        env=env_name,
        config=config,
        figures=describe_results(results),
        has_jitter=results.get("jitter") is not None,
        outcomes=plots.curves(series, plots.OUTCOMES),
        infos=plots.infos(series),
        real_time=plots.real_time(series, steps=results["steps"]),
        tolerance=TOLERANCE,
        signals=plots.signals(series),
        actions=plots.actions(traces) if traces else [],
        traces=traces,
        diagnostics=plots.diagnostics(series),
        options={type(group).__doc__: _listed_options(group, config, task) for group in config.groups()},
    )
    folder.write_report(page)


def _listed_options(group: Any, config: Config, task: Task) -> dict[str, str]:
    """The options of one group that apply to this run, under the names of their flags."""
    listed = {}
    for name, value in vars(group).items():
        if applies(name, config, task):
            is_automatic = value is None and isinstance(group, WatchOptions) and name != "tracker"
            listed[name.replace("_", "-")] = "auto" if is_automatic else shown(value)
    return listed


def render_page(template: str, **content: Any) -> bytes:
    """Fill one of this package's templates. All text is escaped."""
    loader = jinja2.FunctionLoader(lambda name: resources.files(__package__).joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template).render(content, version=__version__).encode(errors="replace")


def write_page(path: Path, template: str, **content: Any) -> None:
    write_atomically(path, render_page(template, **content))


def is_our_page(path: Path) -> bool:
    """Whether gambol wrote this file, as its footer tells."""
    try:
        with path.open("rb") as file:
            file.seek(-_TAIL_BYTES, os.SEEK_END)
            return _FOOTER in file.read()
    except OSError:
        return False


def shown(value: Any) -> str:
    """An option's value as a user would type it."""
    if isinstance(value, dict):
        value = tuple(f"{key}={item!r}" for key, item in value.items())
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
