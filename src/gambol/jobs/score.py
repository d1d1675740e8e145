"""`score`: the motion reward of predicted videos, streamed beside the truth."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from gambol.config.data import DataOptions, ScoreOptions
from gambol.episodes import Episodes
from gambol.episodes.clips import warn_of_short
from gambol.episodes.formats import open_source
from gambol.episodes.predictions import open_prediction
from gambol.errors import InputError
from gambol.frames import VideoWriter
from gambol.motion import MotionReward
from gambol.motion.scoring import ScoredWindow, VideoScorer
from gambol.nets.tensors import checked_device, torch_threads
from gambol.progress import progress
from gambol.report.regions import draw_window

_DEFAULT_FPS = 10


def score(paths: Sequence[Path], reading: DataOptions, options: ScoreOptions, *, quiet: bool) -> dict[str, Any]:
    """Score predictions against the truth, which is the first path.

    The figures are means over all scored frames, of all episodes and cameras.
    """
    truth_path, *prediction_paths = paths
    video = _open_video(options.video, paths)
    truth = Episodes(truth_path, open_source(truth_path, reading), reading)
    truth.require_frames()
    predictions = [open_prediction(path, truth, reading) for path in prediction_paths]
    scored = [index for index, length in enumerate(truth.lengths) if length > options.context]
    if not scored:
        raise InputError(f"no episode of {truth.path} is longer than the context of {options.context} frames")
    warn_of_short(len(truth) - len(scored), len(truth), f"no longer than the context of {options.context} frames")

    device = checked_device(options.device)
    reward = MotionReward(
        options.perceptual, alpha=options.alpha, beta=options.beta, scales=options.scales, weights=options.weights
    )
    scorer = VideoScorer(reward, predictions=len(predictions), context=options.context, device=device)
    labels = ["truth", *(path.resolve().name for path in prediction_paths)]
    total = len(truth.cameras) * sum(truth.lengths[index] - options.context for index in scored)
    with ExitStack() as stack:
        stack.enter_context(torch_threads(options.threads))
        advance = stack.enter_context(progress("Scoring", total, "frames", quiet=quiet))
        if video is not None:
            stack.enter_context(video.recording(truth.fps or _DEFAULT_FPS))
        for index, camera in product(scored, range(len(truth.cameras))):
            streams = [data.frames(index, data.cameras[camera]) for data in (truth, *predictions)]
            scorer.add_video(zip(*streams, strict=True), partial(_show, labels=labels, video=video, advance=advance))

    scores = [{"prediction": str(path)} | scorer.means(index) for index, path in enumerate(prediction_paths)]
    return {"scores": scores, "frames": scorer.frames, "perceptual": options.perceptual, **scorer.region_shares()}


def _show(
    window: ScoredWindow, *, labels: list[str], video: VideoWriter | None, advance: Callable[[int], None]
) -> None:
    if video is not None:
        for picture in draw_window(window, labels):
            video.add(picture)
    advance(len(window.steps))


def _open_video(name: str | None, scored: Sequence[Path]) -> VideoWriter | None:
    if name is None:
        return None
    if any(Path(name).resolve() == path.resolve() for path in scored):
        raise InputError(f"--video {name} would replace a video that is scored")
    return VideoWriter(Path(name))
