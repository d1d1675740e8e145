"""Tuning: group relative policy optimisation (Shao et al. 2024) of the transformer, on decoded futures.

A group is the futures that are sampled for one clip and compared with each other. The ranks of `torchrun` are the
`process_group`. A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT, TuneOptions
from gambol.episodes import ClipBatch
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.runs.job import Metrics
from gambol.storage import Tree
from gambol.world.base import Futures
from gambol.world.dynamics import Dynamics
from gambol.world.imagination import imagine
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
_MULTIPLIER_LEARNING_RATE = 0.1
_MAX_MULTIPLIER = 3.0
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
    by_group = centred.flatten(1)  # (groups, all cells of all futures)
    std = by_group.square().mean(dim=1, keepdim=True).sqrt()
    return (by_group / std.clamp(min=_MIN_CELL_STD)).view_as(centred)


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
    """Keeps tuning from freezing the picture.

    The constraint is that predictions keep a `share` of the true motion. Its Lagrange `multiplier` weighs a bonus for
    predicted motion in the reward.
    """

    typical: float = 1.0  # the true motion of a typical clip
    share: float = 0.0  # of the true motion, which predictions are to keep
    multiplier: float = 0.0

    def state_dict(self) -> Tree:
        """Checkpoints store the multiplier as "price", and the metrics show it as "motion_price"."""
        return {"typical": self.typical, "share": self.share, "price": self.multiplier}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(typical=state["typical"], share=state["share"], multiplier=state["price"])

    def shortfall(self, predicted: Tensor, true: Tensor) -> float:
        """How much motion the predictions lack, in units of a typical clip's."""
        return (self.share * true.mean() - predicted.mean()).item() / self.typical

    def update_multiplier(self, shortfall: float) -> None:
        """Take a step of dual ascent: the multiplier rises while motion is lacking, and falls otherwise."""
        self.multiplier = min(max(self.multiplier + _MULTIPLIER_LEARNING_RATE * shortfall, 0), _MAX_MULTIPLIER)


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
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.reference = copy.deepcopy(network.dynamics).requires_grad_(requires_grad=False)  # the KL is taken from it
        super().__init__(
            network.dynamics.requires_grad_(), learning_rate=options.learning_rate, process_group=process_group
        )
        self.network = network
        self.reward = reward
        self.motion = MotionConstraint()
        self.untuned_figures: dict[str, Metrics] = {}  # the evaluation's rows from before the first update
        self._split = split
        self._options = options
        self._group_size = options.group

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
            "motion": self.motion.state_dict(),
        }

    def load_extras(self, components: Tree) -> None:
        """Restore what `extras` gave."""
        self.reference.load_state_dict(to_tensors(components["reference"], self.network.device))
        self.reward.motion.scales = tuple(components["scales"])
        self.untuned_figures = components["before"]
        self.motion = MotionConstraint.from_state(components["motion"])

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        """Sample a group for each clip, and take one step for each epoch on the clipped loss and the KL penalty."""
        options = self._options
        batch = self._sample(self._split.train, options.batch_size, random)  # a clip's whole group stays on its rank
        sampler = Sampler.seeded(int(random.integers(SEED_LIMIT)), process_group=self.process_group)
        samples, totals = self._collect(batch, sampler)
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
        """Score one future of each validation clip. The loss is minus the reward."""
        totals: Metrics = {}
        sampler = self._validation_sampler()
        for batch, share in even_batches(self._split.validation, count=count, batch_size=self.network.clips_at_once):
            rewards, components = self._score(batch, self._imagine(batch, sampler))
            accumulate(totals, {"loss": -rewards, "reward": rewards} | _logged(components), weight=share)
        return totals

    def _validation_sampler(self) -> Sampler:
        return Sampler.seeded(0)

    @torch.no_grad()
    def _collect(self, batch: ClipBatch, sampler: Sampler) -> tuple[_Samples, Metrics]:
        """Sample and score a group of futures for each clip. It also updates the Lagrange multiplier."""
        network = self.network
        futures = self._imagine(batch, sampler, copies=self._group_size)
        rewards, components = self._score(batch, futures)
        motion, true_motion = self._motions(batch, futures)
        (shortfall,) = self.process_group.means([self.motion.shortfall(motion, true_motion)])
        self.motion.update_multiplier(shortfall)
        advantages = self._advantages(batch, futures, rewards, motion)

        metrics: Metrics = {}
        logged = {"reward": rewards, "reward_std": rewards.std(dim=1)} | _logged(components)
        accumulate(metrics, logged | {"motion": motion, "true_motion": true_motion}, weight=1)
        metrics["motion_price"] = self.motion.multiplier

        context = network.context_of(batch)
        digits = network.tokenizer.encode(context.frames).repeat_interleave(self._group_size, dim=0)
        states = context.states.repeat_interleave(self._group_size, dim=0)
        actions = network.actions_of(batch).repeat_interleave(self._group_size, dim=0)
        controls = network.controls(actions, torch.cat([states, futures.states[:, :-1]], dim=1))
        return _Samples(torch.cat([digits, futures.codes], dim=1), controls, advantages), metrics

    def _advantages(self, batch: ClipBatch, futures: Futures, rewards: Tensor, motion: Tensor) -> Tensor:
        """An advantage for each cell of each future, or one for a whole future.

        It broadcasts over the log-likelihoods, which are (futures, T, cameras, rows, columns, tokens).
        """
        multiplier = self.motion.multiplier
        if self._options.credit == "cell":
            groups = futures.frames.unflatten(0, (-1, self._group_size))
            cell_rewards = self.reward.by_cell(groups, self.network.frames_of(batch), motion_multiplier=multiplier)
            return cell_advantages(cell_rewards).flatten(0, 1)[..., None]
        if multiplier > 0:
            rewards = rewards + self.reward.motion_bonus(motion, multiplier)
        token_axes = (1, 1, 1, 1, 1)  # T, cameras, rows, columns and tokens all share their future's advantage
        return group_advantages(rewards).view(rewards.numel(), *token_axes)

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
