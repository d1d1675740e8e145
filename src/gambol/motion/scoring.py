"""The mean reward and components of predicted videos of any length, which are read a few frames at a time."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.motion.reward import MotionReward, psnr
from gambol.nets.tensors import frames_to_tensor

_WINDOW_PIXELS = 2**21  # of the truth and all predictions, that are held at once
_MEANS = ("mae", "roi_mae", "delta_loss", "perceptual", "roi_perceptual", "global_loss", "roi_loss")

FramesOfStep = tuple[np.ndarray, ...]  # uint8 (H, W, 3): the true frame, and then each prediction's


class ScoredWindow(NamedTuple):
    """T consecutive steps that were scored together."""

    steps: list[FramesOfStep]
    truth: Tensor  # (T, 3, H, W)
    previous: Tensor  # (3, H, W), the true frame before them


class VideoScorer:
    """Sums the reward and its components over frames, for each of several predictions of the same truth."""

    def __init__(self, reward: MotionReward, *, predictions: int, context: int, device: torch.device) -> None:
        self.frames = 0  # how many have been scored
        self._reward = reward
        self._predictions = predictions
        self._context = context
        self._device = device
        self._sums = {name: np.zeros(predictions) for name in ("reward", *_MEANS, "psnr")}
        self._region_sums = {"roi_area": 0.0, "roi_fallback": 0.0}

    def add_video(self, steps: Iterator[FramesOfStep], on_window: Callable[[ScoredWindow], None]) -> None:
        """Score the steps that follow the context, and hand each window of them to `on_window`."""
        last_context_frame = next(islice(steps, self._context - 1, None))[0]
        previous = frames_to_tensor(np.stack([last_context_frame] * (1 + self._predictions)), self._device)
        window_length = max(1, _WINDOW_PIXELS // previous[:, 0].numel())
        while window := list(islice(steps, window_length)):
            frames = frames_to_tensor(np.array(window), self._device).transpose(0, 1)  # (1 + N, T, 3, H, W)
            parts = self._reward.components(
                candidates=frames[1:], truth=frames[0], previous=previous[0], candidates_previous=previous[1:]
            )
            self._accumulate(parts, length=len(window))
            on_window(ScoredWindow(window, truth=frames[0], previous=previous[0]))
            previous = frames[:, -1]

    def means(self, prediction: int) -> dict[str, float]:
        """The figures of the prediction with this index, as means over all scored frames."""
        return {name: float(sums[prediction] / self.frames) for name, sums in self._sums.items()}

    def region_shares(self) -> dict[str, float]:
        """The share of a frame that the regions cover, and the share of frames that hardly move."""
        return {name: region_sum / self.frames for name, region_sum in self._region_sums.items()}

    def _accumulate(self, parts: dict[str, Tensor], *, length: int) -> None:
        sums = {name: parts[name].sum(dim=1) for name in _MEANS}
        sums["reward"] = length * self._reward.combine(parts)
        sums["psnr"] = psnr(parts["mse"]).sum(dim=1)
        for name, column in sums.items():
            self._sums[name] += column.cpu().numpy()
        for name in self._region_sums:
            self._region_sums[name] += parts[name].sum().item()
        self.frames += length
