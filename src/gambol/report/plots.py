"""The report's figures, as SVG data URIs."""

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

Series = Mapping[str, tuple[Sequence[int], Sequence[float]]]  # each tag's steps and values

_BLUE = "#1f6feb"
_ORANGE = "#d1610a"
_GREY = "#c9ced6"
_INK = "#4b5563"
_GRID = "#eef0f3"
_FURTHER_COLOURS = ("#2da44e", "#8250df", "#bf8700", "#cf222e", "#1b7c83")
_SIGNAL_COLOURS = (_ORANGE, _BLUE, *_FURTHER_COLOURS, _GREY)
_GROUP_COLOURS = (_BLUE, _ORANGE, *_FURTHER_COLOURS, "#bf3989", _INK, "#54aeff", "#6fdd8b", "#eac54f")

_WIDTH_INCHES = 4.4
_HEIGHT_INCHES = 2.5
_MAX_POINTS = 500
_MAX_MARKED_POINTS = 30
_MAX_OTHER_CHARTS = 16
_MAX_SIGNAL_LABEL = 14
_MAX_ACTION_LABEL = 28
_LEGEND_COLUMNS = 4
_FROM_ZERO = ("Jitter", "Success rate", "Standard deviation", "Updates per step")


class Chart(NamedTuple):
    """A drawn chart, ready for a page."""

    title: str
    image: str  # a data URI


class Band(NamedTuple):
    """A line with an interval around it. Each array has one value for each step."""

    steps: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


# Each chart's title, and its lines' tags with their labels.
OUTCOMES = {
    "Return": {"rollout/ep_rew_mean": "training, last 100 episodes", "eval/mean_reward": "evaluation"},
    "Success rate": {"rollout/success_rate": "training", "eval/success_rate": "evaluation"},
    "Episode length": {"rollout/ep_len_mean": "training", "eval/mean_ep_length": "evaluation"},
    "Jitter": {"rollout/jitter": "training", "eval/jitter": "evaluation"},
}
DIAGNOSTICS = {
    "Standard deviation": {"train/std": "policy (π)", "train/rho_std": "with the prior (ρ)"},
    "Entropy loss": {"train/entropy_loss": ""},
    "Value loss": {"train/value_loss": ""},
    "Explained variance": {"train/explained_variance": ""},
    "Approximate KL": {"train/approx_kl": ""},
    "Consistency loss on pasted frames": {"train/consistency_loss": ""},
    "Encoder's loss on pasted frames": {"train/invariance_loss": ""},
    "Staleness of gradients": {"workers/staleness_mean": "mean of the last 100", "workers/staleness_max": "highest"},
    "Gradient norm": {"train/grad_norm": ""},
}
# Schedules, counters, and metrics that say little beside the charts above. They are left to TensorBoard.
_UNCHARTED = re.compile(r"train/(learning_rate|n_updates|clip_\w+|\w*mean_abs|policy_gradient_loss|policy_entropy)")


def curves(series: Series, charts: Mapping[str, Mapping[str, str]], unit: str = "env steps") -> list[Chart]:
    """Draw each of `charts` that has a tag in `series`. A chart has one line or two."""
    drawn = []
    for title, lines in charts.items():
        if not any(tag in series for tag in lines):
            continue
        figure, (axes,) = _figure()
        for (tag, label), colour in zip(lines.items(), (_BLUE, _ORANGE), strict=False):
            if tag in series:
                steps, values = map(_thin, series[tag])
                marker = "o" if _needs_markers(tag, len(steps)) else None
                axes.plot(steps, values, color=colour, label=label, linewidth=1.4, marker=marker, markersize=4)
        if len(lines) > 1:
            axes.legend(frameon=False, fontsize=9)
        if title == "Explained variance":  # it has no lower bound, and early values would flatten the rest
            axes.set_ylim(bottom=max(-1, axes.get_ylim()[0]), top=1.05)
        if title in _FROM_ZERO:
            axes.set_ylim(bottom=0)
        _label_steps(axes, unit)
        drawn.append(Chart(title, _data_uri(figure)))
    return drawn


def _needs_markers(tag: str, points: int) -> bool:
    """A single point makes no line, and a few evaluations should not look like a curve."""
    is_evaluation = tag.startswith("eval/") or "/validation_" in tag
    return points == 1 or (is_evaluation and points <= _MAX_MARKED_POINTS)


def diagnostics(series: Series) -> list[Chart]:
    """The usual diagnostics, and then one chart for each other `train/` metric that the algorithm logs."""
    charted = {tag for lines in DIAGNOSTICS.values() for tag in lines}
    others = [tag for tag in series if tag.startswith("train/") and tag not in charted]
    others = [tag for tag in others if not _UNCHARTED.fullmatch(tag)][:_MAX_OTHER_CHARTS]
    charts = {tag.removeprefix("train/").replace("_", " ").capitalize(): {tag: ""} for tag in others}
    return curves(series, DIAGNOSTICS) + curves(series, charts)


def group_colour(index: int) -> str:
    return _GROUP_COLOURS[index % len(_GROUP_COLOURS)]


def bands(title: str, lines: Sequence[Band | None], unit: str) -> Chart:
    """Draw one band for each group of runs. A group without this metric has None, and keeps its colour."""
    figure, (axes,) = _figure(height=2.8)
    for index, band in enumerate(lines):
        if band is None:
            continue
        colour = group_colour(index)
        is_point = len(band.steps) == 1  # it has no area, so only its edge can show
        axes.fill_between(band.steps, band.low, band.high, color=colour, alpha=0.18, linewidth=6 if is_point else 0)
        axes.plot(band.steps, band.middle, color=colour, linewidth=1.4, marker="o" if is_point else None)
    _label_steps(axes, unit)
    return Chart(title, _data_uri(figure))


def signals(series: Series) -> list[Chart]:
    """Each signal's share of the reward, then the raw rewards and the losses."""
    matches = [re.fullmatch("signals/(.*)/share", tag) for tag in series]
    names = [match[1] for match in matches if match]
    if not names:
        return []
    charts = {f"Raw reward: {name}": {f"signals/{name}/raw_reward": ""} for name in names}
    charts |= {tag.removeprefix("Losses/"): {tag: ""} for tag in series if tag.startswith("Losses/")}
    return [_reward_shares(series, names), *curves(series, charts)]


def by_round(title: str, values: Sequence[float | None]) -> Chart:
    """Draw one figure for each round of a loop. A round without it leaves a gap."""
    figure, (axes,) = _figure()
    rounds = np.arange(1, len(values) + 1)
    axes.plot(rounds, np.array(values, float), color=_BLUE, linewidth=1.4, marker="o", markersize=4, clip_on=False)
    axes.set_xlabel("round", color=_INK, fontsize=9)
    axes.set(xlim=(0.5, len(values) + 0.5), ylim=(0, 1.1 * max(filter(None, values), default=1)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if title.startswith("Share"):
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    return Chart(title, _data_uri(figure))


def chunks(title: str, shown: np.ndarray, starts: np.ndarray, predicted: np.ndarray) -> Chart:
    """Draw one value of a demonstrated action over time, and the chunks (count, chunk) that begin at `starts`."""
    figure, (axes,) = _figure()
    axes.plot(shown, color=_GREY, linewidth=2.4)
    for start, chunk in zip(starts, predicted, strict=True):
        steps = start + np.arange(len(chunk))
        axes.plot(steps, chunk, color=_BLUE, linewidth=1.2, marker="o", markersize=3, markevery=[0])
    _label_steps(axes, "step")
    return Chart(title, _data_uri(figure))


def infos(series: Series) -> list[Chart]:
    """One chart for each key of the env's info that was logged."""
    keys = [tag.removeprefix("info/") for tag in series if tag.startswith("info/")]
    charts = {
        f"info[{key!r}]": {f"info/{key}": "mean over steps", f"info_final/{key}": "at the ends of episodes"}
        for key in keys
    }
    return curves(series, charts)


def real_time(series: Series, *, steps: int) -> list[Chart]:
    """Each missed deadline of a run of `steps`, and how learning kept up."""
    charts = curves(series, {"Updates per step": {"real_time/updates_per_step": ""}})
    if "real_time/late_ms" not in series:
        return charts
    missed_at, milliseconds = map(np.array, series["real_time/late_ms"])
    worst = milliseconds.argsort()[-_MAX_POINTS:]
    figure, (axes,) = _figure()
    axes.plot(
        missed_at[worst], milliseconds[worst], color=_ORANGE, linestyle="", marker="o", markersize=3, clip_on=False
    )
    axes.set(xlim=(0, steps), ylim=(0, 1.1 * milliseconds.max()))
    _label_steps(axes, "env steps")
    which = "Missed deadlines" if len(worst) == len(milliseconds) else f"The {len(worst)} worst missed deadlines"
    return [Chart(f"{which}, in ms late", _data_uri(figure)), *charts]


def _reward_shares(series: Series, names: Sequence[str]) -> Chart:
    figure, (axes,) = _figure()
    steps, _ = series[f"signals/{names[0]}/share"]
    shares = [series[f"signals/{name}/share"][1] for name in names]
    # An area reaches back to the row before, so that a single row shows too.
    edges = np.concatenate([[0], _thin(steps)])
    heights = [np.concatenate([column[:1], _thin(column)]) for column in shares]
    areas = axes.stackplot(edges, *heights, colors=_SIGNAL_COLOURS, step="pre", linewidth=0)
    labels = [f" {name[:_MAX_SIGNAL_LABEL]}" for name in names]  # matplotlib hides one that starts with an underscore
    legend = axes.legend(
        areas, labels, loc=(0, 1), ncols=_LEGEND_COLUMNS, columnspacing=1, handlelength=1, frameon=False, fontsize=8
    )
    for text in legend.texts:
        text.set_parse_math(False)
    legend_rows = math.ceil(len(names) / _LEGEND_COLUMNS)
    figure.subplots_adjust(top=0.96 - 0.07 * legend_rows)
    axes.set(ylim=(0, 1), xlim=(0, steps[-1]))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    _label_steps(axes, "env steps")
    return Chart("Share of the reward", _data_uri(figure))


def actions(traces: Mapping[str, Any]) -> list[Chart]:
    """One chart for each stretch of actions, all on the same scales. The first also shows white noise."""
    names = traces["names"]
    white = traces["white"]
    stretches = {title: columns for title, columns in traces["stretches"].items() if columns and columns[0]}
    longest = max((len(columns[0]) for columns in stretches.values()), default=0)
    drawn = []
    for index, (title, columns) in enumerate(stretches.items()):
        figure, rows = _figure(rows=len(names), height=1.3 + 0.9 * len(names))
        for dim, axes in enumerate(rows):
            is_choice = dim >= traces["continuous"]
            noise = white[dim] if dim < len(white) else []
            if index == 0 and noise:
                axes.plot(noise, color=_GREY, linewidth=0.7)
            axes.plot(columns[dim], color=_BLUE, linewidth=1.2, drawstyle="steps-post" if is_choice else "default")
            everything = np.concatenate([noise, *(other[dim] for other in stretches.values())])
            margin = 0.08 * np.ptp(everything) or 1.0
            axes.set_ylim(everything.min() - margin, everything.max() + margin)
            axes.set_xlim(0, longest)
            axes.yaxis.set_major_locator(MaxNLocator(nbins=4, integer=is_choice))
            axes.set_ylabel(names[dim][:_MAX_ACTION_LABEL], color=_INK, fontsize=8, parse_math=False)
        rows[-1].set_xlabel("step", color=_INK, fontsize=9)
        drawn.append(Chart(title, _data_uri(figure)))
    return drawn


def _label_steps(axes: Axes, unit: str) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(unit, color=_INK, fontsize=9)


def _thin(column: Sequence[float]) -> np.ndarray:
    """Average neighbours, so that a long run makes no larger a page."""
    parts = np.array_split(np.asarray(column), min(len(column), _MAX_POINTS))
    return np.array([part.mean() for part in parts])


def _figure(*, rows: int = 1, height: float = _HEIGHT_INCHES) -> tuple[Figure, list[Axes]]:
    """An empty figure in the report's style, and its axes from top to bottom."""
    figure = Figure(figsize=(_WIDTH_INCHES, height))
    figure.subplots_adjust(left=0.17, right=0.96, bottom=0.48 / height, top=1 - 0.18 / height)
    column = list(figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
    for axes in column:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(_GREY)
        axes.tick_params(color=_GREY, labelcolor=_INK, labelsize=9)
        axes.locator_params(nbins=5)
        axes.grid(color=_GRID)
    return figure, column


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
