"""A page that compares runs, grouped by what differs in their configs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.config.options import OPTIONS, belongs_to
from gambol.config.signals import without_defaults
from gambol.errors import InputError, log
from gambol.report import plots
from gambol.report.display import counted, number
from gambol.report.page import shown, write_page
from gambol.report.summary import iqm_with_interval
from gambol.runs.checkpoint import AGENT, POLICY_KINDS, Header

# They change where a run happens or how it is watched, and not what it learns.
_INCIDENTAL = (
    *("seed", "address", "worker_timeout", "max_restarts", "replay_cap"),
    *("checkpoint_every", "log_every", "log_info", "tracker", "tracker_project"),
)
_POINTS_OF_A_CURVE = 100
_AGENT_FIGURES = {
    "return": "return_mean",
    "training return": "training_return_mean",
    "success rate": "success_rate",
    "validation error": "validation_error",
    "error of repeating": "repeat_last_error",
    "jitter": "jitter",
    "jitter without noise": "policy_jitter",
    "seconds": "seconds",
}
_WORLD_FIGURES = {"region MAE": "roi_mae", "MAE": "mae", "delta loss": "delta_loss", "motion share": "motion_share"}
_CURVES = {
    "Return in training": "rollout/ep_rew_mean",
    "Return in evaluation": "eval/mean_reward",
    "Success rate in training": "rollout/success_rate",
    "Jitter in training": "rollout/jitter",
    "Validation error of the actions": "imitation/validation_error",
    "Validation loss of the tokenizer": "tokenizer/validation_loss",
    "Validation loss of the transformer": "dynamics/validation_loss",
    "Validation reward in tuning": "tuning/validation_reward",
}
TAGS = frozenset(_CURVES.values())


class ComparedRun(NamedTuple):
    """What a comparison shows of one run."""

    name: str
    header: Header
    results: Mapping[str, Any]  # empty until it has finished
    series: plots.Series

    def figures(self) -> dict[str, float]:
        """Its closing figures, by their labels."""
        if self.header.kind in POLICY_KINDS:
            keys = _AGENT_FIGURES
            row = self.results
        else:
            keys = _WORLD_FIGURES
            row = self.results.get("after") or self.results.get("model", {})
        return {label: row[key] for label, key in keys.items() if isinstance(row.get(key), int | float)}


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed, and the options that set them apart from the other groups."""

    differences: dict[str, Any]
    runs: list[ComparedRun]

    @property
    def label(self) -> str:
        differences = dict(self.differences)
        if isinstance(differences.get("signals"), list):
            with suppress(InputError):  # A signal that this version does not know is shown as it is stored.
                differences["signals"] = [without_defaults(str(signal)) for signal in differences["signals"]]
        texts = {key: "unset" if value is None else shown(value) for key, value in differences.items()}
        return ", ".join(f"{key.replace('_', '-')} {text}" for key, text in texts.items()) or "all"

    @cached_property
    def figures(self) -> dict[str, dict[str, Any]]:
        """Each figure's interquartile mean over the finished runs, and its interval if there are several."""
        of_each_run = [run.figures() for run in self.runs]
        figures = {}
        for label in (*_AGENT_FIGURES, *_WORLD_FIGURES):
            if values := [found[label] for found in of_each_run if label in found]:
                middle, low, high = map(float, iqm_with_interval(np.array(values, float)))
                interval = [low, high] if len(values) > 1 else None
                figures[label] = {"iqm": middle, "interval": interval, "runs": len(values)}
        return figures

    def band(self, tag: str) -> plots.Band | None:
        """A metric over the steps that all of the runs with that metric have reached."""
        curves = [run.series[tag] for run in self.runs if tag in run.series]
        if not curves:
            return None
        last = min(steps[-1] for steps, _ in curves)
        first = min(last, max(steps[0] for steps, _ in curves))
        grid = np.unique(np.linspace(first, last, _POINTS_OF_A_CURVE))
        values = np.array([np.interp(grid, *curve) for curve in curves])
        return plots.Band(grid, *iqm_with_interval(values))


class Section(NamedTuple):
    """The runs of one kind on one env or data set. Returns on different tasks cannot be pooled."""

    kind: str
    subject: str
    groups: list[Group]

    @property
    def title(self) -> str:
        return self.subject if self.kind == AGENT else f"{self.subject} ({self.kind})"

    def table(self) -> list[list[str]]:
        """A row of titles, and one for each group."""
        labels = list(dict.fromkeys(label for group in self.groups for label in group.figures))
        rows = [["", "runs", *labels]]
        for group in self.groups:
            finished = sum(bool(run.results) for run in group.runs)
            count = str(finished) if finished == len(group.runs) else f"{finished} of {len(group.runs)}"
            rows.append([group.label, count, *(_cell(label, group.figures.get(label)) for label in labels)])
        return rows

    def charts(self) -> list[plots.Chart]:
        """Draw each curve that any run has logged, with a band for each group."""
        unit = "env steps" if self.kind == AGENT else "updates"
        bands = {title: [group.band(tag) for group in self.groups] for title, tag in _CURVES.items()}
        return [plots.bands(title, lines, unit) for title, lines in bands.items() if any(lines)]

    def to_json(self) -> list[dict[str, Any]]:
        """Its groups, as `gambol report --json` prints them."""
        return [
            {
                "kind": self.kind,
                "subject": self.subject,
                "options": group.differences,
                "runs": [run.name for run in group.runs],
                "figures": group.figures,
            }
            for group in self.groups
        ]


def group_runs(runs: Sequence[ComparedRun]) -> list[Section]:
    """Sort runs into sections by their task, and into groups by their options."""
    by_task: dict[tuple[str, str], list[ComparedRun]] = {}
    for run in runs:
        by_task.setdefault((run.header.kind, run.header.subject), []).append(run)
    return [Section(kind, subject, _groups(members)) for (kind, subject), members in by_task.items()]


def _groups(runs: list[ComparedRun]) -> list[Group]:
    keys = [key for key in dict.fromkeys(key for run in runs for key in run.header.options) if key not in _INCIDENTAL]
    options = [_options_in_effect(run.header, keys) for run in runs]
    differing = [key for key in keys if _differ([each[key] for each in options if key in each])]
    groups: dict[str, Group] = {}
    for run, its_options in zip(runs, options, strict=True):
        differences = {key: its_options[key] for key in differing if key in its_options}
        groups.setdefault(repr(differences), Group(differences, [])).runs.append(run)
    for group in groups.values():
        if len({repr(run.header.options.get("seed")) for run in group.runs}) < len(group.runs):
            log.warning(f"Some runs of the group “{group.label}” share a seed, so its intervals are too narrow.")
    return list(groups.values())


def _differ(values: Sequence[Any]) -> bool:
    return any(value != values[0] for value in values)


def _options_in_effect(header: Header, keys: Sequence[str]) -> dict[str, Any]:
    """A run's value of each option that its algorithm takes. A run that is older than an option had its default."""
    stored = header.options
    if header.kind != AGENT:
        return {key: stored.get(key) for key in keys}
    options = {}
    for key in keys:
        try:
            if belongs_to(key, stored["algo"]):
                default = OPTIONS[key].default
                options[key] = stored.get(key, list(default) if isinstance(default, tuple) else default)
        except (KeyError, TypeError, InputError):  # the algorithm or the option is defined outside this package
            if key in stored:
                options[key] = stored[key]
    return options


def _cell(label: str, figure: Mapping[str, Any] | None) -> str:
    if figure is None:
        return "–"
    write = "{:.0%}".format if label == "success rate" else number
    if figure["interval"] is None:
        return write(figure["iqm"])
    low, high = figure["interval"]
    return f"{write(figure['iqm'])} [{write(low)}, {write(high)}]"


def write_comparison(path: Path, sections: Sequence[Section]) -> None:
    """Write the page, with a table and charts for each section."""
    parts = [
        {
            "title": section.title,
            "rows": section.table(),
            "colours": [plots.group_colour(index) for index in range(len(section.groups))],
            "charts": section.charts(),
            "members": [(group.label, [run.name for run in group.runs]) for group in section.groups],
        }
        for section in sections
    ]
    count = sum(len(group.runs) for section in sections for group in section.groups)
    write_page(path, "comparison.html", name=counted(count, "run"), sections=parts, options={})
