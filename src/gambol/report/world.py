"""The report of a world model."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gambol.config import world as config
from gambol.config.declare import options_of
from gambol.report import plots
from gambol.report.figures import world_table
from gambol.report.page import shown, write_page
from gambol.report.predictions import FRAMES_PER_SECOND, draw_prediction
from gambol.runs.checkpoint import TUNING, Header
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics


def _both(stage: str, name: str) -> dict[str, str]:
    return {f"{stage}/{name}": "training", f"{stage}/validation_{name}": "validation"}


_CHARTS = {
    "Tokenizer's loss": _both("tokenizer", "loss"),
    "Transformer's loss, in nats a token": _both("dynamics", "loss"),
    **{f"{name.capitalize()} head's loss": _both("dynamics", f"{name}_loss") for name in ("state", "reward", "end")},
    "Reward": _both("tuning", "reward"),
    **{f"{title} loss": _both("tuning", f"{name}_loss") for title, name in (("Global", "global"), ("Region", "roi"))},
    "Delta loss": _both("tuning", "delta_loss"),
    "KL from the untuned model, in nats a token": {"tuning/kl": ""},
    "Entropy, in nats a token": {"tuning/entropy": ""},
}


def write_world_report(
    path: Path,
    header: Header,
    results: Mapping[str, Any],
    examples: Sequence[tuple[Any, Any, Any]],
    folder: RunFolder | None = None,
) -> None:
    groups = config.TUNE_GROUPS if header.kind == TUNING else config.TRAIN_GROUPS
    options = {
        str(group.__doc__).partition(" (")[0]: {
            name.replace("_", "-"): shown(header.options[name]) for name in options_of(group) if name in header.options
        }
        for group in groups
    }
    write_page(
        path,
        "world.html",
        name=(path.stem if folder is None else folder.path.resolve().name),
        data=header.subject,
        tuned=header.options.get("reward"),
        results=results,
        table=world_table(results),
        films=[_film(draw_prediction(*example, config.CONTEXT)) for example in examples],
        curves=[] if folder is None else plots.curves(read_metrics(folder.metrics), _CHARTS, "updates"),
        options=options,
    )


def _film(pictures: Sequence[np.ndarray]) -> str:
    """An animated PNG, which rests on its last picture."""
    first, *rest = map(Image.fromarray, pictures)
    times, file = [1000 // FRAMES_PER_SECOND] * len(rest) + [1000], io.BytesIO()
    first.save(file, "PNG", save_all=True, append_images=rest, duration=times, loop=0)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
