"""Measuring predictions against held-out clips, beside the baselines that they have to beat."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT, MetricOptions, WorldEvalOptions
from gambol.episodes import ClipBatch, Clips
from gambol.motion import MotionReward, make_distance, motion_regions
from gambol.motion.reward import psnr
from gambol.nets.tensors import to_tensor
from gambol.objects.gliding import Distractors
from gambol.objects.painting import cover, draw
from gambol.runs.job import Metrics
from gambol.world.base import Context, Futures, WorldNetwork
from gambol.world.control.network import ControlNetwork
from gambol.world.inputs import to_pixels
from gambol.world.metrics import VISIBLE_CHANGE, accumulate, motion_threshold, reward_components
from gambol.world.network import VideoNetwork
from gambol.world.objective import recorded_units, to_pixel_places
from gambol.world.sampling import GREEDY, Sampler
from gambol.world.search import CRITERIA, best_rows, score_futures, search
from gambol.world.splits import spread_evenly

# The keys of the rows in which the model predicts.
GREEDY_ROW = "model"
LOW_TEMPERATURE_ROW = "cool"  # sampled at `--temperature`, which is below 1 by default
UNIT_TEMPERATURE_ROW = "sampled"  # sampled from the model's own distribution
_SAMPLED_ROWS = (GREEDY_ROW, LOW_TEMPERATURE_ROW, UNIT_TEMPERATURE_ROW)
# The same three, with the actions of another clip.
_SHUFFLED_ROWS = ("shuffled_actions", "shuffled_cool", "shuffled_sampled")
_CANDIDATES_PER_BEAM = 4
_EXAMPLES = 6
_EXAMPLE_RANKS = (0.05, 0.5)  # as shares of the clips, from the one that moves most
DEFAULT_SAMPLING = WorldEvalOptions()
FRAME_FIGURES = (
    *("reward", "psnr", "mae", "roi_mae", "delta_loss", "perceptual", "ssim"),
    *("repeated_frames", "motion_share"),
)


class Forecast(NamedTuple):
    """One row's (B, T, ...) predictions. States are in standard units, and rewards in the env's."""

    frames: Tensor
    states: Tensor
    rewards: Tensor | None


# Gives futures under the names of the table's rows. It takes a batch of clips, and others to borrow actions from.
Predictor = Callable[[ClipBatch, ClipBatch], dict[str, Forecast]]


class Example(NamedTuple):
    """A clip to show: uint8 (T, cameras, H, W, 3) with the context, and the truth's regions (T, cameras, H, W)."""

    truth: np.ndarray
    predicted: np.ndarray
    masks: np.ndarray
    # A control model's points in both, as (T, cameras, points, 2) rows and columns.
    true_points: np.ndarray | None = None
    predicted_points: np.ndarray | None = None


class WorldEvaluator:
    """Measures a model on evenly spaced clips.

    Its reward has the published weights and scales of 1, so that the figures of different runs can be compared.
    `distractors` are pasted on each context, while the truth stays clean.
    """

    def __init__(
        self, network: WorldNetwork, clips: Clips, options: MetricOptions, distractors: Distractors | None = None
    ) -> None:
        assert options.clips is not None
        self._network = network
        self._clips = clips
        self._distractors = distractors
        self._numbers = spread_evenly(clips, options.clips)
        if not network.layout.cameras:
            return
        self._min_motion = motion_threshold(clips)
        self._reward = MotionReward(options.perceptual, weights=options.weights, min_motion=self._min_motion)
        self._reward.distance.check_size(*network.layout.size)
        self._ssim = None  # unless the reward's own distance is another
        if options.perceptual != "ssim":
            self._ssim = make_distance("ssim")
            self._ssim.check_size(*network.layout.size)

    @property
    def clip_count(self) -> int:
        return len(self._numbers)

    def table(
        self, options: WorldEvalOptions = DEFAULT_SAMPLING, advance: Callable[[int], None] | None = None
    ) -> dict[str, Any]:
        """All rows of `gambol world eval`. Those that this model cannot have are None."""
        predictors = [*self.samplings(options), self.baselines]
        if self._network.layout.actions.width:
            predictors += self.samplings(options, shuffles_actions=True)
        if options.search is not None:
            sampler = Sampler.seeded(options.seed, top_k=options.top_k)
            predictors.append(self.searches(sampler, candidates=options.search))
        rows = self.measure(predictors, advance)
        return rows | {name: rows.get(name) for name in (*_SAMPLED_ROWS, *_SHUFFLED_ROWS)}

    @torch.no_grad()
    def measure(self, predictors: list[Predictor], advance: Callable[[int], None] | None = None) -> dict[str, Any]:
        """The mean figures of each row that the predictors give. `advance` is told of each batch's clips."""
        rows: dict[str, Metrics] = defaultdict(dict)
        other_numbers = np.roll(self._numbers, self.clip_count // 2)
        for part in self._batch_slices():
            batch = self._clips.take(self._numbers[part])
            others = self._clips.take(other_numbers[part])
            frames = self._network.frames_of(batch)
            self._paste_distractors(batch)
            futures: dict[str, Forecast] = {}
            for predict in predictors:
                futures |= predict(batch, others)
            figures = {}
            if batch.frames:
                figures = self._figures(torch.stack([row.frames for row in futures.values()], dim=1), frames)
            for index, (name, forecast) in enumerate(futures.items()):
                own = {key: column[:, index] for key, column in figures.items()} | self._errors(forecast, batch)
                accumulate(rows[name], own, weight=len(frames) / self.clip_count)
            if advance is not None:
                advance(len(frames))
        if not self._network.layout.cameras:
            return {name: dict.fromkeys(FRAME_FIGURES) | row for name, row in rows.items()}
        for row in rows.values():
            motion = row.pop("motion")
            true_motion = row.pop("true_motion")
            row["motion_share"] = motion / true_motion if true_motion else float(motion == 0)
        return dict(rows)

    def samplings(
        self, options: WorldEvalOptions = DEFAULT_SAMPLING, *, shuffles_actions: bool = False
    ) -> list[Predictor]:
        """The predictors that are greedy, that sample at the options' temperature, and that sample at 1."""
        names = _SHUFFLED_ROWS if shuffles_actions else _SAMPLED_ROWS
        predictors = []
        for name, temperature in zip(names, (0, options.temperature, 1), strict=True):
            sampler = Sampler.seeded(options.seed, temperature=temperature, top_k=options.top_k)
            predictors.append(self.sampling(name, sampler, shuffles_actions=shuffles_actions))
        return predictors if self._network.can_sample else predictors[:1]

    def sampling(self, name: str, sampler: Sampler, *, shuffles_actions: bool = False) -> Predictor:
        """The predictor of one row, which takes each clip's own actions or another clip's."""

        def predict(batch: ClipBatch, others: ClipBatch) -> dict[str, Forecast]:
            network = self._network
            actions = network.actions_of(others if shuffles_actions else batch)
            with_outcomes = network.layout.rewards is not None
            futures = network.imagine(network.context_of(batch), actions, sampler, with_outcomes=with_outcomes)
            return {name: self._forecast(futures, has_rewards=with_outcomes)}

        return predict

    def baselines(self, batch: ClipBatch, _others: ClipBatch) -> dict[str, Forecast]:
        """The predictor of the last context moment, and of the true frames after encoding and decoding them."""
        network = self._network
        frames = network.frames_of(batch, slice(CONTEXT - 1, None))
        states = network.states_of(batch)[:, CONTEXT - 1 :]
        last_reward = None if batch.rewards is None else to_tensor(batch.rewards[:, CONTEXT - 2, None], network.device)
        repeated = Forecast(frames[:, :1].expand_as(frames[:, 1:]), states[:, :1].expand_as(states[:, 1:]), last_reward)
        if not batch.frames:
            return {"repeat_last": repeated}
        return {"repeat_last": repeated, "tokenizer": Forecast(network.reconstruct(frames), states[:, 1:], None)}

    def searches(self, sampler: Sampler, *, candidates: int) -> Predictor:
        """The predictor of every kind of search, and of the upper bound that picks by the truth."""

        def predict(batch: ClipBatch, _others: ClipBatch) -> dict[str, Forecast]:
            contexts = self._network.context_of(batch)
            actions = self._network.actions_of(batch)
            frames = self._network.frames_of(batch)
            clips = []
            for index in range(len(frames)):
                one = slice(index, index + 1)
                context = Context(contexts.frames[one], contexts.states[one])
                clips.append(self._search_one(context, actions[one], frames[one], sampler, candidates))
            joined = {name: map(torch.cat, zip(*(clip[name] for clip in clips), strict=True)) for name in clips[0]}
            return {name: self._forecast(Futures(*parts), has_rewards=False) for name, parts in joined.items()}

        return predict

    @torch.no_grad()
    def examples(self) -> list[Example]:
        """Greedy predictions of clips from the 95th percentile of motion down to the median."""
        network = self._network
        if not network.layout.cameras:
            return []
        by_motion = self._numbers[np.argsort([self._true_motion(number) for number in self._numbers])[::-1]]
        ranks = np.unique(np.linspace(*_EXAMPLE_RANKS, _EXAMPLES) * (self.clip_count - 1) // 1).astype(int)
        batch = self._clips.take(by_motion[ranks])
        frames = self._network.frames_of(batch)
        self._paste_distractors(batch)
        given = network.context_of(batch).frames
        futures = self._greedy(batch)
        predictions = torch.cat([given, futures.frames], dim=1)
        columns = [to_pixels(frames), to_pixels(predictions), [self._region_masks(truth) for truth in frames]]
        if isinstance(network, ControlNetwork):
            predicted_points = torch.cat([network.find_points(given), network.points_of(futures.codes)], dim=1)
            columns += [
                to_pixel_places(each, network.layout) for each in (network.find_points(frames), predicted_points)
            ]
        return [Example(*parts) for parts in zip(*columns, strict=True)]

    @torch.no_grad()
    def outside_distractors(self) -> Metrics:
        """The greedy MAE with and without distractors, on the pixels that they would not have touched so far."""
        clean_error = 0.0
        distracted_error = 0.0
        pixels_outside = 0
        pixels = 0
        for part in self._batch_slices():
            batch = self._clips.take(self._numbers[part])
            truth = self._network.frames_of(batch, slice(CONTEXT, None))
            clean = self._greedy(batch).frames
            is_covered = torch.from_numpy(self._paste_distractors(batch)).to(truth.device)
            is_outside = ~(is_covered[:, CONTEXT:] | is_covered[:, :CONTEXT].any(dim=1, keepdim=True))
            clean_error += (clean - truth).abs_().mean(dim=-3)[is_outside].sum().item()
            distracted_error += (self._greedy(batch).frames - truth).abs_().mean(dim=-3)[is_outside].sum().item()
            pixels_outside += int(is_outside.sum())
            pixels += is_outside.numel()
        clean_mae = clean_error / max(pixels_outside, 1)
        mae = distracted_error / max(pixels_outside, 1)
        return {"clean_mae": clean_mae, "mae": mae, "growth": mae - clean_mae, "area": pixels_outside / pixels}

    def _batch_slices(self) -> Iterator[slice]:
        size = self._network.clips_at_once
        return (slice(start, start + size) for start in range(0, self.clip_count, size))

    def _greedy(self, batch: ClipBatch) -> Futures:
        return self._network.imagine(self._network.context_of(batch), self._network.actions_of(batch), GREEDY)

    def _forecast(self, futures: Futures, *, has_rewards: bool) -> Forecast:
        rewards = recorded_units(self._network.layout, futures.rewards) if has_rewards else None
        return Forecast(futures.frames, futures.states, rewards)

    def _errors(self, forecast: Forecast, batch: ClipBatch) -> dict[str, Tensor]:
        """The absolute errors of the state, in its standard deviations, and of the reward."""
        errors = {}
        if self._network.layout.state_dim:
            errors["state_error"] = (forecast.states - self._network.states_of(batch)[:, CONTEXT:]).abs()
        if forecast.rewards is not None and batch.rewards is not None:
            truth = to_tensor(batch.rewards[:, CONTEXT - 1 :], self._network.device)
            errors["reward_error"] = (forecast.rewards - truth).abs()
        return errors

    def _search_one(
        self, context: Context, actions: Tensor, truth: Tensor, sampler: Sampler, candidates: int
    ) -> dict[str, Futures]:
        network = self._network
        assert isinstance(network, VideoNetwork)
        futures = network.imagine(context, actions, sampler, copies=candidates)
        chosen = {f"search_{by}": futures.select(best_rows(score_futures(futures, candidates, by))) for by in CRITERIA}
        beam = max(1, candidates // _CANDIDATES_PER_BEAM)
        for by in CRITERIA:
            chosen[f"beam_{by}"] = search(network, context, actions, sampler, candidates=candidates, by=by, beam=beam)
        rewards = self._reward.combine(reward_components(self._reward, futures.frames[None], truth))
        return chosen | {"upper_bound": futures.select(best_rows(rewards))}

    def _true_motion(self, number: int) -> int:
        """How much a clip's last frame differs from its context."""
        videos = self._clips.take([number]).frames.values()
        return sum(np.abs(video[0, -1].astype(np.int16) - video[0, CONTEXT - 1]).sum() for video in videos)

    def _region_masks(self, truth: Tensor) -> np.ndarray:
        """The moving regions of one clip. They are empty in the context, and where nothing moves."""
        cameras = []
        for video in truth.unbind(dim=1):
            regions = motion_regions(video[1:], video[0], min_motion=self._min_motion)
            cameras.append(regions.masks & ~regions.fallback[:, None, None, None])
        masks = torch.cat(cameras, dim=1)
        return torch.cat([torch.zeros_like(masks[:CONTEXT]), masks[CONTEXT - 1 :]]).cpu().numpy()

    def _paste_distractors(self, batch: ClipBatch) -> np.ndarray:
        """Paste on the batch's contexts, the same each time for a clip.

        It returns the pixels that the distractors cover as they glide through the clips, (B, T, cameras, H, W).
        """
        size = self._network.layout.size
        length = self._clips.length
        is_covered = np.zeros((len(batch.starts), length, len(batch.frames), *size), bool)
        if self._distractors is None:
            return is_covered
        for clip, episode_and_start in enumerate(zip(batch.episodes, batch.starts, strict=True)):
            random = np.random.default_rng(episode_and_start)
            for camera, video in enumerate(batch.frames.values()):
                gliders = self._distractors.launch(size, random)
                is_covered[clip, :, camera] = [cover(gliders, size, time) for time in range(length)]
                for time in range(CONTEXT):
                    draw(gliders, video[clip, time], time)
        return is_covered

    def _figures(self, futures: Tensor, frames: Tensor) -> dict[str, Tensor]:
        """The figures of (B, rows, T, cameras, 3, H, W) futures. Each has the axes (B, rows, ...)."""
        components = reward_components(self._reward, futures, frames)
        truth = frames[:, None, CONTEXT - 1 :]
        if self._ssim is None:
            ssim_distance = components["perceptual"]
        else:
            targets = truth[:, :, 1:].expand_as(futures)
            ssim_distance = self._ssim(2 * futures.flatten(0, 3) - 1, 2 * targets.flatten(0, 3) - 1)
            ssim_distance = ssim_distance.view(futures.shape[:4])
        changes = futures.diff(dim=2, prepend=truth[:, :, :1].expand_as(futures[:, :, :1])).abs_().flatten(3)
        return {
            "reward": self._reward.combine(components),
            "psnr": psnr(components["mse"]),
            **{name: components[name] for name in ("mae", "roi_mae", "delta_loss", "perceptual")},
            "ssim": 1 - ssim_distance,
            "repeated_frames": changes.amax(dim=3) < VISIBLE_CHANGE,
            "motion": changes.mean(dim=3),
            "true_motion": truth.diff(dim=2).abs_().flatten(3).mean(dim=3).expand(futures.shape[:3]),
        }
