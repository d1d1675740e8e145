"""Group relative policy optimisation (Shao et al. 2024) of the transformer, on decoded rollouts."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT, TuneOptions
from gambol.episodes import ClipBatch
from gambol.nets.muon import Muon
from gambol.world.dynamics import Dynamics
from gambol.world.network import Network
from gambol.world.rewards import ClipReward, changes_of
from gambol.world.rollout import Imagined, imagine
from gambol.world.sampling import Sampler, log_likelihood
from gambol.world.splits import Split
from gambol.world.stages import Metrics, Stage, add_to, batches

_LOGGED = ("mae", "perceptual", "global_loss", "roi_mae", "roi_perceptual", "roi_loss", "delta_loss", "roi_area")
_CALIBRATION_CLIPS = 64
_PRICE_RATE, _HIGHEST_PRICE = 0.1, 3.0


def group_advantages(rewards: Tensor) -> Tensor:
    """(r − mean) / std within each row of (groups, rollouts). Equal rewards give none."""
    centred, std = rewards - rewards.mean(dim=1, keepdim=True), rewards.std(dim=1, keepdim=True)
    return torch.where(std > 1e-6 * rewards.abs().amax(dim=1, keepdim=True), centred / std, 0)


def clipped_loss(new: Tensor, old: Tensor, advantages: Tensor, clip: float, dual_clip: float) -> Tensor:
    """For each token, from its log-likelihoods. The dual clip (Ye et al. 2020) bounds a negative advantage's pull."""
    ratio = (new - old).clamp(-20, 20).exp()
    losses = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip))
    return torch.where(advantages < 0, losses.minimum(-advantages * dual_clip), losses)


def k3(new: Tensor, reference: Tensor) -> Tensor:
    """Schulman's estimate of KL(new ‖ reference) from tokens drawn from `new`."""
    gap = (reference - new).clamp(-20, 20)
    return gap.exp() - gap - 1


class _Rollouts(NamedTuple):
    digits: Tensor  # with the context's
    controls: Tensor
    advantages: Tensor


class TuningStage(Stage):
    """`reference` is the frozen transformer that the KL is taken from."""

    name, starts_whole = "tuning", True

    def __init__(self, network: Network, split: Split, options: TuneOptions, reward: ClipReward) -> None:
        self.reference = copy.deepcopy(network.dynamics).requires_grad_(False)
        super().__init__(network, Muon(network.dynamics.requires_grad_()), options.learning_rate)
        self._split, self._options, self.reward = split, options, reward
        # The true motion of a typical clip, the share of it to keep, and what is now paid for motion.
        self.motion = {"typical": 1.0, "share": 0.0, "price": 0.0}

    def calibrate(self) -> None:
        """On the untuned model's samples of training clips."""
        sampler, size = Sampler(1, None, torch.Generator().manual_seed(0)), self.network.clips_at_once
        clips = batches(self._split.train, min(_CALIBRATION_CLIPS, 4 * size), size)
        parts, motions = [], []
        for batch, _ in clips:
            futures = self._imagine(batch, sampler, 1)
            parts.append(self._score(batch, futures)[1])
            motions.append([each.mean().item() for each in self._motions(batch, futures)])
        self.reward.motion.calibrate(parts)
        predicted, true = np.mean(motions, axis=0).tolist()
        if true and self._options.keep_motion:
            self.motion |= {"typical": true, "share": min(1, predicted / true)}

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        options, totals = self._options, Metrics()
        batch = self._sample(self._split.train, options.batch_size, random)  # a clip's whole group stays on its rank
        sampler = Sampler(1, None, torch.Generator().manual_seed(int(random.integers(2**62))), self.team)
        rollouts, size = self._collect(batch, sampler, totals), self.network.clips_at_once
        parts = [_Rollouts(*some) for some in zip(*(x.split(size) for x in rollouts), strict=True)]
        frozen: list[tuple[Tensor, Tensor]] = []
        for _ in range(options.epochs):
            for at, part in enumerate(parts):
                new, log_probabilities = self._likelihoods(self.network.dynamics, part)
                if at == len(frozen):
                    frozen.append((new.detach(), self._likelihoods(self.reference, part)[0]))
                (old, reference), share = frozen[at], len(new) / len(rollouts.digits)
                loss = clipped_loss(new, old, part.advantages, options.clip, options.dual_clip).mean()
                kl = k3(new, reference).mean()
                ((loss + options.kl * kl) * share).backward()
                with torch.no_grad():
                    entropy = -(log_probabilities.clamp(min=-30).exp() * log_probabilities).sum() / new.numel()
                    clipped = ((new - old).exp() - 1).abs() > options.clip
                add_to(totals, {"kl": kl, "entropy": entropy, "clip_fraction": clipped}, share / options.epochs)
            totals |= self._step(progress)
        return totals

    def validate(self, count: int) -> Metrics:
        totals, sampler = Metrics(), Sampler(1, None, torch.Generator().manual_seed(0))
        for batch, share in batches(self._split.validation, count, self.network.clips_at_once):
            rewards, parts = self._score(batch, self._imagine(batch, sampler, 1))
            add_to(totals, {"loss": -rewards, "reward": rewards} | _logged(parts), share)
        return totals

    @torch.no_grad()
    def _collect(self, batch: ClipBatch, sampler: Sampler, totals: Metrics) -> _Rollouts:
        network, group = self.network, self._options.group
        futures, past = self._imagine(batch, sampler, group), network.past_of(batch)
        rewards, parts = self._score(batch, futures)
        add_to(totals, {"reward": rewards, "reward_std": rewards.std(dim=1)} | _logged(parts), 1)
        predicted, true = self._motions(batch, futures)
        (lack,) = self.team.means(
            [(self.motion["share"] * true.mean() - predicted.mean()).item() / self.motion["typical"]]
        )
        price = self.motion["price"] = min(max(self.motion["price"] + _PRICE_RATE * lack, 0), _HIGHEST_PRICE)
        totals |= {"motion": predicted.mean().item(), "true_motion": true.mean().item(), "motion_price": price}
        if price:
            rewards = rewards + price * self.reward.motion.scales[0] / self.reward.motion.scales[2] * predicted
        advantages = group_advantages(rewards).view(-1, 1, 1, 1, 1, 1)
        if self._options.credit == "cell":
            cells = self.reward.by_cell(futures.frames.unflatten(0, (-1, group)), network.frames_of(batch), price)
            cells -= cells.mean(dim=1, keepdim=True)
            spread = cells.square().flatten(1).mean(dim=1).sqrt().view(-1, 1, 1, 1, 1, 1)
            advantages = (cells / spread.clamp(min=1e-8)).flatten(0, 1)[..., None]
        given = network.tokenizer.encode(past.frames), past.states, network.actions_of(batch)
        digits, states, actions = (part.repeat_interleave(group, dim=0) for part in given)
        controls = network.controls(actions, torch.cat([states, futures.states[:, :-1]], dim=1))
        return _Rollouts(torch.cat([digits, futures.digits], dim=1), controls, advantages)

    def _imagine(self, batch: ClipBatch, sampler: Sampler, copies: int) -> Imagined:
        return imagine(self.network, self.network.past_of(batch), self.network.actions_of(batch), sampler, copies)

    def _score(self, batch: ClipBatch, futures: Imagined) -> tuple[Tensor, dict[str, Tensor]]:
        return self.reward(futures.frames.unflatten(0, (len(batch.starts), -1)), self.network.frames_of(batch))

    def _motions(self, batch: ClipBatch, futures: Imagined) -> tuple[Tensor, Tensor]:
        """The mean change of a pixel in each future (B, N), and in the truth (B, 1)."""
        frames = self.network.frames_of(batch)
        films = futures.frames.unflatten(0, (len(frames), -1)), frames[:, None, CONTEXT:]
        predicted, true = (changes_of(film, frames).flatten(2).mean(dim=2) for film in films)
        return predicted, true

    def _likelihoods(self, dynamics: Dynamics, rollouts: _Rollouts) -> tuple[Tensor, Tensor]:
        with self.network.autocast():
            log_probabilities = dynamics(rollouts.digits, rollouts.controls)
        return log_likelihood(log_probabilities, rollouts.digits[:, CONTEXT:]), log_probabilities


def _logged(parts: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: parts[name] for name in _LOGGED if name in parts}
