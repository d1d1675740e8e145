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

Series = Mapping[str, tuple[Sequence[int], Sequence[float]]]
_BLUE, _ORANGE, _GREY, _INK = "#1f6feb", "#d1610a", "#c9ced6", "#4b5563"
_BANDS = (_ORANGE, _BLUE, "#2da44e", "#8250df", "#bf8700", "#cf222e", "#1b7c83", _GREY)
_GROUPS = (_BLUE, _ORANGE, *_BANDS[2:-1], "#bf3989", _INK, "#54aeff", "#6fdd8b", "#eac54f")
_MAX_POINTS = 500


class Chart(NamedTuple):
    title: str
    image: str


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
    "Staleness of gradients": {"workers/staleness_mean": "mean of the last 100", "workers/staleness_max": "highest"},
    "Gradient norm": {"train/grad_norm": ""},
}


def curves(series: Series, charts: Mapping[str, Mapping[str, str]], unit: str = "env steps") -> list[Chart]:
    drawn = []
    for title, lines in charts.items():
        if not any(tag in series for tag in lines):
            continue
        figure, (axes,) = _figure(rows=1, height=2.5)
        for (tag, label), color in zip(lines.items(), (_BLUE, _ORANGE), strict=False):
            if tag in series:
                steps, values = (_thin(column) for column in series[tag])
                marker = (
                    "o" if len(steps) == 1 or (re.match(r"eval/|.*/validation_", tag) and len(steps) <= 30) else None
                )
                axes.plot(steps, values, color=color, label=label, linewidth=1.4, marker=marker, markersize=4)
        if len(lines) > 1:
            axes.legend(frameon=False, fontsize=8)
        if title == "Explained variance":
            axes.set_ylim(max(-1, axes.get_ylim()[0]), 1.05)
        if title in ("Jitter", "Success rate", "Standard deviation"):
            axes.set_ylim(bottom=0)
        _over_steps(axes, unit)
        drawn.append(Chart(title, _data_uri(figure)))
    return drawn


def colour(at: int) -> str:
    return _GROUPS[at % len(_GROUPS)]


def bands(title: str, lines: Sequence[tuple[np.ndarray, ...] | None], unit: str) -> Chart:
    """Each line is its steps, its middle, and the two ends of its band."""
    figure, (axes,) = _figure(rows=1, height=2.8)
    for at, (steps, middle, low, high) in ((at, line) for at, line in enumerate(lines) if line):
        width = 6 if len(steps) == 1 else 0  # a band of one step has no area
        axes.fill_between(steps, low, high, color=colour(at), alpha=0.18, linewidth=width)
        axes.plot(steps, middle, color=colour(at), linewidth=1.4, marker="o" if len(steps) == 1 else None)
    _over_steps(axes, unit)
    return Chart(title, _data_uri(figure))


def signals(series: Series) -> list[Chart]:
    """Each signal's share of the reward, then the raw rewards and the losses."""
    names = [found[1] for tag in series if (found := re.fullmatch("signals/(.*)/share", tag))]
    if not names:
        return []
    figure, (axes,) = _figure(rows=1, height=2.5)
    steps, shares = series[f"signals/{names[0]}/share"][0], [series[f"signals/{name}/share"][1] for name in names]
    # A band reaches back to the row before, so that a single row shows too.
    heights = [np.r_[column[0], _thin(column)] for column in shares]
    bands = axes.stackplot(np.r_[0, _thin(steps)], *heights, colors=_BANDS, step="pre", linewidth=0)
    labels = [f" {name[:14]}" for name in names]  # matplotlib hides one that starts with an underscore
    legend = axes.legend(bands, labels, loc=(0, 1), ncols=4, columnspacing=1, handlelength=1, frameon=False, fontsize=8)
    for text in legend.texts:
        text.set_parse_math(False)
    figure.subplots_adjust(top=0.96 - 0.07 * math.ceil(len(names) / 4))
    axes.set(ylim=(0, 1), xlim=(0, steps[-1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _over_steps(axes)
    charts = {f"Raw reward: {name}": {f"signals/{name}/raw_reward": ""} for name in names}
    charts |= {tag.removeprefix("Losses/"): {tag: ""} for tag in series if tag.startswith("Losses/")}
    return [Chart("Share of the reward", _data_uri(figure)), *curves(series, charts)]


def actions(traces: Mapping[str, Any]) -> list[Chart]:
    """One chart for each stretch, all on the same scales."""
    names, stretches, white = traces["names"], traces["stretches"], traces["white"]
    longest = max(len(columns[0]) for columns in stretches.values())
    drawn = []
    for index, (title, columns) in enumerate(stretches.items()):
        figure, rows = _figure(rows=len(names), height=1.3 + 0.9 * len(names))
        for dim, axes in enumerate(rows):
            is_choice = dim >= traces["continuous"]
            if index == 0 and dim < len(white):
                axes.plot(white[dim], color=_GREY, linewidth=0.7)
            axes.plot(columns[dim], color=_BLUE, linewidth=1.2, drawstyle="steps-post" if is_choice else "default")
            everything = np.concatenate([*(other[dim] for other in stretches.values()), *white[dim : dim + 1], []])
            margin = 0.08 * np.ptp(everything) or 1.0
            axes.set_ylim(everything.min() - margin, everything.max() + margin)
            axes.set_xlim(0, longest)
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=is_choice))
            axes.set_ylabel(names[dim][:28], color=_INK, fontsize=8, parse_math=False)
        rows[-1].set_xlabel("step", color=_INK, fontsize=9)
        drawn.append(Chart(title, _data_uri(figure)))
    return drawn


def _over_steps(axes: Axes, unit: str = "env steps") -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(unit, color=_INK, fontsize=9)


def _thin(column: Sequence[float]) -> np.ndarray:
    """Average neighbours, so that a long run makes no larger a page."""
    return np.array([part.mean() for part in np.array_split(np.asarray(column), min(len(column), _MAX_POINTS))])


def _figure(rows: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.4, height))
    figure.subplots_adjust(left=0.15, right=0.96, bottom=0.45 / height, top=1 - 0.18 / height)
    grid = list(figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(_GREY)
        axes.tick_params(color=_GREY, labelcolor=_INK, labelsize=8)
        axes.locator_params(nbins=5)
        axes.grid(color="#eef0f3")
    return figure, grid


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
