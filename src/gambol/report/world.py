"""The report of a world model."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gambol.config.declare import options_of
from gambol.config.world import CONTEXT, KIND_OF_OPTION, TRAIN_GROUPS, TUNE_GROUPS, VIDEO
from gambol.report import plots
from gambol.report.page import render_page, shown, write_page
from gambol.report.predictions import FRAMES_PER_SECOND, draw_prediction
from gambol.report.world_figures import world_glossary, world_table, world_verdict
from gambol.runs.checkpoint import TUNING, Header
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics
from gambol.world.evaluation import Example

_LAST_PICTURE_MILLISECONDS = 1000


def _curves(stage: str, name: str) -> dict[str, str]:
    """The tags of a metric in training and in validation, with their labels."""
    return {f"{stage}/{name}": "training", f"{stage}/validation_{name}": "validation"}


_CHARTS = {
    "Tokenizer loss": _curves("tokenizer", "loss"),
    "Transformer loss, in nats per token": _curves("dynamics", "loss"),
    "State prediction loss": _curves("dynamics", "state_loss"),
    "Reward prediction loss": _curves("dynamics", "reward_loss"),
    "Termination prediction loss": _curves("dynamics", "end_loss"),
    "Keypoint loss": _curves("points", "loss"),
    "How far pasted objects move the keypoints": _curves("invariance", "point_loss"),
    "Dynamics loss, relative to a typical change": _curves("latent", "dynamics_loss"),
    "Proposal loss: actions": _curves("latent", "action_loss"),
    "Proposal loss: steps to a goal": _curves("latent", "distance_loss"),
    "Reward loss": _curves("latent", "reward_loss"),
    "Termination loss": _curves("latent", "end_loss"),
    "Reward": _curves("tuning", "reward"),
    "Loss on the whole frame": _curves("tuning", "global_loss"),
    "Loss on the moving region": _curves("tuning", "roi_loss"),
    "Loss on the change between frames": _curves("tuning", "delta_loss"),
    "KL from the untuned model, in nats per token": {"tuning/kl": ""},
    "Entropy, in nats per token": {"tuning/entropy": ""},
}


def write_run_report(
    folder: RunFolder, header: Header, results: Mapping[str, Any], examples: Sequence[Example]
) -> None:
    """Write a run's own page, which also has its learning curves."""
    curves = plots.curves(read_metrics(folder.metrics), _CHARTS, "updates")
    contents = _contents(header, results, examples)
    folder.write_report(render_page("world.html", name=folder.path.resolve().name, curves=curves, **contents))


def write_evaluation_report(
    path: Path, header: Header, results: Mapping[str, Any], examples: Sequence[Example]
) -> None:
    """Write the page of `world eval --report`."""
    write_page(path, "world.html", name=path.stem, curves=[], **_contents(header, results, examples))


def _contents(header: Header, results: Mapping[str, Any], examples: Sequence[Example]) -> dict[str, Any]:
    return {
        "data": header.subject,
        "tuned": header.options.get("reward"),
        "kind": header.options.get("kind", VIDEO),
        "results": results,
        "verdict": world_verdict(results),
        "glossary": world_glossary(results),
        "has_points": any(example.true_points is not None for example in examples),
        "table": world_table(results),
        "films": [animation(draw_prediction(*example, context=CONTEXT)) for example in examples],
        "options": _options_by_section(header),
    }


def _options_by_section(header: Header) -> dict[str, dict[str, Any]]:
    kind = header.options.get("kind", VIDEO)
    sections = {}
    for group in TUNE_GROUPS if header.kind == TUNING else TRAIN_GROUPS:
        title, _, _ = str(group.__doc__).partition(" (")
        names = [
            name for name in options_of(group) if name in header.options and KIND_OF_OPTION.get(name, kind) == kind
        ]
        sections[title] = {name.replace("_", "-"): shown(header.options[name]) for name in names}
    return sections


def animation(pictures: Sequence[np.ndarray]) -> str:
    """The data address of an animated PNG, which rests on its last picture."""
    first, *rest = map(Image.fromarray, pictures)
    durations = [1000 // FRAMES_PER_SECOND] * len(rest) + [_LAST_PICTURE_MILLISECONDS]
    file = io.BytesIO()
    first.save(file, "PNG", save_all=True, append_images=rest, duration=durations, loop=0)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
