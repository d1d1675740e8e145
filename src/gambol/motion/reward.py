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
from gambol.motion.distances import make_distance
from gambol.motion.regions import Crop, RegionOptions, check_frames, find_regions

Parts = Mapping[str, Tensor]
MAX_PSNR = 100.0
_LOSSES = ("global_loss", "roi_loss", "delta_loss")
_OF_CANDIDATES = ("mae", "mse", "perceptual", "roi_mae", "roi_perceptual", "delta_loss")


class MotionReward:
    """reward = −mean over T of (global_loss + α·(gs/rs)·roi_loss + β·(gs/ds)·delta_loss)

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
        self._regions, self.distance = parse_group(RegionOptions, regions), make_distance(perceptual, weights)

    def __call__(self, candidates: Tensor, truth: Tensor, previous: Tensor) -> Tensor:
        return self.combine(self.components(candidates, truth, previous))

    @torch.no_grad()
    def components(
        self, candidates: Tensor, truth: Tensor, previous: Tensor, *, candidates_previous: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Judge candidates (N, T, 3, H, W) against truth (T, 3, H, W), which follows previous (3, H, W), in [0, 1].

        Each component is (N, T), but for `roi_area` and `roi_fallback`, which are (T,). For a batch of clips, give
        all arguments a first axis B, which all components then have. To go on with a long video, give each
        candidate's last frame so far as `candidates_previous` (N, 3, H, W).
        """
        is_batch = getattr(truth, "ndim", 0) == 5
        check_frames(truth, previous, "BT" if is_batch else "T")
        _check_candidates(candidates, truth, candidates_previous)
        self.distance.check_size(*truth.shape[-2:])
        own = (
            previous.unsqueeze(-4).expand_as(candidates.select(-4, 0))
            if candidates_previous is None
            else candidates_previous
        )
        if not is_batch:
            return {
                name: part[0]
                for name, part in self._batch(*(x[None] for x in (candidates, truth, previous, own))).items()
            }
        return self._batch(candidates, truth, previous, own)

    def combine(self, parts: Parts) -> Tensor:
        """The reward of each candidate: (N,), or (B, N)."""
        whole, region, delta = self.scales
        losses = parts["global_loss"] + self.alpha * whole / region * parts["roi_loss"]
        rewards = -(losses + self.beta * whole / delta * parts["delta_loss"]).mean(dim=-1)
        if not (finite := rewards.isfinite()).all():
            culprits = ", ".join(name for name, part in parts.items() if not part.isfinite().all())
            raise GambolError(
                f"the reward of candidate {(~finite).nonzero()[0].tolist()} is not finite: see {culprits}"
            )
        return rewards

    def calibrate(self, parts: Parts | Iterable[Parts]) -> tuple[float, float, float]:
        """Set the scales to the mean losses in these components, and return them.

        Do it once, on the untuned model's samples of training clips.
        """
        totals, count = [0.0] * 3, 0
        for batch in [parts] if isinstance(parts, Mapping) else parts:
            totals = [total + batch[name].sum().item() for total, name in zip(totals, _LOSSES, strict=True)]
            count += batch["global_loss"].numel()
        for name, total in zip(_LOSSES, totals, strict=True):
            if not 0 < total < math.inf:
                raise InputError(f"cannot calibrate: {name} sums to {total} over {count} frames")
        self.scales = (totals[0] / count, totals[1] / count, totals[2] / count)
        return self.scales

    def _batch(self, candidates: Tensor, truth: Tensor, previous: Tensor, own: Tensor) -> dict[str, Tensor]:
        """A chunk is some true frames, of any clips and times, with all their candidates, or one with some."""
        clips, count, length, _, height, width = candidates.shape
        images = max(1, self._chunk_pixels // (height * width))
        parts = {name: truth.new_empty(clips, count, length, dtype=torch.float32) for name in _OF_CANDIDATES}
        areas, fallback = parts["mae"][:, 0].clone(), truth.new_empty(clips, length, dtype=torch.bool)
        for places in torch.arange(clips * length, device=truth.device).split(max(1, images // count)):
            b, t = places // length, places % length
            is_first, frames = (t == 0)[:, None, None, None], truth[b, t].float()
            before = torch.where(is_first, previous[b], truth[b, t - 1]).float()
            masks, crops, fallback[b, t] = find_regions(frames, before, self._regions)
            areas[b, t] = area = masks.float().mean(dim=(1, 2, 3))
            perceive = _Perceiver(self.distance, frames, crops)
            for some in (slice(start, start + images) for start in range(0, count, images)):
                guesses = candidates[b, some, t].float()
                own_before = torch.where(is_first[:, None], own[b, some], candidates[b, some, t - 1]).float()
                errors = guesses - frames[:, None]
                found = {"mse": errors.square(), "delta_loss": (errors - (own_before - before[:, None])).abs_()}
                found |= {"mae": errors.abs_(), "roi_mae": errors * masks[:, None]}
                found = {name: error.mean(dim=(2, 3, 4)) for name, error in found.items()}
                found["roi_mae"] /= area[:, None]
                found["perceptual"], found["roi_perceptual"] = perceive(guesses)
                for name, part in found.items():
                    parts[name][b, some, t] = part
        parts["global_loss"] = parts["mae"] + parts["perceptual"]
        parts["roi_loss"] = parts["roi_mae"] + parts["roi_perceptual"]
        return parts | {"roi_area": areas, "roi_fallback": fallback}


def psnr(mse: Tensor) -> Tensor:
    return (-10 * mse.log10()).clamp(max=MAX_PSNR)


class _Perceiver:
    """Holds the features of M true frames and of their crops. A crop that is the whole frame costs nothing."""

    def __init__(self, distance: Any, frames: Tensor, crops: list[Crop]) -> None:
        self._distance, self._crops = distance, crops
        by_size: dict[tuple[int, int], list[int]] = {}
        for row, (y0, y1, x0, x1) in enumerate(crops):
            distance.check_size(y1 - y0, x1 - x0)
            by_size.setdefault((y1 - y0, x1 - x0), []).append(row)
        self._whole = self._encode(frames[:, None])
        self._groups = [
            (rows, self._encode(self._cut(frames[:, None], rows)))
            for size, rows in by_size.items()
            if size != frames.shape[-2:]
        ]

    def __call__(self, guesses: Tensor) -> tuple[Tensor, Tensor]:
        """The (M, N) distances of (M, N, 3, H, W) frames, whole and cropped."""
        whole = self._distance.compare(self._encode(guesses), self._whole).float()
        cropped = whole.clone()
        for rows, features in self._groups:
            cropped[rows] = self._distance.compare(self._encode(self._cut(guesses, rows)), features).float()
        return whole, cropped

    def _cut(self, images: Tensor, rows: list[int]) -> Tensor:
        return torch.stack(
            [images[row, ..., slice(*self._crops[row][:2]), slice(*self._crops[row][2:])] for row in rows]
        )

    def _encode(self, images: Tensor) -> list[Tensor]:
        return [part.unflatten(0, images.shape[:2]) for part in self._distance.encode(2 * images.flatten(0, 1) - 1)]


def _check_candidates(candidates: Any, truth: Tensor, own: Tensor | None) -> None:
    if not isinstance(candidates, Tensor) or not candidates.is_floating_point():
        raise InputError(f"candidates must be a float tensor, got {getattr(candidates, 'dtype', type(candidates))}")
    shape, wanted = tuple(candidates.shape), tuple(truth.shape)
    if len(shape) != len(wanted) + 1 or shape[:-5] + shape[-4:] != wanted or not shape[-5]:
        expected = ", ".join(map(str, (*wanted[:-4], "N", *wanted[-4:])))
        raise InputError(f"for truth {wanted}, candidates must be ({expected}), got {shape}")
    if candidates.device != truth.device:
        raise InputError(f"candidates are on {candidates.device}, and the truth is on {truth.device}")
    if own is not None and own.shape != shape[:-4] + shape[-3:]:
        raise InputError(f"candidates_previous must be {shape[:-4] + shape[-3:]}, got {tuple(own.shape)}")
    low, high = (end.item() for end in candidates.aminmax())
    if math.isfinite(low + high) and (low < -0.75 or high > 4):  # a decoder may overshoot a little
        raise InputError(f"candidates must lie in about [0, 1], and have values from {low:g} to {high:g}")
