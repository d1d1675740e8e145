"""What a reward signal is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from torch import Tensor

from gambol.config.signals import SignalOptions, parse_options
from gambol.errors import InputError
from gambol.nets.tensors import checked_device


class Transitions(NamedTuple):
    """Steps as the env saw them. Observations and actions are tensors, nested as their spaces are.

    All share their leading axes, which in `gambol.train` are (steps, envs).
    """

    observations: Any
    actions: Any
    next_observations: Any  # at an episode's end, its true final one
    ends: Tensor | None = None  # true at an episode's last step
    valid: Tensor | None = None  # false at padding, which gets no reward and teaches nothing


class Reward(NamedTuple):
    """A signal's reward for each step of a batch."""

    scaled: Tensor  # what the agent learns from
    raw: Tensor  # what `Signal.reward` gave


class Signal:
    """A reward with its own strength, discount and value head. A subclass defines `reward`."""

    survives_termination = False  # if true, its value is bootstrapped after a termination too
    follows_envs = True  # whether it keeps anything for each env; if not, A3C need not pad its batches to all envs

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        strength: float = 1.0,
        gamma: float = 0.99,
        seed: int = 0,
        device: str | torch.device = "cpu",
    ) -> None:
        options = parse_options(SignalOptions, {"strength": strength, "gamma": gamma}, self.name)
        self.observation_space = observation_space
        self.action_space = action_space
        self.strength = options.strength
        self.gamma = options.gamma
        self.seed = seed
        self.device = checked_device(device)

    @property
    def name(self) -> str:
        """The name that it has in the metrics and the report."""
        return type(self).__name__.lower()

    def reward(self, batch: Transitions) -> Tensor:
        """Return the raw reward of each step, with the batch's leading axes."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(self, batch)")

    def score(self, batch: Transitions) -> Reward:
        """Return a batch's raw and scaled rewards. Call it once for each new batch, in order, and before `update`."""
        with torch.no_grad():
            raw = torch.as_tensor(self.reward(batch), dtype=torch.float32, device=self.device)
        if batch.valid is None:
            return Reward(scaled=self._scale(raw.flatten()).view_as(raw), raw=raw)
        valid = torch.as_tensor(batch.valid, device=self.device).bool()
        if raw.shape != valid.shape:
            raise InputError(
                f"the signal {self.name} gave rewards of shape {tuple(raw.shape)}, not {tuple(valid.shape)}"
            )
        scaled = torch.zeros_like(raw).masked_scatter_(valid, self._scale(raw[valid]))
        return Reward(scaled=scaled, raw=raw.where(valid, 0.0))

    def update(self, batch: Transitions) -> Mapping[str, float]:
        """Learn from a batch, and return metrics to log."""
        return {}

    def reset(self, envs: Tensor | None = None) -> None:
        """Say that episodes begin, in the envs of a mask or in all, where no batch's `ends` has said so."""

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs: tensors, numbers and text, in dicts and lists."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""

    def _scale(self, raw: Tensor) -> Tensor:
        """Turn the raw rewards of the valid steps, as one vector, into those to learn from."""
        return self.strength * raw
