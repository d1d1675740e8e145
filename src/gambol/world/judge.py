"""Measuring predictions against held-out clips, beside what they have to beat."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT, JudgeOptions
from gambol.episodes import ClipBatch, Clips
from gambol.motion import MotionReward, make_distance, motion_regions
from gambol.motion.reward import psnr
from gambol.objects.gliding import Distractors
from gambol.objects.painting import cover, draw
from gambol.world.network import Network, Past
from gambol.world.rollout import imagine
from gambol.world.sampling import Sampler
from gambol.world.search import CRITERIA, best, scores, search
from gambol.world.splits import spread_evenly
from gambol.world.stages import Metrics, add_to

_VISIBLE = 0.02  # the least change of a pixel that counts as one
_SAMPLED, _SHUFFLED = ("model", "cool", "sampled"), ("shuffled_actions", "shuffled_cool", "shuffled_sampled")
Predictor = Callable[[ClipBatch, ClipBatch], dict[str, Tensor]]  # from clips, and others, to named futures


class Example(NamedTuple):
    """uint8 (T, cameras, H, W, 3), context included, and the truth's regions (T, cameras, H, W)."""

    truth: np.ndarray
    predicted: np.ndarray
    masks: np.ndarray


def least_motion(clips: Clips) -> float:
    """The threshold of motion: the reward's own, or more where a camera's noise would fill the frame with regions."""
    films = clips.take(spread_evenly(clips, 16)).frames.values()
    noise = max(np.median(np.abs(film[:, 1].astype(np.int16) - film[:, 0]).mean(axis=-1)) for film in films) / 255
    return float(np.clip(4 * noise, _VISIBLE, 0.1))


def components(reward: MotionReward, futures: Tensor, frames: Tensor) -> dict[str, Tensor]:
    """(B, N, T) parts of (B, N, T, cameras, 3, H, W) futures of these clips' frames, as means over the cameras."""
    each = [
        reward.components(futures[:, :, :, at], frames[:, CONTEXT:, at], frames[:, CONTEXT - 1, at])
        for at in range(frames.shape[2])
    ]
    return {name: torch.stack([parts[name].float() for parts in each]).mean(dim=0) for name in each[0]}


class Judge:
    """Its reward has the published weights and scales of 1, so that figures of different runs can be compared.

    `distractors` are pasted on each context. The truth stays clean.
    """

    def __init__(
        self, network: Network, clips: Clips, options: JudgeOptions, distractors: Distractors | None = None
    ) -> None:
        self._distractors = distractors
        assert options.clips is not None
        self._network, self._clips, self.numbers = network, clips, spread_evenly(clips, options.clips)
        self.least_motion = least_motion(clips)
        self._reward = MotionReward(options.perceptual, weights=options.weights, min_motion=self.least_motion)
        self._ssim = None if options.perceptual == "ssim" else make_distance("ssim")
        for distance in filter(None, (self._reward.distance, self._ssim)):
            distance.check_size(*network.layout.size)

    def table(
        self,
        seed: int = 0,
        cool: float = 0.5,
        top_k: int | None = None,
        candidates: int | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> dict[str, Any]:
        """All rows of `gambol world eval`. Without actions, the shuffled ones are None."""
        rows = [*self.samplings(seed, cool, top_k), self._baselines]
        rows += self.samplings(seed, cool, top_k, shuffles=True) if self._network.layout.actions.width else []
        rows += (
            [self._searches(Sampler(1, top_k, torch.Generator().manual_seed(seed)), candidates)] if candidates else []
        )
        found = self.measure(rows, advance)
        return found | {name: found.get(name) for name in _SHUFFLED}

    def samplings(
        self, seed: int = 0, cool: float = 0.5, top_k: int | None = None, shuffles: bool = False
    ) -> list[Predictor]:
        return [
            self.sampling(name, Sampler(temperature, top_k, torch.Generator().manual_seed(seed)), shuffles)
            for name, temperature in zip(_SHUFFLED if shuffles else _SAMPLED, (0, cool, 1), strict=True)
        ]

    def sampling(self, name: str, sampler: Sampler, shuffles: bool = False) -> Predictor:
        def predict(batch: ClipBatch, others: ClipBatch) -> dict[str, Tensor]:
            actions = self._network.actions_of(others if shuffles else batch)
            return {name: imagine(self._network, self._network.past_of(batch), actions, sampler).frames}

        return predict

    @torch.no_grad()
    def measure(self, rows: list[Predictor], advance: Callable[[int], None] = lambda _: None) -> dict[str, Metrics]:
        totals: dict[str, Metrics] = {}
        size, others = self._network.clips_at_once, np.roll(self.numbers, len(self.numbers) // 2)
        for part in (slice(start, start + size) for start in range(0, len(self.numbers), size)):
            batch, other = self._clips.take(self.numbers[part]), self._clips.take(others[part])
            frames = self._network.frames_of(batch)
            self._distract(batch)
            futures = {name: future for predict in rows for name, future in predict(batch, other).items()}
            figures = self._figures(torch.stack(list(futures.values()), dim=1), frames)
            for at, name in enumerate(futures):
                own = {key: column[:, at] for key, column in figures.items()}
                add_to(totals.setdefault(name, {}), own, len(frames) / len(self.numbers))
            advance(len(frames))
        for row in totals.values():
            moved, truly = row.pop("motion"), row.pop("true_motion")
            row["motion_share"] = moved / truly if truly else float(moved == 0)
        return totals

    @torch.no_grad()
    def examples(self, count: int = 6) -> list[Example]:
        """Greedy predictions, of clips from the 95th percentile of motion down to the median."""
        films = (self._clips.take([number]).frames.values() for number in self.numbers)
        motion = [
            sum(np.abs(film[0, -1].astype(np.int16) - film[0, CONTEXT - 1]).sum() for film in each) for each in films
        ]
        ranks = np.unique(np.linspace(0.05, 0.5, count) * (len(motion) - 1) // 1).astype(int)
        batch = self._clips.take(self.numbers[np.argsort(motion)[::-1][ranks]])
        frames, found = self._network.frames_of(batch), []
        self._distract(batch)
        futures = torch.cat([self._network.past_of(batch).frames, self._greedy(batch)], dim=1)
        for truth, future in zip(frames, futures, strict=True):
            regions = [motion_regions(film[1:], film[0], min_motion=self.least_motion) for film in truth.unbind(dim=1)]
            masks = torch.cat([each.masks & ~each.fallback[:, None, None, None] for each in regions], dim=1)
            masks = torch.cat([torch.zeros_like(masks[:CONTEXT]), masks[CONTEXT - 1 :]])
            found.append(Example(to_pixels(truth), to_pixels(future), masks.cpu().numpy()))
        return found

    @torch.no_grad()
    def outside_distractors(self) -> Metrics:
        """The greedy MAE with and without distractors, on the pixels that they would not have touched so far."""
        sums, size = np.zeros(4), self._network.clips_at_once
        for start in range(0, len(self.numbers), size):
            batch = self._clips.take(self.numbers[start : start + size])
            truth, clean = self._network.frames_of(batch, slice(CONTEXT, None)), self._greedy(batch)
            covered = torch.from_numpy(self._distract(batch)).to(truth.device)
            outside = ~(covered[:, CONTEXT:] | covered[:, :CONTEXT].any(dim=1, keepdim=True))
            errors = [
                (future - truth).abs_().mean(dim=-3)[outside].sum().item() for future in (clean, self._greedy(batch))
            ]
            sums += [*errors, outside.sum().item(), outside.numel()]
        clean_mae, mae = (sums[:2] / max(sums[2], 1)).tolist()
        return {"clean_mae": clean_mae, "mae": mae, "growth": mae - clean_mae, "area": float(sums[2] / sums[3])}

    def _greedy(self, batch: ClipBatch) -> Tensor:
        return self.sampling("", Sampler())(batch, batch)[""]

    def _distract(self, batch: ClipBatch) -> np.ndarray:
        """Paste on its contexts, the same for a clip each time. Returns (B, T, cameras, H, W): where they glide."""
        size, length = self._network.layout.size, self._clips.length
        covered = np.zeros((len(batch.starts), length, len(batch.frames), *size), bool)
        for clip, place in enumerate(zip(batch.episodes, batch.starts, strict=True) if self._distractors else ()):
            random = np.random.default_rng(place)
            for camera, film in enumerate(batch.frames.values()):
                gliders = self._distractors.launch(size, random)  # type: ignore[union-attr]
                covered[clip, :, camera] = [cover(gliders, size, time) for time in range(length)]
                for time in range(CONTEXT):
                    draw(gliders, film[clip, time], time)
        return covered

    def _baselines(self, batch: ClipBatch, _: ClipBatch) -> dict[str, Tensor]:
        tokenizer, frames = self._network.tokenizer, self._network.frames_of(batch, slice(CONTEXT - 1, None))
        digits = tokenizer.encode(frames)
        floor = tokenizer.decode(digits[:, 1:], tokenizer.scene(frames[:, :1], digits[:, :1])).clamp_(0, 1)
        return {"repeat_last": frames[:, :1].expand_as(floor), "tokenizer": floor}

    def _searches(self, sampler: Sampler, count: int) -> Predictor:
        def predict(batch: ClipBatch, _: ClipBatch) -> dict[str, Tensor]:
            network, found = self._network, dict[str, list[Tensor]]()
            past, actions, frames = network.past_of(batch), network.actions_of(batch), network.frames_of(batch)
            for one in (slice(at, at + 1) for at in range(len(frames))):
                given = network, Past(past.frames[one], past.states[one]), actions[one], sampler, count
                futures = imagine(*given)
                chosen = {f"search_{by}": futures.frames[best(scores(futures, count, by), 1)] for by in CRITERIA}
                chosen |= {f"beam_{by}": search(*given, by, max(1, count // 4)).frames for by in CRITERIA}
                rewards = self._reward.combine(components(self._reward, futures.frames[None], frames[one]))
                for name, future in (chosen | {"upper_bound": futures.frames[best(rewards, 1)]}).items():
                    found.setdefault(name, []).append(future)
            return {name: torch.cat(futures) for name, futures in found.items()}

        return predict

    def _figures(self, futures: Tensor, frames: Tensor) -> dict[str, Any]:
        parts, truth = components(self._reward, futures, frames), frames[:, None, CONTEXT - 1 :]
        figures = {"reward": self._reward.combine(parts), "psnr": psnr(parts["mse"])}
        figures |= {name: parts[name] for name in ("mae", "roi_mae", "delta_loss", "perceptual")}
        figures["ssim"] = 1 - parts["perceptual"]
        if self._ssim is not None:
            pairs = (2 * x.flatten(0, 3) - 1 for x in (futures, truth[:, :, 1:].expand_as(futures)))
            figures["ssim"] = 1 - self._ssim(*pairs).view(futures.shape[:4])
        changes = futures.diff(dim=2, prepend=truth[:, :, :1].expand_as(futures[:, :, :1])).abs_().flatten(3)
        true_motion = truth.diff(dim=2).abs_().flatten(3).mean(dim=3).expand(futures.shape[:3])
        return figures | {
            "repeated_frames": changes.amax(dim=3) < _VISIBLE,
            "motion": changes.mean(dim=3),
            "true_motion": true_motion,
        }


def to_pixels(frames: Tensor) -> np.ndarray:
    return (255 * frames).round_().byte().movedim(-3, -1).contiguous().cpu().numpy()
