"""Generative adversarial imitation (Ho and Ermon 2016), with a gradient penalty."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config import values
from gambol.config.signals import GAILOptions
from gambol.errors import InputError
from gambol.nets.mlp import MLP
from gambol.nets.tensors import to_tensor, to_tensors
from gambol.signals.curiosity import one_hot_actions
from gambol.signals.encoder import Encoder
from gambol.signals.learned import LearnedSignal
from gambol.signals.steps import Steps
from gambol.storage import digest


class GAIL(LearnedSignal):
    """Rewards e = −log(1 − D(o, a)), where D is the probability that a step comes from the demonstrations.

    `demos` is the path of a recording, or of any data set whose observations and actions fit the spaces.
    """

    _options_type = GAILOptions
    _max_reward = math.inf

    def _build(self, generator: torch.Generator) -> nn.Module:
        from gambol.episodes.demonstrations import read_demonstrations  # other runs start without the readers

        options = self._options
        observations, actions = read_demonstrations(
            values.data_path(options.demos), self._observations, self._actions if options.use_actions else None
        )
        if actions is None:
            count = len(next(iter(observations.values())))
            actions = np.zeros((count, self._actions.width), np.float32)
        self._digest = digest(observations | {"": actions})
        tensors = to_tensors(observations, self.device)
        # The discriminator never reads the next observations.
        self._demos = Steps(observations=tensors, actions=to_tensor(actions, self.device), next_observations=tensors)

        self._encoder = Encoder(
            self._observations, options.encoding_size, normalize=options.normalize_obs, scaling="bounds"
        )
        action_width = self._actions.outputs if options.use_actions else 0
        self._head = MLP(self._encoder.width + action_width, [options.encoding_size], outputs=1, activation="swish")
        self._encoder.initialize(generator)
        self._head.initialize(generator, orthogonal=True, head_gain=0.1)
        return nn.ModuleDict({"encoder": self._encoder, "head": self._head})

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"demos": self._digest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["demos"] != self._digest:
            raise InputError(f"the demonstrations in {self._options.demos} are not those that gail has learnt from")
        super().load_state_dict(state)

    def _errors(self, steps: Steps) -> Tensor:
        return functional.softplus(self._logits(self._inputs(steps)))

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        drawn = to_tensor(self._generator.integers(len(self._demos), size=len(steps)), self.device)
        policy_inputs = self._inputs(steps)
        expert_inputs = self._inputs(self._demos[drawn])
        policy_logits = self._logits(policy_inputs)
        expert_logits = self._logits(expert_inputs)
        loss = functional.softplus(policy_logits).mean() + functional.softplus(-expert_logits).mean()
        penalty = self._gradient_penalty(policy_inputs, expert_inputs)
        return loss + self._options.gradient_penalty * penalty, {
            "Losses/GAIL Loss": loss,
            "Losses/GAIL Gradient Penalty": penalty,
            "Policy/GAIL Policy Estimate": policy_logits.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert_logits.sigmoid().mean(),
        }

    def _gradient_penalty(self, policy_inputs: list[Tensor], expert_inputs: list[Tensor]) -> Tensor:
        """Return the mean squared gradient of the logit, at random points between a policy's step and an expert's."""
        rows = len(policy_inputs[0])
        shares = to_tensor(self._generator.random(rows, np.float32), self.device)
        mixed = []
        for policy_input, expert_input in zip(policy_inputs, expert_inputs, strict=True):
            broadcast_shape = (rows,) + (1,) * (policy_input.ndim - 1)
            mixed.append(policy_input.lerp(expert_input, shares.view(broadcast_shape)).requires_grad_())
        gradients = torch.autograd.grad(self._logits(mixed).sum(), mixed, create_graph=True)
        return torch.stack([gradient.square().sum() for gradient in gradients]).sum() / rows

    def _inputs(self, steps: Steps) -> list[Tensor]:
        """Return the discriminator's float inputs: the encoder's, and then the actions if it sees them."""
        inputs = self._encoder.read(steps.observations)
        if self._options.use_actions:
            inputs.append(one_hot_actions(steps.actions, self._actions))
        return inputs

    def _logits(self, inputs: list[Tensor]) -> Tensor:
        """Return the logit of D for each row of what `_inputs` gave."""
        if self._options.use_actions:
            *observations, actions = inputs
            features = torch.cat([self._encoder.encode(observations), actions], dim=1)
        else:
            features = self._encoder.encode(inputs)
        _, logits = self._head.forward(features)
        return logits[:, 0]

    def _update_moments(self, steps: Steps) -> None:
        self._encoder.update_moments(steps.observations)
