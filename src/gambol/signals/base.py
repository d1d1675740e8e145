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
    scaled: Tensor  # to learn from
    raw: Tensor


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
        self.observation_space, self.action_space = observation_space, action_space
        self.strength, self.gamma = options.strength, options.gamma
        self.seed, self.device = seed, checked_device(device)

    @property
    def name(self) -> str:
        """In the metrics and the report."""
        return type(self).__name__.lower()

    def reward(self, batch: Transitions) -> Tensor:
        """The raw reward of each step, with the batch's leading axes."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(self, batch)")

    def score(self, batch: Transitions) -> Reward:
        """Call it once for each new batch, in order, and before `update`."""
        with torch.no_grad():
            raw = torch.as_tensor(self.reward(batch), dtype=torch.float32, device=self.device)
        if batch.valid is None:
            return Reward(self._scale(raw.flatten()).view_as(raw), raw)
        valid = torch.as_tensor(batch.valid, device=self.device).bool()
        if raw.shape != valid.shape:
            raise InputError(
                f"the signal {self.name} gave rewards of shape {tuple(raw.shape)}, not {tuple(valid.shape)}"
            )
        return Reward(torch.zeros_like(raw).masked_scatter_(valid, self._scale(raw[valid])), raw.where(valid, 0.0))

    def update(self, batch: Transitions) -> Mapping[str, float]:
        """Learn from a batch, and return metrics to log."""
        return {}

    def reset(self, envs: Tensor | None = None) -> None:
        """Say that episodes begin, in the envs of a mask or in all, where no batch's `ends` has said so."""

    def state_dict(self) -> dict[str, Any]:
        """All that resuming needs: tensors, numbers and text, in dicts and lists."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass

    def _scale(self, raw: Tensor) -> Tensor:
        return self.strength * raw
