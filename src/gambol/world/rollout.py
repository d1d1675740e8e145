"""Imagining step by step. Nothing here is given a future frame."""

from typing import NamedTuple

import torch
from torch import Tensor

from gambol.world.network import Network, Past
from gambol.world.sampling import Sampler
from gambol.world.tokenizer import Scene


class Imagined(NamedTuple):
    """N futures, of one step or with an axis 1 for the steps. States and rewards are in standard units."""

    frames: Tensor  # (N, cameras, 3, H, W)
    digits: Tensor
    log_likelihood: Tensor
    states: Tensor
    rewards: Tensor
    ends: Tensor  # probabilities

    def select(self, rows: Tensor) -> "Imagined":
        return Imagined(*(part[rows] for part in self))


def join(steps: list[Imagined]) -> Imagined:
    return Imagined(*(torch.stack(parts, dim=1) for parts in zip(*steps, strict=True)))


class Rollout:
    """Past the model's horizon, the last two frames become the context.

    Without `reads`, rewards and ends are left at 0, which saves time.
    """

    @torch.no_grad()
    def __init__(self, network: Network, past: Past, reads: bool = False) -> None:
        self._network, self._reads = network, reads or bool(network.layout.state_dim)
        self._digits, self._states = network.tokenizer.encode(past.frames), past.states
        self._frame = past.frames[:, -1]
        self._begin()

    def _begin(self) -> None:
        with self._network.autocast():
            self._prefix = self._network.dynamics.start(self._digits)
            self._scene = self._network.tokenizer.scene(self._frame, self._digits[:, -1])
        self._actions = self._states.new_empty(len(self._states), 0, self._network.layout.actions.features)

    @torch.no_grad()
    def step(self, actions: Tensor, sampler: Sampler, copies: int = 1) -> Imagined:
        """Each future takes its action, and splits into `copies`, which share the transformer's work so far."""
        if self._prefix.steps == self._network.options.horizon:
            self._begin()
        with self._network.autocast():
            return self._step(self._network, actions, sampler, copies)

    def _step(self, network: Network, actions: Tensor, sampler: Sampler, copies: int) -> Imagined:
        self._actions = torch.cat([self._actions[:, -1:], actions[:, None]], dim=1)
        states = self._states[:, [0] * self._actions.shape[1] + [1]]
        hidden = network.dynamics.advance(self._prefix, self._digits, network.controls(self._actions, states)[:, -1])
        if copies > 1:
            rows = torch.arange(len(hidden), device=hidden.device).repeat_interleave(copies)
            self.select(rows)
            hidden = hidden[rows]
        last, state = self._digits[:, -1], self._states[:, -1]
        digits, likelihood = network.dynamics.draw(hidden, last, sampler)
        rewards = ends = torch.zeros_like(likelihood)
        if self._reads:
            reading = network.readout(last, digits, self._actions[:, -1], network.state_features(self._states)[:, 0])
            state, rewards, ends = state + reading.change * network.state_change, reading.reward, reading.end.sigmoid()
        self._frame = network.tokenizer.decode(digits, self._scene).clamp_(0, 1)
        self._digits, self._states = (
            torch.stack([last, digits], dim=1),
            torch.stack([self._states[:, -1], state], dim=1),
        )
        return Imagined(self._frame, digits, likelihood, state, rewards, ends)

    def select(self, rows: Tensor) -> None:
        """Go on with these futures. One may be named several times."""
        self._prefix, self._scene = self._prefix.select(rows), Scene(*(part[rows] for part in self._scene))
        self._digits, self._states, self._actions, self._frame = (
            part[rows] for part in (self._digits, self._states, self._actions, self._frame)
        )


def imagine(
    network: Network, past: Past, actions: Tensor, sampler: Sampler, copies: int = 1, reads: bool = False
) -> Imagined:
    """`copies` futures in a row for each context and its (B, T, features) actions."""
    rollout = Rollout(network, past, reads)
    first = rollout.step(actions[:, 0], sampler, copies)
    later = actions[:, 1:].repeat_interleave(copies, dim=0)
    return join([first, *(rollout.step(action, sampler) for action in later.unbind(dim=1))])
