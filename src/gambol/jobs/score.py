"""`score`: the motion reward of predicted videos, streamed beside the truth."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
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

_WINDOW_PIXELS = 2**21
_MEANS = ("mae", "roi_mae", "delta_loss", "perceptual", "roi_perceptual", "global_loss", "roi_loss")


def score(paths: Sequence[Path], reading: DataOptions, options: ScoreOptions, quiet: bool) -> dict[str, Any]:
    """The first path is the truth. Figures are means over all scored frames, of all episodes and cameras."""
    video = None if options.video is None else VideoWriter(Path(options.video))
    if video is not None and any(Path(str(options.video)).resolve() == path.resolve() for path in paths):
        raise InputError(f"--video {options.video} would replace a video that is scored")
    truth = Episodes(paths[0], open_source(paths[0], reading), reading)
    truth._need_frames()
    sets = [truth, *(_open_prediction(path, truth, reading) for path in paths[1:])]
    scored = [index for index, length in enumerate(truth.lengths) if length > options.context]
    if not scored:
        raise InputError(f"no episode of {truth.path} is longer than the context of {options.context} frames")
    warn_of_short(len(truth) - len(scored), len(truth), f"no longer than the context of {options.context} frames")
    scorer = _Scorer(options, len(sets) - 1, video, ["truth", *(path.resolve().name for path in paths[1:])])
    total = len(truth.cameras) * sum(truth.lengths[index] - options.context for index in scored)
    with ExitStack() as stack:
        stack.enter_context(torch_threads(options.threads))
        advance = stack.enter_context(progress("Scoring", total, "frames", quiet))
        if video is not None:
            stack.enter_context(video.recording(truth.fps or 10))
        for index in scored:
            for at in range(len(truth.cameras)):
                scorer.add(zip(*(data.frames(index, data.cameras[at]) for data in sets), strict=True), advance)
    means = {name: (sums / total).tolist() for name, sums in scorer.sums.items()}
    scores = [
        {"prediction": str(path)} | {name: column[at] for name, column in means.items()}
        for at, path in enumerate(paths[1:])
    ]
    shares = {name: count / total for name, count in scorer.regions.items()}
    return {"scores": scores, "frames": total, "perceptual": options.perceptual, **shares}


class _Scorer:
    def __init__(self, options: ScoreOptions, count: int, video: VideoWriter | None, labels: list[str]) -> None:
        self._context, self._device, self._video, self._labels = (
            options.context,
            checked_device(options.device),
            video,
            labels,
        )
        self._reward = MotionReward(
            options.perceptual, options.alpha, options.beta, options.scales, weights=options.weights
        )
        self.sums = {name: np.zeros(count) for name in ("reward", *_MEANS, "psnr")}
        self.regions = {"roi_area": 0.0, "roi_fallback": 0.0}

    def add(self, moments: Iterator[tuple[np.ndarray, ...]], advance: Callable[[int], None]) -> None:
        """Each moment of an episode is the true frame and then each prediction's."""
        truth = next(islice(moments, self._context - 1, None))[0]
        last = frames_to_tensor(np.stack([truth] * len(self._labels)), self._device)
        while window := list(islice(moments, max(1, _WINDOW_PIXELS // (last.numel() // 3)))):
            frames = frames_to_tensor(np.array(window), self._device).transpose(0, 1)
            parts = self._reward.components(frames[1:], frames[0], last[0], candidates_previous=last[1:])
            self._count(parts, len(window))
            if self._video is not None:
                regions = motion_regions(frames[0], last[0])
                for moment, mask, crop, fallback in zip(window, *regions, strict=True):
                    self._video.add(draw_regions(moment, self._labels, mask[0].cpu().numpy(), crop, bool(fallback)))
            last = frames[:, -1]
            advance(len(window))

    def _count(self, parts: dict[str, Tensor], frames: int) -> None:
        sums = {name: parts[name].sum(dim=1) for name in _MEANS} | {"reward": frames * self._reward.combine(parts)}
        sums["psnr"] = psnr(parts["mse"]).sum(dim=1)
        for name, column in sums.items():
            self.sums[name] += column.cpu().numpy()
        for name in self.regions:
            self.regions[name] += parts[name].sum().item()


def _open_prediction(path: Path, truth: Episodes, options: DataOptions) -> Episodes:
    """With the truth's cameras, unless it has only one to offer."""
    source = open_source(path, options)
    cameras = source.cameras if len(source.cameras) == len(truth.cameras) == 1 else truth.cameras
    if missing := [camera for camera in cameras if camera not in (*source.cameras, *source.columns)]:
        raise InputError(
            f"the truth's camera is {missing[0]}, and {path} has {', '.join(source.cameras) or 'no frames'}"
        )
    data = Episodes(path, replace(source, actions=[]), replace(options, camera=tuple(cameras), state=()))
    if len(data) != len(truth):
        raise InputError(f"{path} has {len(data):,} episodes, and the truth has {len(truth):,}")
    for index, (length, true_length) in enumerate(zip(data.lengths, truth.lengths, strict=True)):
        if length != true_length:
            raise InputError(
                f"{path} has {length:,} frames{f' in episode {index}' * (len(data) > 1)}, and the truth has "
                f"{true_length:,}. A prediction has the truth's length, context frames included."
            )
    if data.size != truth.size:
        sizes = ["×".join(map(str, each.size or ())) for each in (data, truth)]
        raise InputError(f"{path} has frames of {sizes[0]}, and the truth of {sizes[1]}. --size resizes both.")
    return data
