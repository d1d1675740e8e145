"""Exploration via elliptical episodic bonuses, E3B (Henaff et al. 2022)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.signals import E3BOptions
from gambol.errors import InputError
from gambol.signals.base import Transitions
from gambol.signals.curiosity import Curiosity
from gambol.signals.steps import Steps


def take_into_ellipses(inverses: Tensor, encodings: Tensor) -> Tensor:
    """Return φᵀC⁻¹φ, and add φφᵀ to C by the Sherman–Morrison formula, in place. A φ of zero changes nothing.

    `inverses` holds each env's C⁻¹, (envs, width, width), and `encodings` is (envs, width).
    """
    directions = encodings[:, None] @ inverses
    bonuses = directions @ encodings[..., None]
    inverses.addcmul_(directions.mT, directions / (1 + bonuses), value=-1)
    return bonuses.flatten()


class E3B(Curiosity):
    """Rewards e = φ(o′)ᵀ C⁻¹ φ(o′), where C = ridge · I + Σ φφᵀ over the episode so far.

    φ is learnt as curiosity learns it, and scaled to length 1. Batches are (steps, envs), in order, with `ends`.
    """

    follows_envs = True
    _options_type = E3BOptions

    def _build(self, generator: torch.Generator) -> nn.Module:
        network = super()._build(generator)
        # In float64 on the CPU: the updates subtract nearly equal numbers, thousands of times in an episode.
        self._empty = torch.eye(self._encoder.width, dtype=torch.float64) / self._options.ridge
        self._inverses, self._is_new = self._empty[None][:0], torch.ones(0, dtype=torch.bool)
        return network

    def reward(self, batch: Transitions) -> Tensor:
        """The raw bonus. It moves each env's episode on, so call this or `score` once for a batch."""
        steps, valid = self._read(batch)
        if valid.ndim != 2 or batch.ends is None or batch.ends.shape != valid.shape:
            raise InputError("e3b follows episodes, so it needs batches of (steps, envs), with `ends` of that shape")
        valid, ends = valid.cpu(), torch.as_tensor(batch.ends).bool().cpu() & valid.cpu()
        starts = self._starts(valid, ends)
        firsts, encodings = torch.zeros(2, *valid.shape, self._encoder.width, dtype=torch.float64)
        if len(steps):
            encodings[valid] = self._encode(steps, "next_observations")
        if starts.any():
            firsts[starts] = self._encode(steps[starts[valid].to(self.device)], "observations")
        bonuses = torch.zeros(valid.shape)
        for t, any_starts in enumerate(starts.any(dim=1).tolist()):
            if any_starts:
                self._inverses[starts[t]] = self._empty
                take_into_ellipses(self._inverses, firsts[t])
            bonuses[t] = take_into_ellipses(self._inverses, encodings[t])
        return bonuses.to(self.device)

    def reset(self, envs: Tensor | None = None) -> None:
        if envs is None:
            self._inverses, self._is_new = self._inverses[:0], self._is_new[:0]
        elif len(self._is_new):
            self._is_new |= torch.as_tensor(envs).bool().cpu()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"inverses": self._inverses.clone(), "is_new": self._is_new.clone()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._inverses, self._is_new = state["inverses"].cpu().clone(), state["is_new"].cpu().clone()

    def _starts(self, valid: Tensor, ends: Tensor) -> Tensor:
        """Each episode's first valid step."""
        envs = valid.shape[1]
        if not len(self._is_new):
            self._inverses, self._is_new = self._empty.repeat(envs, 1, 1), torch.ones(envs, dtype=torch.bool)
        if len(self._is_new) != envs:
            raise InputError(f"e3b follows {len(self._is_new)} envs, and the batch has {envs}; call reset() first")
        starts, is_new = torch.zeros_like(valid), self._is_new.numpy()
        for row, acted, ended in zip(starts.numpy(), valid.numpy(), ends.numpy(), strict=True):
            row[:] = is_new & acted
            is_new[:] = (is_new & ~acted) | ended
        return starts

    def _encode(self, steps: Steps, which: str) -> Tensor:
        encodings = self._in_passes(lambda part: self._encoder.forward(getattr(part, which)), steps)
        return functional.normalize(encodings.cpu().double(), dim=1)

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        loss, parts = super()._loss(steps)
        return loss, {tag.replace("Curiosity", "E3B"): part for tag, part in parts.items()}
