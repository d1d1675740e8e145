"""The second stage of the video model: the transformer and the readout learn from the frozen tokenizer's digits.

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

import tempfile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import CONTEXT, TrainOptions
from gambol.episodes import ClipBatch, Clips
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.objects.gliding import Distractors
from gambol.storage import cache_root, writing
from gambol.world import fsq
from gambol.world.network import VideoNetwork
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.sampling import log_likelihood
from gambol.world.splits import Split
from gambol.world.stages.supervised import Loss, SupervisedStage

_READOUT_WEIGHT = 0.25
_HUBER_BETA = 0.1


class DynamicsStage(SupervisedStage):
    """Maximum likelihood for the transformer, and regression for the readout."""

    name = "dynamics"

    def __init__(
        self,
        network: VideoNetwork,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        trained = nn.ModuleList([network.dynamics, network.readout])
        super().__init__(network, trained, split, options, distractors=distractors, process_group=process_group)
        self._tokens = TokenStore(network, split.train)

    def _training_loss(self, random: np.random.Generator, progress: float) -> Loss:
        batch = self._sample(self._split.train, self._options.batch_size, random)
        digits = self._tokens.digits(batch)
        pasted = self._pasted_count(self._options.batch_size, random)
        if pasted:
            for video in batch.frames.values():
                self._paste(video[:pasted, :CONTEXT], random)
            with torch.no_grad():
                contexts = self.network.context_of(batch).frames[:pasted]
                digits[:pasted, :CONTEXT] = self.network.tokenizer.encode(contexts)
        return self._loss(batch, digits)

    def _validation_loss(self, batch: ClipBatch) -> Loss:
        return self._loss(batch, self._tokens.digits(batch))

    def _loss(self, batch: ClipBatch, digits: Tensor) -> Loss:
        network = self.network
        actions = network.actions_of(batch)
        states = network.states_of(batch)
        log_probabilities = network.dynamics(digits, network.controls(actions, states[:, :-1]))
        loss = -log_likelihood(log_probabilities, digits[:, CONTEXT:]).mean()
        readout_losses = self._readout_losses(batch, digits, actions, states)
        return loss + _READOUT_WEIGHT * sum(readout_losses.values()), {"loss": loss} | readout_losses

    def _readout_losses(self, batch: ClipBatch, digits: Tensor, actions: Tensor, states: Tensor) -> dict[str, Tensor]:
        """A loss for each head that the data has targets for."""
        network = self.network
        layout = network.layout
        if not (layout.actions.width or layout.state_dim or layout.rewards or layout.has_ends):
            return {}
        state_features = network.state_features(states[:, :-1])
        predicted = network.readout(digits[:, CONTEXT - 1 : -1], digits[:, CONTEXT:], actions, state_features)
        losses = {}
        if layout.actions.width:
            losses["action_loss"] = _huber_loss(predicted.action, actions)
        if layout.state_dim:
            changes = states[:, CONTEXT - 1 :].diff(dim=1) / network.typical_state_change
            losses["state_loss"] = _huber_loss(predicted.state_change, changes)
        if layout.rewards and batch.rewards is not None:
            rewards = to_tensor(layout.rewards.standardize(batch.rewards[:, CONTEXT - 1 :]), network.device)
            losses["reward_loss"] = (predicted.reward - rewards).square() / 2  # squared, so that rare rewards count
        if layout.has_ends and batch.terminated is not None:
            ends = to_tensor(batch.terminated[:, CONTEXT - 1 :], network.device).float()
            losses["end_loss"] = functional.binary_cross_entropy_with_logits(
                predicted.end_logit, ends, reduction="none"
            )
        weights = to_tensor(step_weights(batch, self._split.train), network.device)
        return {name: (loss * weights).mean() for name, loss in losses.items()}


def step_weights(batch: ClipBatch, clips: Clips) -> np.ndarray:
    """(B, T) weights that make every step of an episode count alike, however many clips hold it.

    Fewer clips hold a step near an episode's end, so without them the model would seldom see an episode end.
    """
    horizon = clips.length - CONTEXT
    steps = batch.starts[:, None] + np.arange(horizon)
    first_holding_clip = np.maximum(0, steps - horizon + 1)
    last_holding_clip = np.minimum(steps, clips.lengths[batch.episodes, None] - clips.length)
    return (horizon / (last_holding_clip - first_holding_clip + 1)).astype(np.float32)


def _huber_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    return functional.smooth_l1_loss(predicted, truth, reduction="none", beta=_HUBER_BETA).mean(dim=-1)


class TokenStore:
    """Tokenises each frame at its first use, and keeps its codes in a temporary file.

    The file holds each code plus 1, so that its initial zeros mark the frames that are still to be tokenised.
    """

    def __init__(self, network: VideoNetwork, clips: Clips) -> None:
        self._network = network
        self._clips = clips
        shape = (int(clips.lengths.sum()), *network.grid, network.options.tokens)
        with writing(cache_root()), tempfile.TemporaryFile(dir=cache_root()) as file:
            self._codes = np.memmap(file, np.int16, "w+", shape=shape)

    @torch.no_grad()
    def digits(self, batch: ClipBatch) -> Tensor:
        """The digits of all frames of the batch."""
        device = self._network.device
        rows = self._clips.rows(batch)
        is_new = self._codes[rows, 0, 0, 0, 0] == 0
        if is_new.any():
            frames = np.stack([video[is_new] for video in batch.frames.values()], axis=1)
            with torch.autocast(device.type, enabled=False):
                codes = fsq.to_codes(self._network.tokenizer.encode(frames_to_tensor(frames, device)))
            self._codes[rows[is_new]] = codes.cpu().numpy() + 1
        return fsq.to_digits(to_tensor(self._codes[rows].astype(np.int64) - 1, device))
