"""Tuning: group relative policy optimisation (Shao et al. 2024) of the transformer, on decoded futures."""

import copy
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT, TuneOptions
from gambol.episodes import ClipBatch
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.runs.job import Metrics
from gambol.storage import Tree
from gambol.world.dynamics import Dynamics
from gambol.world.imagination import Futures, imagine
from gambol.world.metrics import accumulate, pixel_changes
from gambol.world.network import VideoNetwork
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.rewards import ClipReward
from gambol.world.sampling import SEED_LIMIT, Sampler, log_likelihood
from gambol.world.splits import Split, even_batches
from gambol.world.stages.base import Stage

_LOGGED = ("mae", "perceptual", "global_loss", "roi_mae", "roi_perceptual", "roi_loss", "delta_loss", "roi_area")
_CALIBRATION_CLIPS = 64
_CALIBRATION_BATCHES = 4
_PRICE_LEARNING_RATE = 0.1
_MAX_PRICE = 3.0
_MAX_LOG_RATIO = 20
_MIN_LOG_PROBABILITY = -30  # keeps exp() out of the denormal numbers, which are slow
_MIN_RELATIVE_STD = 1e-6  # rewards that differ by less are equal but for rounding
_MIN_CELL_STD = 1e-8


def group_advantages(rewards: Tensor) -> Tensor:
    """(r − mean) / std within each row of (groups, futures) rewards. Equal rewards give no advantage."""
    centred = rewards - rewards.mean(dim=1, keepdim=True)
    std = rewards.std(dim=1, keepdim=True)
    return torch.where(std > _MIN_RELATIVE_STD * rewards.abs().amax(dim=1, keepdim=True), centred / std, 0)


def cell_advantages(rewards: Tensor) -> Tensor:
    """Advantages from (groups, futures, T, cameras, rows, columns) rewards.

    Each cell is compared with the same cell of its group's other futures. One scale serves the whole group, so cells
    in which the futures hardly differ get hardly any advantage.
    """
    centred = rewards - rewards.mean(dim=1, keepdim=True)
    std = centred.square().flatten(1).mean(dim=1).sqrt()
    return centred / std.clamp(min=_MIN_CELL_STD).view(-1, 1, 1, 1, 1, 1)


def clipped_loss(new: Tensor, old: Tensor, advantages: Tensor, *, clip: float, dual_clip: float) -> Tensor:
    """PPO's loss for each token, from its log-likelihoods.

    It is −min(ratio · A, clip(ratio) · A). Where A < 0, the dual clip (Ye et al. 2020) caps it at −dual_clip · A.
    """
    ratio = (new - old).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    losses = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip))
    return torch.where(advantages < 0, losses.minimum(-advantages * dual_clip), losses)


def k3(new: Tensor, reference: Tensor) -> Tensor:
    """Schulman's estimate of KL(new ‖ reference), from the log-likelihoods of tokens that were drawn from `new`."""
    log_ratio = (reference - new).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return log_ratio.exp() - log_ratio - 1


@dataclass(kw_only=True)
class MotionConstraint:
    """Keeps tuning from freezing the picture. `price` is a Lagrange multiplier, which is paid for predicted motion."""

    typical: float = 1.0  # the true motion of a typical clip
    share: float = 0.0  # of the true motion, which predictions are to keep
    price: float = 0.0

    def shortfall(self, predicted: Tensor, true: Tensor) -> float:
        """How much motion the predictions lack, in units of a typical clip's."""
        return (self.share * true.mean() - predicted.mean()).item() / self.typical

    def adjust_price(self, shortfall: float) -> None:
        self.price = min(max(self.price + _PRICE_LEARNING_RATE * shortfall, 0), _MAX_PRICE)


class _Samples(NamedTuple):
    """Sampled futures, ready for the loss."""

    digits: Tensor  # with the context's
    controls: Tensor
    advantages: Tensor  # they broadcast over the tokens

    def split(self, size: int) -> list["_Samples"]:
        return [_Samples(*parts) for parts in zip(*(tensor.split(size) for tensor in self), strict=True)]


class TuningStage(Stage):
    """Samples a group of futures for each clip, and raises the likelihood of those that the reward prefers.

    A new tuning calls `calibrate` first, and a resumed one `load_extras`.
    """

    name = "tuning"
    validates_first = True

    def __init__(
        self,
        network: VideoNetwork,
        split: Split,
        options: TuneOptions,
        reward: ClipReward,
        *,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.reference = copy.deepcopy(network.dynamics).requires_grad_(requires_grad=False)  # the KL is taken from it
        super().__init__(network.dynamics.requires_grad_(), learning_rate=options.learning_rate, group=group)
        self.network = network
        self.reward = reward
        self.motion = MotionConstraint()
        self.untuned_figures: dict[str, Metrics] = {}  # the evaluation's rows from before the first update
        self._split = split
        self._options = options

    def calibrate(self) -> None:
        """Scale the reward's parts, and set the motion to keep, on the untuned model's samples of training clips."""
        sampler = Sampler.seeded(0)
        batch_size = self.network.clips_at_once
        count = min(_CALIBRATION_CLIPS, _CALIBRATION_BATCHES * batch_size)
        components = []
        motions = []
        for batch, _ in even_batches(self._split.train, count=count, batch_size=batch_size):
            futures = self._imagine(batch, sampler)
            components.append(self._score(batch, futures)[1])
            motions.append([motion.mean().item() for motion in self._motions(batch, futures)])
        self.reward.motion.calibrate(components)
        predicted, true = np.mean(motions, axis=0).tolist()
        if true > 0 and self._options.keep_motion:
            self.motion = MotionConstraint(typical=true, share=min(1, predicted / true))

    def extras(self) -> Tree:
        return {
            "reference": to_arrays(self.reference.state_dict()),
            "scales": self.reward.motion.scales,
            "before": self.untuned_figures,
            "motion": asdict(self.motion),
        }

    def load_extras(self, components: Tree) -> None:
        self.reference.load_state_dict(to_tensors(components["reference"], self.network.device))
        self.reward.motion.scales = tuple(components["scales"])
        self.untuned_figures = components["before"]
        self.motion = MotionConstraint(**components["motion"])

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        options = self._options
        batch = self._sample(self._split.train, options.batch_size, random)  # a clip's whole group stays on its rank
        samples, totals = self._collect(batch, Sampler.seeded(int(random.integers(SEED_LIMIT)), group=self.group))
        chunks = samples.split(self.network.clips_at_once)
        old_likelihoods = []
        reference_likelihoods = []
        for epoch in range(options.epochs):
            for index, chunk in enumerate(chunks):
                new, log_probabilities = self._likelihoods(self.network.dynamics, chunk)
                if epoch == 0:
                    old_likelihoods.append(new.detach())
                    reference_likelihoods.append(self._likelihoods(self.reference, chunk)[0])
                old = old_likelihoods[index]
                loss = clipped_loss(new, old, chunk.advantages, clip=options.clip, dual_clip=options.dual_clip).mean()
                kl = k3(new, reference_likelihoods[index]).mean()
                share = len(new) / len(samples.digits)
                ((loss + options.kl * kl) * share).backward()
                with torch.no_grad():
                    probabilities = log_probabilities.clamp(min=_MIN_LOG_PROBABILITY).exp()
                    entropy = -(probabilities * log_probabilities).sum() / new.numel()
                    is_clipped = ((new - old).exp() - 1).abs() > options.clip
                logged = {"kl": kl, "entropy": entropy, "clip_fraction": is_clipped}
                accumulate(totals, logged, weight=share / options.epochs)
            totals |= self._optimizer_step(progress)
        return totals

    def validate(self, count: int) -> Metrics:
        totals: Metrics = {}
        sampler = Sampler.seeded(0)
        for batch, share in even_batches(self._split.validation, count=count, batch_size=self.network.clips_at_once):
            rewards, components = self._score(batch, self._imagine(batch, sampler))
            accumulate(totals, {"loss": -rewards, "reward": rewards} | _logged(components), weight=share)
        return totals

    @torch.no_grad()
    def _collect(self, batch: ClipBatch, sampler: Sampler) -> tuple[_Samples, Metrics]:
        """Sample and score a group of futures for each clip. It also adjusts the price of motion."""
        network = self.network
        copies = self._options.group
        futures = self._imagine(batch, sampler, copies=copies)
        rewards, components = self._score(batch, futures)
        motion, true_motion = self._motions(batch, futures)
        (shortfall,) = self.group.means([self.motion.shortfall(motion, true_motion)])
        self.motion.adjust_price(shortfall)
        advantages = self._advantages(batch, futures, rewards, motion)

        metrics: Metrics = {}
        logged = {"reward": rewards, "reward_std": rewards.std(dim=1)} | _logged(components)
        accumulate(metrics, logged | {"motion": motion, "true_motion": true_motion}, weight=1)
        metrics["motion_price"] = self.motion.price

        context = network.context_of(batch)
        digits = network.tokenizer.encode(context.frames).repeat_interleave(copies, dim=0)
        states = context.states.repeat_interleave(copies, dim=0)
        actions = network.actions_of(batch).repeat_interleave(copies, dim=0)
        controls = network.controls(actions, torch.cat([states, futures.states[:, :-1]], dim=1))
        return _Samples(torch.cat([digits, futures.digits], dim=1), controls, advantages), metrics

    def _advantages(self, batch: ClipBatch, futures: Futures, rewards: Tensor, motion: Tensor) -> Tensor:
        """An advantage for each cell of each future, or one for a whole future."""
        price = self.motion.price
        if self._options.credit == "cell":
            groups = futures.frames.unflatten(0, (-1, self._options.group))
            cell_rewards = self.reward.by_cell(groups, self.network.frames_of(batch), motion_price=price)
            return cell_advantages(cell_rewards).flatten(0, 1)[..., None]
        if price > 0:
            rewards = rewards + self.reward.motion_bonus(motion, price)
        return group_advantages(rewards).view(-1, 1, 1, 1, 1, 1)

    def _imagine(self, batch: ClipBatch, sampler: Sampler, *, copies: int = 1) -> Futures:
        network = self.network
        return imagine(network, network.context_of(batch), network.actions_of(batch), sampler, copies=copies)

    def _score(self, batch: ClipBatch, futures: Futures) -> tuple[Tensor, dict[str, Tensor]]:
        return self.reward(futures.frames.unflatten(0, (len(batch.starts), -1)), self.network.frames_of(batch))

    def _motions(self, batch: ClipBatch, futures: Futures) -> tuple[Tensor, Tensor]:
        """The mean change of a pixel in each future (B, N), and in the truth (B, 1)."""
        frames = self.network.frames_of(batch)
        predicted = pixel_changes(futures.frames.unflatten(0, (len(frames), -1)), frames)
        true = pixel_changes(frames[:, None, CONTEXT:], frames)
        return predicted.flatten(2).mean(dim=2), true.flatten(2).mean(dim=2)

    def _likelihoods(self, dynamics: Dynamics, samples: _Samples) -> tuple[Tensor, Tensor]:
        """The log-likelihood of each sampled token, and the log-probabilities of all levels."""
        with self.network.autocast():
            log_probabilities = dynamics(samples.digits, samples.controls)
        return log_likelihood(log_probabilities, samples.digits[:, CONTEXT:]), log_probabilities


def _logged(components: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: components[name] for name in _LOGGED if name in components}
