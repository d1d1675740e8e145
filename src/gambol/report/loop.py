"""The report of `world loop`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from gambol.config.declare import options_of
from gambol.config.loop import GROUPS, MODEL
from gambol.report import plots
from gambol.report.loop_progress import rounds_table
from gambol.report.page import render_page, shown
from gambol.report.predictions import draw_panels
from gambol.report.world import animation
from gambol.report.world_figures import world_verdict
from gambol.runs.checkpoint import Header
from gambol.runs.folder import RunFolder

_CHARTS = {
    "Coverage: distinct scenes so far": "coverage",
    "Share of the goals reached": "goals_reached",
    "Share of the picture that changes in a step": "motion",
    "Region error (repeating the last frame is 1)": "region_error",
}
_MAP_SIDE = 256


class Practice(NamedTuple):
    """One episode of practice. Both arrays are (T, cameras, H, W, 3)."""

    frames: np.ndarray
    goals: np.ndarray


def write_loop_report(
    folder: RunFolder,
    header: Header,
    results: Mapping[str, Any],
    motion_maps: Sequence[np.ndarray],
    practice: Practice | None,
) -> None:
    """`motion_maps` hold for each round the share of its exploring steps in which each pixel changed."""
    history = results["history"]
    film = None
    if practice is not None:
        film = animation([draw_panels({"env": frame, "goal": goal}) for frame, goal in zip(*practice, strict=True)])
    brightest = max(each.max() for each in motion_maps) or 1.0
    options = {str(group.__doc__): _listed(header, options_of(group)) for group in GROUPS}
    page = render_page(
        "loop.html",
        name=folder.path.resolve().name,
        env=header.subject,
        results=results,
        last=history[-1],
        verdict=world_verdict(results),
        table=rounds_table(history),
        charts=[plots.by_round(title, [figures[key] for figures in history]) for title, key in _CHARTS.items()],
        maps=[animation([_draw_map(each / brightest)]) for each in motion_maps],
        film=film,
        options=options | {"The model": _listed(header, MODEL)},
    )
    folder.write_report(page)


def _listed(header: Header, names: Mapping[str, Any]) -> dict[str, str]:
    stored = {name: header.options[name] for name in names if name in header.options}
    return {name.replace("_", "-"): "auto" if value is None else shown(value) for name, value in stored.items()}


def _draw_map(shares: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(colormaps["magma"](np.sqrt(shares), bytes=True)[..., :3])
    zoom = max(1, _MAP_SIDE // max(shares.shape))
    return np.array(picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST))
