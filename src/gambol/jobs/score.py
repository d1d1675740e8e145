"""`score`: the motion reward of predicted videos, streamed beside the truth."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gambol.config.data import DataOptions, ScoreOptions
from gambol.episodes import Episodes
from gambol.episodes.clips import warn_of_short
from gambol.episodes.formats import open_source
from gambol.errors import InputError
from gambol.frames import VideoWriter
from gambol.motion import MotionReward, motion_regions
from gambol.motion.reward import psnr
from gambol.nets.tensors import checked_device, frames_to_tensor, torch_threads
from gambol.progress import progress
from gambol.report.regions import draw_regions

_WINDOW_PIXELS = 2**21  # of the truth and all predictions, that are held at once
_DEFAULT_FPS = 10
_MEANS = ("mae", "roi_mae", "delta_loss", "perceptual", "roi_perceptual", "global_loss", "roi_loss")


def score(paths: Sequence[Path], reading: DataOptions, options: ScoreOptions, quiet: bool) -> dict[str, Any]:
    """Score predictions against the truth, which is the first path.

    The figures are means over all scored frames, of all episodes and cameras.
    """
    truth_path, *prediction_paths = paths
    video = _open_video(options.video, paths)
    truth = Episodes(truth_path, open_source(truth_path, reading), reading)
    truth.require_frames()
    predictions = [_open_prediction(path, truth, reading) for path in prediction_paths]
    scored = [index for index, length in enumerate(truth.lengths) if length > options.context]
    if not scored:
        raise InputError(f"no episode of {truth.path} is longer than the context of {options.context} frames")
    warn_of_short(len(truth) - len(scored), len(truth), f"no longer than the context of {options.context} frames")

    scorer = _Scorer(options, names=[path.resolve().name for path in prediction_paths], video=video)
    total = len(truth.cameras) * sum(truth.lengths[index] - options.context for index in scored)
    with ExitStack() as stack:
        stack.enter_context(torch_threads(options.threads))
        advance = stack.enter_context(progress("Scoring", total, "frames", quiet=quiet))
        if video is not None:
            stack.enter_context(video.recording(truth.fps or _DEFAULT_FPS))
        for index, camera in product(scored, range(len(truth.cameras))):
            streams = [data.frames(index, data.cameras[camera]) for data in (truth, *predictions)]
            scorer.add_episode(zip(*streams, strict=True), advance)

    scores = [
        {"prediction": str(path)} | {name: float(sums[index] / total) for name, sums in scorer.sums.items()}
        for index, path in enumerate(prediction_paths)
    ]
    shares = {name: region_sum / total for name, region_sum in scorer.region_sums.items()}
    return {"scores": scores, "frames": total, "perceptual": options.perceptual, **shares}


class _Scorer:
    """Sums the reward's components over frames, for each of the named predictions, and draws the regions."""

    def __init__(self, options: ScoreOptions, *, names: list[str], video: VideoWriter | None) -> None:
        self._context = options.context
        self._device = checked_device(options.device)
        self._video = video
        self._labels = ["truth", *names]
        self._reward = MotionReward(
            options.perceptual, alpha=options.alpha, beta=options.beta, scales=options.scales, weights=options.weights
        )
        self.sums = {name: np.zeros(len(names)) for name in ("reward", *_MEANS, "psnr")}
        self.region_sums = {"roi_area": 0.0, "roi_fallback": 0.0}

    def add_episode(self, steps: Iterator[tuple[np.ndarray, ...]], advance: Callable[[int], None]) -> None:
        """Score one camera of an episode. Each step holds the true frame and then each prediction's."""
        last_context_frame = next(islice(steps, self._context - 1, None))[0]
        previous = frames_to_tensor(np.stack([last_context_frame] * len(self._labels)), self._device)
        window_length = max(1, _WINDOW_PIXELS // previous[:, 0].numel())
        while window := list(islice(steps, window_length)):
            frames = frames_to_tensor(np.array(window), self._device).transpose(0, 1)  # (1 + N, T, 3, H, W)
            parts = self._reward.components(
                candidates=frames[1:], truth=frames[0], previous=previous[0], candidates_previous=previous[1:]
            )
            self._accumulate(parts, length=len(window))
            if self._video is not None:
                regions = motion_regions(frames[0], previous[0])
                for step, mask, crop, fallback in zip(window, *regions, strict=True):
                    picture = draw_regions(step, self._labels, mask[0].cpu().numpy(), crop, fallback=bool(fallback))
                    self._video.add(picture)
            previous = frames[:, -1]
            advance(len(window))

    def _accumulate(self, parts: dict[str, Tensor], *, length: int) -> None:
        sums = {name: parts[name].sum(dim=1) for name in _MEANS}
        sums["reward"] = length * self._reward.combine(parts)
        sums["psnr"] = psnr(parts["mse"]).sum(dim=1)
        for name, column in sums.items():
            self.sums[name] += column.cpu().numpy()
        for name in self.region_sums:
            self.region_sums[name] += parts[name].sum().item()


def _open_video(name: str | None, scored: Sequence[Path]) -> VideoWriter | None:
    if name is None:
        return None
    if any(Path(name).resolve() == path.resolve() for path in scored):
        raise InputError(f"--video {name} would replace a video that is scored")
    return VideoWriter(Path(name))


def _open_prediction(path: Path, truth: Episodes, options: DataOptions) -> Episodes:
    """Open a prediction's frames, and check that they match the truth's.

    It must have the truth's cameras, unless both have only one.
    """
    options = replace(options, action=None)
    source = open_source(path, options)
    cameras = source.cameras if len(source.cameras) == len(truth.cameras) == 1 else truth.cameras
    for camera in cameras:
        if camera not in (*source.cameras, *source.columns):
            offered = ", ".join(source.cameras) or "no frames"
            raise InputError(f"the truth's camera is {camera}, and {path} has {offered}")
    data = Episodes(path, replace(source, actions=[]), replace(options, camera=tuple(cameras), state=()))
    if len(data) != len(truth):
        raise InputError(f"{path} has {len(data):,} episodes, and the truth has {len(truth):,}")
    for index, (length, true_length) in enumerate(zip(data.lengths, truth.lengths, strict=True)):
        if length != true_length:
            where = f" in episode {index}" if len(data) > 1 else ""
            raise InputError(
                f"{path} has {length:,} frames{where}, and the truth has {true_length:,}. "
                "A prediction has the truth's length, context frames included."
            )
    if data.size != truth.size:
        size, true_size = ("×".join(map(str, each.size or ())) for each in (data, truth))
        raise InputError(f"{path} has frames of {size}, and the truth of {true_size}. --size resizes both.")
    return data
