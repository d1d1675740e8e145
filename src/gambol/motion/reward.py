"""The reward's components, their combination, and the calibration of their scales."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gambol.config import data, values
from gambol.config.resolve import parse_group, parse_value
from gambol.errors import GambolError, InputError
from gambol.motion.distances import Distance, make_distance
from gambol.motion.regions import Crop, RegionOptions, check_frames, find_regions

Parts = Mapping[str, Tensor]
MAX_PSNR = 100.0
_LOSSES = ("global_loss", "roi_loss", "delta_loss")
_PER_CANDIDATE = ("mae", "mse", "perceptual", "roi_mae", "roi_perceptual", "delta_loss")
# A decoder may overshoot [0, 1] a little. Values past these are of another range, such as [-1, 1] or 0…255.
_LOWEST_CANDIDATE = -0.75
_HIGHEST_CANDIDATE = 4


class MotionReward:
    """Scores predicted videos against the true one, with extra weight on the parts that move.

    reward = −mean over T of (global_loss + α·(gs/rs)·roi_loss + β·(gs/ds)·delta_loss)

    Args:
        perceptual: A distance's name, or a function of two (N, 3, H, W) batches in [−1, 1] that gives N distances.
        scales: gs, rs and ds, the typical sizes of the three losses. `calibrate` measures them.
        weights: Where a named distance's weights are, as for `make_distance`.
        chunk_pixels: At most this many pixels of candidates, or else one frame, are worked on at once.
        regions: Options of `motion_regions`.
    """

    def __init__(
        self,
        perceptual: str | Callable[[Tensor, Tensor], Tensor] = "ssim",
        alpha: float = 0.5,
        beta: float = 0.25,
        scales: Sequence[float] = (1.0, 1.0, 1.0),
        *,
        weights: str | os.PathLike[str] | None = None,
        chunk_pixels: int = 2**16,
        **regions: Any,
    ) -> None:
        self.alpha: float = parse_value(values.real(0), float(alpha), "alpha")
        self.beta: float = parse_value(values.real(0), float(beta), "beta")
        self.scales: tuple[float, float, float] = parse_value(data.scales, [*map(float, scales)], "scales")
        self._chunk_pixels = parse_value(values.whole(1, 2**40), chunk_pixels, "chunk_pixels")
        self._regions = parse_group(RegionOptions, regions)
        self.distance = make_distance(perceptual, weights)

    def __call__(self, candidates: Tensor, truth: Tensor, previous: Tensor) -> Tensor:
        """Return each candidate's reward. The arguments are those of `components`."""
        return self.combine(self.components(candidates, truth, previous))

    @torch.no_grad()
    def components(
        self, candidates: Tensor, truth: Tensor, previous: Tensor, *, candidates_previous: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Compare candidates (N, T, 3, H, W) with truth (T, 3, H, W), which follows previous (3, H, W), in [0, 1].

        Each component is (N, T), but for `roi_area` and `roi_fallback`, which are (T,). For a batch of clips, give
        all arguments a first axis B, which all components then have. To go on with a long video, give each
        candidate's last frame so far as `candidates_previous` (N, 3, H, W).
        """
        is_batch = getattr(truth, "ndim", 0) == 5
        check_frames(truth, previous, is_batch=is_batch)
        _check_candidates(candidates, truth, candidates_previous)
        self.distance.check_size(*truth.shape[-2:])
        if candidates_previous is None:
            candidates_previous = previous.unsqueeze(-4).expand_as(candidates.select(-4, 0))
        if is_batch:
            return self._batch_components(candidates, truth, previous, candidates_previous)
        parts = self._batch_components(candidates[None], truth[None], previous[None], candidates_previous[None])
        return {name: part[0] for name, part in parts.items()}

    def combine(self, parts: Parts) -> Tensor:
        """Weigh the components into the reward of each candidate, which is (N,), or (B, N) for a batch."""
        global_scale, region_scale, delta_scale = self.scales
        region_weight = self.alpha * global_scale / region_scale
        delta_weight = self.beta * global_scale / delta_scale
        losses = parts["global_loss"] + region_weight * parts["roi_loss"] + delta_weight * parts["delta_loss"]
        rewards = -losses.mean(dim=-1)
        if not rewards.isfinite().all():
            candidate = (~rewards.isfinite()).nonzero()[0].tolist()
            culprits = ", ".join(name for name, part in parts.items() if not part.isfinite().all())
            raise GambolError(f"the reward of candidate {candidate} is not finite: see {culprits}")
        return rewards

    def calibrate(self, parts: Parts | Iterable[Parts]) -> tuple[float, float, float]:
        """Set the scales to the mean losses in these components, and return them.

        Do it once, on the untuned model's samples of training clips.
        """
        batches = [parts] if isinstance(parts, Mapping) else parts
        totals = dict.fromkeys(_LOSSES, 0.0)
        count = 0
        for batch in batches:
            for name in _LOSSES:
                totals[name] += batch[name].sum().item()
            count += batch["global_loss"].numel()
        for name, total in totals.items():
            if not 0 < total < math.inf:
                raise InputError(f"cannot calibrate: {name} sums to {total} over {count} frames")
        self.scales = (totals["global_loss"] / count, totals["roi_loss"] / count, totals["delta_loss"] / count)
        return self.scales

    def _batch_components(
        self, candidates: Tensor, truth: Tensor, previous: Tensor, candidates_previous: Tensor
    ) -> dict[str, Tensor]:
        """Compute the components of a batch in chunks, to bound the memory that is used.

        A chunk is M true frames, of any clips and times, with all their candidates. If even that is too much, it is
        one true frame with some of its candidates.
        """
        clips, count, length, _, height, width = candidates.shape
        chunk_images = max(1, self._chunk_pixels // (height * width))
        parts = {name: truth.new_empty(clips, count, length, dtype=torch.float32) for name in _PER_CANDIDATE}
        areas = truth.new_empty(clips, length, dtype=torch.float32)
        fallback = truth.new_empty(clips, length, dtype=torch.bool)
        for chunk in torch.arange(clips * length, device=truth.device).split(max(1, chunk_images // count)):
            clip = chunk // length
            time = chunk % length
            is_first = (time == 0)[:, None, None, None]
            frames = truth[clip, time].float()
            before = torch.where(is_first, previous[clip], truth[clip, time - 1]).float()
            regions = find_regions(frames, before, self._regions)
            area = regions.masks.float().mean(dim=(1, 2, 3))
            areas[clip, time] = area
            fallback[clip, time] = regions.fallback
            encoded_truth = _EncodedTruth(self.distance, frames, regions.crops)
            for start in range(0, count, chunk_images):
                some = slice(start, start + chunk_images)
                predicted = candidates[clip, some, time].float()
                predicted_before = torch.where(
                    is_first[:, None], candidates_previous[clip, some], candidates[clip, some, time - 1]
                ).float()
                found = _pixel_losses(
                    errors=predicted - frames[:, None],
                    errors_before=predicted_before - before[:, None],
                    masks=regions.masks,
                    area=area,
                )
                found["perceptual"], found["roi_perceptual"] = encoded_truth.distances_to(predicted)
                for name, part in found.items():
                    parts[name][clip, some, time] = part
        parts["global_loss"] = parts["mae"] + parts["perceptual"]
        parts["roi_loss"] = parts["roi_mae"] + parts["roi_perceptual"]
        return parts | {"roi_area": areas, "roi_fallback": fallback}


def psnr(mse: Tensor) -> Tensor:
    """Return the peak signal-to-noise ratio in decibels, for values in [0, 1]. It is at most `MAX_PSNR`."""
    return (-10 * mse.log10()).clamp(max=MAX_PSNR)


def _pixel_losses(*, errors: Tensor, errors_before: Tensor, masks: Tensor, area: Tensor) -> dict[str, Tensor]:
    """Reduce errors (M, N, 3, H, W) to losses (M, N), given masks (M, 1, H, W) that cover a share `area` (M,).

    The error of a frame's change from the one before equals the change of its error. `errors` is overwritten.
    """
    image_axes = (2, 3, 4)
    mse = errors.square().mean(dim=image_axes)
    delta_loss = (errors - errors_before).abs_().mean(dim=image_axes)
    absolute_errors = errors.abs_()
    return {
        "mse": mse,
        "delta_loss": delta_loss,
        "mae": absolute_errors.mean(dim=image_axes),
        "roi_mae": (absolute_errors * masks[:, None]).mean(dim=image_axes) / area[:, None],
    }


class _EncodedTruth:
    """The perceptual features of M true frames and of their crops, which all candidates are compared with.

    Crops of one size are encoded together. A crop that is the whole frame is not encoded again.
    """

    def __init__(self, distance: Distance, frames: Tensor, crops: list[Crop]) -> None:
        self._distance = distance
        self._crops = crops
        rows_by_size: dict[tuple[int, int], list[int]] = {}
        for row, (y0, y1, x0, x1) in enumerate(crops):
            distance.check_size(y1 - y0, x1 - x0)
            rows_by_size.setdefault((y1 - y0, x1 - x0), []).append(row)
        self._frame_features = self._encode(frames[:, None])
        self._crop_features = [
            (rows, self._encode(self._crop(frames[:, None], rows)))
            for size, rows in rows_by_size.items()
            if size != frames.shape[-2:]
        ]

    def distances_to(self, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (M, N) distances to predicted frames (M, N, 3, H, W), whole and cropped."""
        whole = self._distance.compare(self._encode(predicted), self._frame_features).float()
        cropped = whole.clone()
        for rows, features in self._crop_features:
            cropped[rows] = self._distance.compare(self._encode(self._crop(predicted, rows)), features).float()
        return whole, cropped

    def _crop(self, images: Tensor, rows: list[int]) -> Tensor:
        crops = []
        for row in rows:
            y0, y1, x0, x1 = self._crops[row]
            crops.append(images[row, ..., y0:y1, x0:x1])
        return torch.stack(crops)

    def _encode(self, images: Tensor) -> list[Tensor]:
        """Encode (M, N, 3, H, W) images in [0, 1], and keep their two leading axes."""
        features = self._distance.encode(2 * images.flatten(0, 1) - 1)
        return [part.unflatten(0, images.shape[:2]) for part in features]


def _check_candidates(candidates: Any, truth: Tensor, candidates_previous: Tensor | None) -> None:
    if not isinstance(candidates, Tensor) or not candidates.is_floating_point():
        raise InputError(f"candidates must be a float tensor, got {getattr(candidates, 'dtype', type(candidates))}")
    shape = tuple(candidates.shape)
    wanted = tuple(truth.shape)
    if len(shape) != len(wanted) + 1 or shape[:-5] + shape[-4:] != wanted or not shape[-5]:
        expected = ", ".join(map(str, (*wanted[:-4], "N", *wanted[-4:])))
        raise InputError(f"for truth {wanted}, candidates must be ({expected}), got {shape}")
    if candidates.device != truth.device:
        raise InputError(f"candidates are on {candidates.device}, and the truth is on {truth.device}")
    one_frame_each = shape[:-4] + shape[-3:]
    if candidates_previous is not None and candidates_previous.shape != one_frame_each:
        raise InputError(f"candidates_previous must be {one_frame_each}, got {tuple(candidates_previous.shape)}")
    low, high = (end.item() for end in candidates.aminmax())
    if math.isfinite(low + high) and (low < _LOWEST_CANDIDATE or high > _HIGHEST_CANDIDATE):
        raise InputError(f"candidates must lie in about [0, 1], and have values from {low:g} to {high:g}")
