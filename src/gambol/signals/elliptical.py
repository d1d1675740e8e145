"""Exploration via elliptical episodic bonuses, E3B (Henaff et al. 2022)."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.declare import options_of
from gambol.config.signals import E3BOptions, LearnedOptions
from gambol.errors import InputError
from gambol.signals.base import Transitions
from gambol.signals.curiosity import Curiosity
from gambol.signals.rnd import RND
from gambol.signals.steps import Steps


def update_inverse_covariances(inverses: Tensor, encodings: Tensor) -> Tensor:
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

    It shrinks as 1/n with the n encodings in C, so it pays mostly for an episode's first steps, and hardly at all for
    a new place that lies far away. With `mahalanobis` it is √(n · e) instead, which keeps its size.

    Either bonus starts anew in each episode, so it pays for the same walk again and again. With `lifelong`, it is
    multiplied by RND's error, which falls wherever the agent has often been (Henaff et al. 2023).
    """

    follows_envs = True
    _options_type = E3BOptions

    def _build(self, generator: torch.Generator) -> nn.Module:
        network = super()._build(generator)
        # In float64 on the CPU: the updates subtract nearly equal numbers, thousands of times in an episode.
        width = self._encoder.width
        self._initial_inverse = torch.eye(width, dtype=torch.float64) / self._options.ridge
        # These three have a row for each env, once the first batch has shown how many there are.
        self._inverses = torch.empty(0, width, width, dtype=torch.float64)
        self._is_new = torch.ones(0, dtype=torch.bool)  # whether its next valid step starts an episode
        self._counts = torch.zeros(0)  # of the encodings in its C
        self._is_mahalanobis = self._options.mahalanobis
        self._lifelong = None
        if self._options.lifelong:
            shared = {name: getattr(self._options, name) for name in options_of(LearnedOptions)}
            self._lifelong = RND(
                self.observation_space, self.action_space, seed=self.seed, device=self.device, **shared
            )
        return network

    def reward(self, batch: Transitions) -> Tensor:
        """Return the raw bonus. It moves each env's episode on, so call this or `score` only once for a batch."""
        steps, valid = self._read(batch)
        if valid.ndim != 2 or batch.ends is None or batch.ends.shape != valid.shape:
            raise InputError("e3b follows episodes, so it needs batches of (steps, envs), with `ends` of that shape")
        valid = valid.cpu()
        ends = torch.as_tensor(batch.ends).bool().cpu() & valid
        starts = self._episode_starts(valid, ends)

        # Both are zero wherever they do not apply, which leaves C as it is.
        encodings = torch.zeros(*valid.shape, self._encoder.width, dtype=torch.float64)
        first_encodings = torch.zeros_like(encodings)
        if len(steps):
            encodings[valid] = self._encode(steps, lambda part: part.next_observations)
        if starts.any():
            first_steps = steps[starts[valid].to(self.device)]
            first_encodings[starts] = self._encode(first_steps, lambda part: part.observations)

        bonuses = torch.zeros(valid.shape)
        counts = torch.zeros(valid.shape)
        for t, any_starts in enumerate(starts.any(dim=1).tolist()):
            if any_starts:
                self._inverses[starts[t]] = self._initial_inverse
                update_inverse_covariances(self._inverses, first_encodings[t])
                self._counts[starts[t]] = 1
            bonuses[t] = update_inverse_covariances(self._inverses, encodings[t])
            counts[t] = self._counts
            self._counts += valid[t]
        if self._is_mahalanobis:
            bonuses = (counts * bonuses).clamp(min=0).sqrt()
        bonuses = bonuses.to(self.device)
        return bonuses if self._lifelong is None else bonuses * self._lifelong.reward(batch)

    def update(self, batch: Transitions) -> dict[str, float]:
        losses = super().update(batch)
        if self._lifelong is not None:
            losses |= {tag.replace("RND", "E3B Lifelong"): loss for tag, loss in self._lifelong.update(batch).items()}
        return losses

    def reset(self, envs: Tensor | None = None) -> None:
        if envs is None:
            self._inverses = self._inverses[:0]
            self._is_new = self._is_new[:0]
            self._counts = self._counts[:0]
        elif len(self._is_new):
            self._is_new |= torch.as_tensor(envs).bool().cpu()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"inverses": self._inverses.clone(), "is_new": self._is_new.clone()}
        if self._is_mahalanobis:
            state["counts"] = self._counts.clone()
        return state if self._lifelong is None else state | {"lifelong": self._lifelong.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._inverses = state["inverses"].cpu().clone()
        self._is_new = state["is_new"].cpu().clone()
        # A state that lacks one of these two parts goes on without it, as it was trained.
        self._counts = state.get("counts", torch.zeros(len(self._is_new))).cpu().clone()
        if "counts" not in state:
            self._is_mahalanobis = False
        if "lifelong" not in state:
            self._lifelong = None
        if self._lifelong is not None:
            self._lifelong.load_state_dict(state["lifelong"])

    def _episode_starts(self, valid: Tensor, ends: Tensor) -> Tensor:
        """Mark each episode's first valid step in a (steps, envs) batch, and note which envs start one next."""
        envs = valid.shape[1]
        if not len(self._is_new):
            self._inverses = self._initial_inverse.repeat(envs, 1, 1)
            self._is_new = torch.ones(envs, dtype=torch.bool)
            self._counts = torch.zeros(envs)
        if len(self._is_new) != envs:
            raise InputError(f"e3b follows {len(self._is_new)} envs, and the batch has {envs}; call reset() first")
        starts = torch.zeros_like(valid)
        is_new = self._is_new.numpy()  # these numpy views write through to the tensors, and are quicker to index
        for row, acted, ended in zip(starts.numpy(), valid.numpy(), ends.numpy(), strict=True):
            row[:] = is_new & acted
            is_new[:] = (is_new & ~acted) | ended
        return starts

    def _encode(self, steps: Steps, observations_of: Callable[[Steps], Mapping[str, Tensor]]) -> Tensor:
        """Return φ of the chosen observations of each step, in float64 and of length 1."""
        encodings = self._in_passes(lambda part: self._encoder.forward(observations_of(part)), steps)
        return functional.normalize(encodings.cpu().double(), dim=1)

    def _loss(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        loss, metrics = super()._loss(steps)
        return loss, {tag.replace("Curiosity", "E3B"): value for tag, value in metrics.items()}
