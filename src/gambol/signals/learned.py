"""What the signals that train a network share: their optimiser, and the scale of their reward."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from gambol.config.signals import LearnedOptions, parse_options
from gambol.errors import DivergedError
from gambol.nets.adam import FlatAdam
from gambol.nets.tensors import rows_per_pass, to_nested_tensors, to_plain
from gambol.signals.base import Signal, Transitions
from gambol.signals.steps import Steps, read_steps
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import ObservationLayout

MEAN_REWARD = 0.02
_MEAN_HORIZON = 20_000  # steps; errors fall by orders of magnitude, so the mean must forget


class LearnedSignal(Signal):
    """The reward is clip(strength · e, 0, 1), and 0 before the first update.

    With `normalize`, e is first rescaled to a running mean of 0.02. A subclass builds a network, and defines its
    loss and the raw reward e.
    """

    survives_termination = True  # so that dying is neither feared nor sought
    follows_envs = False
    _options_type: ClassVar[type[LearnedOptions]] = LearnedOptions
    _max_reward = 1.0

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        **settings: Any,
    ) -> None:
        options: Any = parse_options(self._options_type, settings, self.name)
        super().__init__(
            observation_space, action_space, strength=options.strength, gamma=options.gamma, seed=seed, device=device
        )
        self._options = options
        self._generator = np.random.default_rng(seed)
        self._observations = ObservationLayout(observation_space)
        self._actions = ActionLayout(action_space)
        self._network = self._build(torch.Generator().manual_seed(seed)).to(self.device)
        self._adam = FlatAdam(self._network)
        self._mean = 0.0  # of the raw reward
        self._count = 0  # the steps that the mean stands for

    def reward(self, batch: Transitions) -> Tensor:
        """Return the raw reward e. Unlike `score`, this leaves the running mean alone."""
        steps, valid = self._read(batch)
        raw = torch.zeros(valid.shape, device=self.device)
        return raw.masked_scatter_(valid, self._in_passes(self._errors, steps)) if len(steps) else raw

    def update(self, batch: Transitions) -> dict[str, float]:
        """Pass over the valid steps in minibatches, and return the mean losses."""
        steps, _ = self._read(batch)
        if not len(steps):
            return {}
        self._update_moments(steps)
        minibatches = math.ceil(len(steps) / self._options.batch_size)
        history = []
        with torch.enable_grad():
            for _ in range(self._options.epochs):
                order = torch.from_numpy(self._generator.permutation(len(steps))).to(self.device)
                for chosen in order.tensor_split(minibatches):
                    loss, metrics = self._loss(steps[chosen])
                    self._adam.apply(self._adam.gradient(loss), self._options.learning_rate, max_norm=math.inf)
                    history.append(torch.stack(list(metrics.values())).detach())
        means = torch.stack(history).mean(dim=0)
        if not means.isfinite().all():
            raise DivergedError(f"the loss of {self.name} is no longer finite. Lower its learning_rate.")
        return dict(zip(metrics, means.tolist(), strict=True))

    def with_usual_mean(self, rewards: np.ndarray) -> np.ndarray:
        """Rescale one batch of its rewards, of which only some are paid, to the mean that `normalize` aims at.

        Otherwise they would be smaller than the critic's own errors, and the policy would settle on those.
        """
        mean = rewards.mean()
        if not self._options.normalize or not mean > 0:
            return rewards
        return (rewards / mean * (self.strength * MEAN_REWARD)).clip(max=self._max_reward)

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": {name: tensor.clone() for name, tensor in self._network.state_dict().items()},
            "adam": to_nested_tensors(self._adam.state_dict(), torch.device("cpu")),  # its steps tell if it has learnt
            "generator": self._generator.bit_generator.state,
            "mean": self._mean,
            "count": self._count,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._adam.load_state_dict(to_plain(state["adam"]))
        self._generator.bit_generator.state = state["generator"]
        self._mean = float(state["mean"])
        self._count = int(state["count"])

    def _scale(self, raw: Tensor) -> Tensor:
        if not self._adam.steps or not len(raw):
            return torch.zeros_like(raw)
        if self._options.normalize:
            self._count = max(len(raw), min(self._count + len(raw), _MEAN_HORIZON))
            self._mean += len(raw) / self._count * (raw.mean().item() - self._mean)
            raw = raw / max(self._mean, 1e-30) * MEAN_REWARD
        return (self.strength * raw).clamp_(0, self._max_reward)

    def _read(self, batch: Transitions) -> tuple[Steps, Tensor]:
        return read_steps(batch, self._observations, self._actions, self.device)

    @torch.no_grad()
    def _in_passes(self, function: Callable[[Steps], Tensor], steps: Steps) -> Tensor:
        """Apply a function to as many steps at a time as memory comfortably holds, and join the results."""
        rows = rows_per_pass(2 * self._observations.features)
        return torch.cat([function(part) for part in steps.split(rows)])

    def _build(self, generator: torch.Generator) -> nn.Module:
        """Make and initialise the networks, and return one module that holds them all."""
        raise NotImplementedError

    def _errors(self, steps: Steps) -> Tensor:
        """Return the raw reward e of each step."""
        raise NotImplementedError

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """Return a minibatch's loss, and the scalars to log by their tags."""
        raise NotImplementedError

    def _update_moments(self, steps: Steps) -> None:
        """Take new steps into the running moments that standardise observations."""
        raise NotImplementedError
