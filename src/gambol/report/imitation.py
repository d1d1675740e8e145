"""The report of an imitation."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from gambol.config.imitation import ImitationConfig
from gambol.imitation.steps import Steps
from gambol.imitation.training import ImitationJob
from gambol.imitation.validation import ActionErrors, predict_chunks
from gambol.nets.tensors import to_tensor
from gambol.policy.chunks.keypoints import POINT_SCALE, KeypointEncoder
from gambol.policy.chunks.network import ChunkNetwork
from gambol.report import plots
from gambol.report.imitation_progress import describe_imitation, describe_policy, imitation_verdict
from gambol.report.page import render_page, shown
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics

_CURVES = {
    "Error of the actions": {"imitation/training_error": "training", "imitation/validation_error": "validation"},
    "Flow-matching loss": {"imitation/loss": ""},
    "Error in rebuilding frames from keypoints": {"imitation/rebuilding_loss": ""},
}
_MOST_VALUES = 6  # of an action that are drawn
_MOST_STEPS = 300
_MOST_CHUNKS = 16
_FRAMES = 6
_FRAME_HEIGHT = 200
_POINT_RADIUS = 3


def write_imitation_report(
    job: ImitationJob,
    config: ImitationConfig,
    results: Mapping[str, Any],
    errors: ActionErrors | None,
    folder: RunFolder,
) -> None:
    """Write the page. Its examples are of held-out steps, if there are any."""
    network = job.policy.network
    steps = job.train if job.held_out is None else job.held_out
    charts = plots.curves(read_metrics(folder.metrics), _CURVES, "updates")
    if errors is not None and len(errors.policy) > 1:
        charts.insert(0, _error_chart(errors))
    examples = steps.take(steps.spread(_FRAMES), chunk=1)
    cameras = zip(network.layout.cameras, network.encoders, examples.frames, strict=True)
    groups = (config.training, config.policy, config.columns, *([config.play] if config.env else []))
    page = render_page(
        "imitation.html",
        name=folder.path.resolve().name,
        data=job.header.subject,
        figures=describe_imitation(results),
        verdict=imitation_verdict(results),
        facts=describe_policy(job, config),
        is_held_out=job.held_out is not None,
        charts=charts,
        chunks=_chunk_charts(network, steps),
        cameras={camera: _points_pictures(encoder, frames) for camera, encoder, frames in cameras},
        options={type(group).__doc__: _listed_options(group) for group in groups},
    )
    folder.write_report(page)


def _listed_options(group: Any) -> dict[str, str]:
    return {name.replace("_", "-"): shown(value) for name, value in vars(group).items() if value is not None}


def _error_chart(errors: ActionErrors) -> plots.Chart:
    title = "Validation error along a chunk"
    ahead = range(len(errors.policy))
    series = {"policy": (ahead, errors.policy.tolist()), "repeat": (ahead, errors.repeat_last.tolist())}
    (chart,) = plots.curves(series, {title: {"policy": "policy", "repeat": "repeating the last action"}}, "steps ahead")
    return chart


def _chunk_charts(network: ChunkNetwork, steps: Steps) -> list[plots.Chart]:
    """For the values that move most in the first episode, draw the demonstration and some chunks predicted along it."""
    length = min(_MOST_STEPS, steps.lasts[0] + 1)
    starts = np.arange(0, length, max(network.options.chunk, length // _MOST_CHUNKS))
    chunks = predict_chunks(network, steps, starts)
    shown_actions = steps.actions[:length]
    places = sorted(np.argsort(-shown_actions.std(axis=0))[:_MOST_VALUES].tolist())
    return [plots.chunks(f"action[{place}]", shown_actions[:, place], starts, chunks[..., place]) for place in places]


@torch.no_grad()
def _points_pictures(encoder: KeypointEncoder, frames: np.ndarray) -> list[str]:
    """The data address of each frame with its points."""
    points = encoder.forward(to_tensor(frames, encoder.cells.device).float()).cpu().numpy()
    _, height, width, _ = frames.shape
    size = (round(width * _FRAME_HEIGHT / height), _FRAME_HEIGHT)
    pictures = []
    for frame, its_points in zip(frames, (points / POINT_SCALE + 1) / 2, strict=True):
        picture = Image.fromarray(frame).resize(size, Image.Resampling.NEAREST)
        pen = ImageDraw.Draw(picture)
        for index, (y, x) in enumerate(its_points * size[::-1]):
            corners = (x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS)
            pen.ellipse(corners, fill=plots.group_colour(index), outline="white")
        file = io.BytesIO()
        picture.save(file, "PNG")
        pictures.append("data:image/png;base64," + base64.b64encode(file.getvalue()).decode())
    return pictures
