"""Tuning by the reward's own gradient, through the transformer's rollout and the frozen decoder."""

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import CONTEXT
from gambol.episodes import ClipBatch
from gambol.runs.job import Metrics
from gambol.world.sampling import GREEDY, MEAN, Sampler
from gambol.world.stages.grpo import TuningStage


class GradientStage(TuningStage):
    """Each digit is the mean of its levels, so a greedy rollout is differentiable, and nothing has to be sampled.

    Its loss is the reward's pixel terms. The perceptual terms only pick the best checkpoint.
    """

    def _validation_sampler(self) -> Sampler:
        return GREEDY

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        batch = self._sample(self._split.train, self._options.batch_size, random)
        with self.network.autocast():
            futures = self._roll_out(batch)
        loss = self.reward.pixel_losses(futures[:, None], self.network.frames_of(batch)).mean()
        loss.backward(inputs=list(self.network.dynamics.parameters()))
        return {"loss": loss.item()} | self._optimizer_step(progress)

    def _roll_out(self, batch: ClipBatch) -> Tensor:
        """The (B, T, cameras, 3, H, W) frames that `imagine` gives greedily, with their gradients."""
        network = self.network
        context = network.context_of(batch)
        actions = network.actions_of(batch)
        with torch.no_grad():
            digits = network.tokenizer.encode(context.frames)
            decoder_context = network.tokenizer.context(context.frames[:, -1:], digits[:, -1:])
            states = context.states
            if network.layout.state_dim:  # The readout is frozen, so its states are inputs here.
                states = torch.cat([states, network.imagine(context, actions, GREEDY).states[:, :-1]], dim=1)
            else:
                states = network.states_of(batch)[:, :-1]
        prefix = network.dynamics.start(digits)
        for controls in network.controls(actions, states).unbind(dim=1):
            hidden = network.dynamics.advance(prefix, digits[:, -CONTEXT:], controls)
            following, _ = network.dynamics.sample(hidden, digits[:, -1], MEAN)
            digits = torch.cat([digits, following[:, None]], dim=1)
        return network.tokenizer.decode(digits[:, CONTEXT:], decoder_context)
