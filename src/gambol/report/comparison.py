"""A page that compares runs, grouped by what differs in their configs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.report import plots
from gambol.report.display import number
from gambol.report.page import shown, write_page
from gambol.report.summary import iqm_with_interval
from gambol.runs.checkpoint import AGENT, Header

# They change where a run happens or how it is watched, and not what it learns.
_INCIDENTAL = ("seed", "address", "checkpoint_every", "log_every", "worker_timeout", "max_restarts", "replay_cap")
_POINTS = 100
_AGENT_FIGURES = {"return": "return_mean", "success rate": "success_rate", "jitter": "jitter", "seconds": "seconds"}
_WORLD_FIGURES = {"region MAE": "roi_mae", "MAE": "mae", "delta loss": "delta_loss", "motion share": "motion_share"}
_CURVES = {
    "Return in training": "rollout/ep_rew_mean",
    "Return in evaluation": "eval/mean_reward",
    "Success rate in training": "rollout/success_rate",
    "Jitter in training": "rollout/jitter",
    "Validation loss of the tokenizer": "tokenizer/validation_loss",
    "Validation loss of the transformer": "dynamics/validation_loss",
    "Validation reward in tuning": "tuning/validation_reward",
}
TAGS = frozenset(_CURVES.values())


class Run(NamedTuple):
    name: str
    header: Header
    results: Mapping[str, Any]  # empty until it has finished
    series: plots.Series


class Group(NamedTuple):
    differences: dict[str, Any]
    runs: list[Run]

    @property
    def label(self) -> str:
        return ", ".join(f"{key.replace('_', '-')} {shown(value)}" for key, value in self.differences.items()) or "all"

    def figures(self) -> dict[str, dict[str, Any]]:
        """Each one's interquartile mean over the finished runs, and its interval if there are several."""
        is_agent, found = self.runs[0].header.kind == AGENT, {}
        for label, key in (_AGENT_FIGURES if is_agent else _WORLD_FIGURES).items():
            rows = (
                run.results if is_agent else run.results.get("after") or run.results.get("model", {})
                for run in self.runs
            )
            if values := [row[key] for row in rows if isinstance(row.get(key), int | float)]:
                middle, low, high = map(float, iqm_with_interval(np.array(values, float)))
                found[label] = {
                    "iqm": middle,
                    "interval": [low, high] if len(values) > 1 else None,
                    "runs": len(values),
                }
        return found


def group_runs(runs: Sequence[Run]) -> dict[tuple[str, str], list[Group]]:
    """By their kind and their env or data, since returns on different tasks cannot be pooled."""
    sections: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        sections.setdefault((run.header.kind, run.header.subject), []).append(run)
    return {key: _groups(members) for key, members in sections.items()}


def _groups(runs: list[Run]) -> list[Group]:
    options = [run.header.options for run in runs]
    keys = [key for key in dict.fromkeys(key for each in options for key in each) if key not in _INCIDENTAL]
    keys = [key for key in keys if any(each.get(key) != options[0].get(key) for each in options)]
    groups: dict[str, Group] = {}
    for run in runs:
        differences = {key: run.header.options.get(key) for key in keys}
        groups.setdefault(repr(differences), Group(differences, [])).runs.append(run)
    return list(groups.values())


def title_of(kind: str, subject: str) -> str:
    return subject if kind == AGENT else f"{subject} ({kind})"


def rows_of(groups: Sequence[Group]) -> list[list[str]]:
    figures = [group.figures() for group in groups]
    labels = list(dict.fromkeys(label for each in figures for label in each))
    rows = [["", "runs", *labels]]
    for group, found in zip(groups, figures, strict=True):
        finished = sum(bool(run.results) for run in group.runs)
        count = str(finished) if finished == len(group.runs) else f"{finished} of {len(group.runs)}"
        rows.append([group.label, count, *(_cell(found.get(label)) for label in labels)])
    return rows


def _cell(figure: Mapping[str, Any] | None) -> str:
    if figure is None:
        return "–"
    return number(figure["iqm"]) + (f" [{', '.join(map(number, figure['interval']))}]" if figure["interval"] else "")


def write_comparison(path: Path, sections: Mapping[tuple[str, str], Sequence[Group]]) -> None:
    parts = [
        {
            "title": title_of(kind, subject),
            "rows": rows_of(groups),
            "colours": [plots.colour(at) for at in range(len(groups))],
            "charts": _charts(groups, "env steps" if kind == AGENT else "updates"),
            "members": [(group.label, [run.name for run in group.runs]) for group in groups],
        }
        for (kind, subject), groups in sections.items()
    ]
    count = sum(len(group.runs) for groups in sections.values() for group in groups)
    write_page(path, "comparison.html", name=f"{count:,} run{'s' * (count > 1)}", sections=parts, options={})


def _charts(groups: Sequence[Group], unit: str) -> list[plots.Chart]:
    bands = {title: [_band(group, tag) for group in groups] for title, tag in _CURVES.items()}
    return [plots.bands(title, lines, unit) for title, lines in bands.items() if any(lines)]


def _band(group: Group, tag: str) -> tuple[np.ndarray, ...] | None:
    """Over the steps that all of its runs with this metric have reached."""
    if not (curves := [run.series[tag] for run in group.runs if tag in run.series]):
        return None
    last = min(steps[-1] for steps, _ in curves)
    grid = np.unique(np.linspace(min(last, max(steps[0] for steps, _ in curves)), last, _POINTS))
    return grid, *iqm_with_interval(np.array([np.interp(grid, *curve) for curve in curves]))
