"""Generative adversarial imitation (Ho and Ermon 2016), with a gradient penalty."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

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
    _ceiling = math.inf

    def _build(self, generator: torch.Generator) -> nn.Module:
        from gambol.episodes.demonstrations import read_demonstrations  # other runs start without the readers

        options, layout = self._options, self._actions
        seen, acted = read_demonstrations(
            Path(options.demos), self._observations, layout if options.use_actions else None
        )
        acted = np.zeros((len(next(iter(seen.values()))), layout.width), np.float32) if acted is None else acted
        self._digest, observations = digest(seen | {"": acted}), to_tensors(seen, self.device)
        self._demos = Steps(observations, to_tensor(acted, self.device), observations)
        self._encoder = Encoder(self._observations, options.encoding_size, options.normalize_obs, "bounds")
        inputs = self._encoder.width + layout.outputs * options.use_actions
        self._head = MLP(inputs, [options.encoding_size], 1, "swish")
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
        own, shown = self._inputs(steps), self._inputs(self._demos[drawn])
        own_logits, shown_logits = self._logits(own), self._logits(shown)
        loss = functional.softplus(own_logits).mean() + functional.softplus(-shown_logits).mean()
        penalty = self._penalty(own, shown)
        return loss + self._options.gradient_penalty * penalty, {
            "Losses/GAIL Loss": loss,
            "Losses/GAIL Gradient Penalty": penalty,
            "Policy/GAIL Policy Estimate": own_logits.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": shown_logits.sigmoid().mean(),
        }

    def _penalty(self, own: list[Tensor], shown: list[Tensor]) -> Tensor:
        """The mean squared gradient of the logit, at random points between a step of each kind."""
        shares = to_tensor(self._generator.random(len(own[0]), np.float32), self.device)
        between = [
            a.lerp(b, shares.view(-1, *[1] * (a.ndim - 1))).requires_grad_() for a, b in zip(own, shown, strict=True)
        ]
        gradients = torch.autograd.grad(self._logits(between).sum(), between, create_graph=True)
        return torch.stack([gradient.square().sum() for gradient in gradients]).sum() / len(shares)

    def _inputs(self, steps: Steps) -> list[Tensor]:
        actions = [one_hot_actions(steps.actions, self._actions)] if self._options.use_actions else []
        return [*self._encoder.read(steps.observations), *actions]

    def _logits(self, inputs: list[Tensor]) -> Tensor:
        count = len(inputs) - self._options.use_actions
        return self._head.forward(torch.cat([self._encoder.encode(inputs[:count]), *inputs[count:]], dim=1))[1][:, 0]

    def _update_moments(self, steps: Steps) -> None:
        self._encoder.update_moments(steps.observations)
