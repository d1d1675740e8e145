"""The two stages of training: each makes a loss from clips, to learn from or to validate on."""

import math
import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import CONTEXT, TrainOptions
from gambol.episodes import ClipBatch, Clips
from gambol.nets.muon import Muon
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.objects.gliding import Distractors
from gambol.objects.painting import draw
from gambol.storage import cache_root, writing
from gambol.world import fsq
from gambol.world.network import Network
from gambol.world.sampling import log_likelihood
from gambol.world.splits import Split, spread_evenly
from gambol.world.team import ALONE, Team

Metrics = dict[str, float]
Loss = tuple[Tensor, dict[str, Tensor]]
_WARM_UP_STEPS, _FALLING_SHARE = 20, 0.6
_CROP_CELLS, _CROPPED_SHARE = 4, 0.92
_READOUT_WEIGHT = 0.25


class Stage:
    name: str
    starts_whole = False  # whether its first weights are worth keeping, should learning only do harm
    team = ALONE

    def __init__(self, network: Network, optimizer: Muon, learning_rate: float) -> None:
        self.network, self.optimizer, self._learning_rate = network, optimizer, learning_rate

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        """`progress` is the share of the stage's budget that is spent."""
        raise NotImplementedError

    def validate(self, count: int) -> Metrics:
        """On up to `count` clips. The best checkpoint has the lowest "loss"."""
        raise NotImplementedError

    def _sample(self, clips: Clips, count: int, random: np.random.Generator) -> ClipBatch:
        return clips.take(self.team.integers(random, 0, len(clips), count))

    def _step(self, progress: float) -> Metrics:
        share = min(1, (self.optimizer.steps + 1) / _WARM_UP_STEPS, max(0, 1 - progress) / _FALLING_SHARE)
        self.team.average(self.optimizer.gradient)
        return {"learning_rate": (rate := share * self._learning_rate), "grad_norm": self.optimizer.step(rate)}


class _Supervised(Stage):
    def __init__(
        self,
        network: Network,
        module: nn.Module,
        split: Split,
        options: TrainOptions,
        batch: int,
        objects: Distractors | None,
    ) -> None:
        super().__init__(network, Muon(module), options.learning_rate)
        self._split, self._passes, self._batch = split, options.accumulate, batch
        self._objects = objects

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        totals: Metrics = {}
        for _ in range(self._passes):
            with self.network.autocast():
                loss, parts = self._training_loss(random, progress)
            (loss / self._passes).backward()
            add_to(totals, parts, 1 / self._passes)
        return totals | self._step(progress)

    @torch.no_grad()
    def validate(self, count: int) -> Metrics:
        totals: Metrics = {}
        for batch, share in batches(self._split.validation, count, self.network.clips_at_once):
            with self.network.autocast():
                add_to(totals, self._validation_parts(batch), share)
        return totals

    def _paste(self, contexts: np.ndarray, random: np.random.Generator) -> None:
        """Onto (N, frames, H, W, 3), which may be crops. Targets are never pasted."""
        assert self._objects is not None
        gliders = self._objects.launch(
            self.network.layout.size, self.team.own(random), len(contexts), contexts.shape[2:4]
        )
        for time in range(contexts.shape[1]):
            draw(gliders, contexts[:, time], time)

    def _pasted_count(self, count: int, random: np.random.Generator) -> int:
        """Half of a batch stays clean."""
        return 0 if self._objects is None else (count + int(random.integers(2))) // 2

    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        raise NotImplementedError

    def _validation_parts(self, batch: ClipBatch) -> dict[str, Tensor]:
        raise NotImplementedError


class TokenizerStage(_Supervised):
    """Rebuilds a frame over a context frame. Until near the end it sees only crops around what moved."""

    name = "tokenizer"

    def __init__(
        self, network: Network, split: Split, options: TrainOptions, objects: Distractors | None, least_motion: float
    ) -> None:
        super().__init__(network, network.tokenizer, split, options, options.tokenizer_batch, objects)
        self._changed = max(0.05, least_motion)

    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        cameras, *whole = self.network.grid
        cells = [min(side, _CROP_CELLS) for side in whole]
        count = self._batch
        if progress > _CROPPED_SHARE:
            count, cells = math.ceil(count * math.prod(cells) / math.prod(whole)), whole
        batch, everyone = self._sample(self._split.train, count, random), np.arange(count)
        views, later = (
            self.team.integers(random, *span, count) for span in ((0, cameras), (CONTEXT, self._split.train.length))
        )
        films = list(batch.frames.values())
        pairs = np.stack([films[views[at]][at, [CONTEXT - 1, later[at]]] for at in everyone])
        pairs, rows, columns = crop_around_motion(pairs, cells, self.network.options.patch, random, self.team)
        if pasted := self._pasted_count(count, random):
            self._paste(pairs[:pasted, :1], random)
        places = self.network.tokenizer.places[views[:, None, None], rows[:, :, None], columns[:, None]]
        return self._loss(frames_to_tensor(pairs, self.network.device), places)

    def _validation_parts(self, batch: ClipBatch) -> dict[str, Tensor]:
        return self._loss(self.network.frames_of(batch, slice(CONTEXT - 1, None, self.network.options.horizon)))[1]

    def _loss(self, pairs: Tensor, places: Tensor | None = None) -> Loss:
        tokenizer, (context, truth) = self.network.tokenizer, pairs.unbind(dim=1)
        digits = tokenizer.encode(pairs)
        errors = (tokenizer.decode(digits[:, 1], tokenizer.scene(context, digits[:, 0], places)) - truth).abs()
        weights = 1 + 2 * ((truth - context).abs() > self._changed)
        loss = 10 * (errors * (1 + 4 * errors) * weights).mean()
        return loss, {"loss": loss, "mae": errors.mean()}


def crop_around_motion(
    pairs: np.ndarray, cells: list[int], patch: int, random: np.random.Generator, team: Team = ALONE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Crops of (N, 2, H, W, 3) frames, and the rows and the columns of cells that each covers."""
    if any(extra := [-side % patch for side in pairs.shape[2:4]]):
        pairs = np.pad(pairs, [(0, 0), (0, 0), (0, extra[0]), (0, extra[1]), (0, 0)], mode="edge")
    coarse = pairs[:, :, 1::2, 1::2].astype(np.int16)
    motion = np.abs(coarse[:, 1] - coarse[:, 0])
    motion = (motion[..., 0] + motion[..., 1] + motion[..., 2] + 1).astype(np.float32)
    motion = motion**2 * random.random(motion.shape[1:], np.float32)
    centres = np.unravel_index(motion.reshape(len(pairs), -1).argmax(axis=1), motion.shape[1:])
    ys, xs = (
        np.rint(2 * at / patch - count / 2 + team.part(random.uniform(-0.7, 0.7, len(at) * team.size)))
        .clip(0, side // patch - count)
        .astype(int)
        for at, count, side in zip(centres, cells, pairs.shape[2:4], strict=True)
    )
    crops = [
        pair[:, patch * y : patch * (y + cells[0]), patch * x : patch * (x + cells[1])]
        for pair, y, x in zip(pairs, ys, xs, strict=True)
    ]
    return np.stack(crops), ys[:, None] + np.arange(cells[0]), xs[:, None] + np.arange(cells[1])


class DynamicsStage(_Supervised):
    """Maximum likelihood for the transformer, and regression for the readout."""

    name = "dynamics"

    def __init__(self, network: Network, split: Split, options: TrainOptions, objects: Distractors | None) -> None:
        learners = nn.ModuleList([network.dynamics, network.readout])
        super().__init__(network, learners, split, options, options.batch_size, objects)
        self._tokens = TokenStore(network, split.train)

    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        batch = self._sample(self._split.train, self._batch, random)
        digits = self._tokens.digits(batch)
        if pasted := self._pasted_count(self._batch, random):
            for film in batch.frames.values():
                self._paste(film[:pasted, :CONTEXT], random)
            with torch.no_grad():
                digits[:pasted, :CONTEXT] = self.network.tokenizer.encode(self.network.past_of(batch).frames[:pasted])
        return self._loss(batch, digits)

    def _validation_parts(self, batch: ClipBatch) -> dict[str, Tensor]:
        return self._loss(batch, self._tokens.digits(batch))[1]

    def _loss(self, batch: ClipBatch, digits: Tensor) -> Loss:
        network = self.network
        actions, states = network.actions_of(batch), network.states_of(batch)
        log_probabilities = network.dynamics(digits, network.controls(actions, states[:, :-1]))
        loss = -log_likelihood(log_probabilities, digits[:, CONTEXT:]).mean()
        parts = self._readout_losses(batch, digits, actions, states)
        return loss + _READOUT_WEIGHT * sum(parts.values()), {"loss": loss} | parts

    def _readout_losses(self, batch: ClipBatch, digits: Tensor, actions: Tensor, states: Tensor) -> dict[str, Tensor]:
        network, layout, losses = self.network, self.network.layout, {}
        if not (layout.actions.width or layout.state_dim or layout.rewards or layout.has_ends):
            return {}
        known = network.state_features(states[:, :-1])
        reading = network.readout(digits[:, CONTEXT - 1 : -1], digits[:, CONTEXT:], actions, known)
        if layout.actions.width:
            losses["action_loss"] = _robust_error(reading.action, actions).mean(dim=-1)
        if layout.state_dim:
            changes = states[:, CONTEXT - 1 :].diff(dim=1) / network.state_change
            losses["state_loss"] = _robust_error(reading.change, changes).mean(dim=-1)
        if layout.rewards and batch.rewards is not None:
            rewards = to_tensor(layout.rewards.standardize(batch.rewards[:, CONTEXT - 1 :]), network.device)
            losses["reward_loss"] = (reading.reward - rewards).square() / 2  # squares, so that rare rewards count
        if layout.has_ends and batch.terminated is not None:
            ends = to_tensor(batch.terminated[:, CONTEXT - 1 :], network.device).float()
            losses["end_loss"] = functional.binary_cross_entropy_with_logits(reading.end, ends, reduction="none")
        weights = to_tensor(step_weights(batch, self._split.train), network.device)
        return {name: (loss * weights).mean() for name, loss in losses.items()}


def step_weights(batch: ClipBatch, clips: Clips) -> np.ndarray:
    """Fewer clips hold a step near an episode's end, so without these weights the model would seldom see one end."""
    horizon, lengths = clips.length - CONTEXT, clips.lengths[batch.episodes, None]
    steps = batch.starts[:, None] + np.arange(horizon)
    holding = np.minimum(steps, lengths - clips.length) - np.maximum(0, steps - horizon + 1) + 1
    return (horizon / holding).astype(np.float32)


def _robust_error(guess: Tensor, truth: Tensor) -> Tensor:
    return functional.smooth_l1_loss(guess, truth, reduction="none", beta=0.1)


class TokenStore:
    """Each frame's codes, made at its first use and kept in a temporary file. A 0 there means not yet."""

    def __init__(self, network: Network, clips: Clips) -> None:
        self._network, self._clips = network, clips
        shape = (int(clips.lengths.sum()), *network.grid, network.options.tokens)
        with writing(cache_root()), tempfile.TemporaryFile(dir=cache_root()) as file:
            self._codes = np.memmap(file, np.int16, "w+", shape=shape)

    @torch.no_grad()
    def digits(self, batch: ClipBatch) -> Tensor:
        rows, device = self._clips.rows(batch), self._network.device
        if (is_new := self._codes[rows, 0, 0, 0, 0] == 0).any():
            frames = np.stack([frames[is_new] for frames in batch.frames.values()], axis=1)
            with torch.autocast(device.type, enabled=False):
                codes = fsq.to_codes(self._network.tokenizer.encode(frames_to_tensor(frames, device)))
            self._codes[rows[is_new]] = codes.cpu().numpy() + 1
        return fsq.to_digits(to_tensor(self._codes[rows].astype(np.int64) - 1, device))


def batches(clips: Clips, count: int, size: int) -> Iterator[tuple[ClipBatch, float]]:
    """Up to `count` evenly spread clips, each batch with its share of them."""
    numbers = spread_evenly(clips, count)
    for start in range(0, len(numbers), size):
        yield clips.take(some := numbers[start : start + size]), len(some) / len(numbers)


def add_to(totals: Metrics, parts: dict[str, Tensor], weight: float) -> None:
    for name, part in parts.items():
        totals[name] = totals.get(name, 0.0) + weight * part.detach().float().mean().item()
