"""report.html: one file that loads nothing and runs nothing."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from gambol.config.options import Config, WatchOptions
from gambol.config.resolve import Task, applies
from gambol.report import plots
from gambol.report.figures import describe_results
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics
from gambol.storage import write_atomically
from gambol.version import __version__


def write_report(
    folder: RunFolder, env_name: str, task: Task, config: Config, results: Mapping[str, Any], traces: Mapping[str, Any]
) -> None:
    series = read_metrics(folder.metrics)
    options = {
        type(group).__doc__: {
            name.replace("_", "-"): "auto" if value is None and isinstance(group, WatchOptions) else shown(value)
            for name, value in vars(group).items()
            if applies(name, config, task)
        }
        for group in config.groups()
    }
    write_page(
        folder.report,
        "run.html",
        name=folder.path.resolve().name,
        env=env_name,
        config=config,
        figures=describe_results(results),
        outcomes=plots.curves(series, plots.OUTCOMES),
        signals=plots.signals(series),
        actions=plots.actions(traces),
        traces=traces,
        diagnostics=plots.curves(series, plots.DIAGNOSTICS),
        options=options,
    )


def write_page(path: Path, template: str, **content: Any) -> None:
    loader = jinja2.FunctionLoader(lambda name: resources.files(__package__).joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.get_template(template).render(content, version=__version__)
    write_atomically(path, page.encode(errors="replace"))


def shown(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{key}={item!r}" for key, item in value.items())
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
