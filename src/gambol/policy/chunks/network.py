"""The network that turns noise into a chunk of actions, by flow matching (Lipman et al. 2023).

A noisy code at time t is x = t·code + (1 − t)·ε. The network predicts the clean code, and not the velocity, since
demonstrations are smooth: its output then never has to carry the noise along.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.imitation import ChunkOptions
from gambol.errors import InputError
from gambol.nets.mlp import Dense, initialize_layer
from gambol.policy.chunks.coding import ActionCoder, StateCoder
from gambol.policy.chunks.keypoints import POINTS, KeypointEncoder
from gambol.policy.chunks.layout import ChunkLayout

MAX_STATE_WIDTH = 4096
MAX_CHUNK_VALUES = 2**14
NOISES = 64  # from which a deterministic policy's chunks start, in turn

_CONTEXT_BLOCKS = 3
_DENOISING_BLOCKS = 2
_SINUSOIDS = 48
_TIME_FREQUENCIES = (0.5 * math.pi, math.pi, 2 * math.pi, 4 * math.pi)
_RESIDUAL_GAIN = 0.1
_POINT_MOTION_SCALE = 10.0  # A point that moves by a sixtieth of the frame in a step has a motion of 1.
_LEAST_MOTION = 0.01  # in standard deviations of a feature


class Context(NamedTuple):
    """An encoded observation. It is computed once, however many noisy chunks it is used with."""

    hidden: Tensor  # (batch, width)
    shifts: Tensor  # (batch, 2 × width), added within each denoising block


class GatedBlock(nn.Module):
    """A residual block with a gated linear unit (Shazeer 2020), whose products of features suit rotations."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Dense(width, 2 * width)
        self.project = Dense(width, width)

    def forward(self, hidden: Tensor, shifts: Tensor | None = None) -> Tensor:
        expanded = self.expand.forward(_normalized(hidden))
        if shifts is not None:
            expanded = expanded + shifts
        gates, values = expanded.chunk(2, dim=-1)
        return hidden + self.project.forward(functional.silu(gates) * values)


class ChunkNetwork(nn.Module):
    """Works in the data's own units, so one network serves any env whose observations hold the data's columns.

    Its features are the standardised state, and then each camera's points. It also sees their motion, which is their
    change since the step before. It never sees its own last action, which it would learn to copy.
    """

    motion_scale: Tensor
    noises: Tensor
    frequencies: Tensor

    def __init__(self, layout: ChunkLayout, options: ChunkOptions) -> None:
        super().__init__()
        self.layout = layout
        self.options = options
        self.code_width = options.chunk * layout.code_width
        if layout.state_width > MAX_STATE_WIDTH:
            raise InputError(
                f"the state has {layout.state_width:,} values; the limit is {MAX_STATE_WIDTH:,}. Choose with --state."
            )
        if self.code_width > MAX_CHUNK_VALUES:
            raise InputError(
                f"a chunk has {self.code_width:,} values; the limit is {MAX_CHUNK_VALUES:,}. Lower --chunk."
            )
        self.states = StateCoder(layout)
        self.actions = ActionCoder(layout, options.chunk)
        self.encoders = [KeypointEncoder(layout.size) for _ in layout.cameras]
        self.cameras = nn.ModuleList(self.encoders)
        self.feature_width = self.states.width + len(layout.cameras) * 2 * POINTS

        width = options.width
        self.sinusoids = Dense(self.feature_width, _SINUSOIDS)
        self.observe = Dense(2 * self.feature_width + _SINUSOIDS, width)
        self.context_blocks = nn.ModuleList(GatedBlock(width) for _ in range(_CONTEXT_BLOCKS))
        self.shift = Dense(width, 2 * width)
        self.embed = Dense(self.code_width + 2 * len(_TIME_FREQUENCIES), width)
        self.denoising_blocks = nn.ModuleList(GatedBlock(width) for _ in range(_DENOISING_BLOCKS))
        self.head = Dense(width, self.code_width)
        self.register_buffer("motion_scale", torch.full((self.feature_width,), _POINT_MOTION_SCALE))
        self.register_buffer("noises", torch.zeros(NOISES, self.code_width))
        self.register_buffer("frequencies", torch.tensor(_TIME_FREQUENCIES), persistent=False)

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        """Draw the first weights. The head stays at zero, so the first prediction is the mean chunk."""
        for layer in (self.observe, self.shift, self.embed):
            initialize_layer(layer.weight, layer.bias, generator, orthogonal_gain=None)
        for block in self.modules():
            if isinstance(block, GatedBlock):
                for layer in (block.expand, block.project):
                    initialize_layer(layer.weight, layer.bias, generator, orthogonal_gain=None)
                block.project.weight.mul_(_RESIDUAL_GAIN)
        self.sinusoids.weight.normal_(std=self.feature_width**-0.5, generator=generator)
        self.sinusoids.bias.uniform_(-math.pi, math.pi, generator=generator)
        self.noises.normal_(generator=generator)
        for encoder in self.encoders:
            encoder.initialize(generator)

    def fit_motion(self, states: Tensor, previous_states: Tensor) -> None:
        """Scale the state's motion by its usual size in the demonstrations. `states` must have been fitted."""
        changes = self.states.forward(states) - self.states.forward(previous_states)
        self.motion_scale[: self.states.width] = 1 / changes.square().mean(dim=0).sqrt().clamp(min=_LEAST_MOTION)

    def features(self, states: Tensor, frames: Sequence[Tensor]) -> Tensor:
        """Return (batch, feature_width), from states (batch, state_width) and each camera's float frames."""
        parts = [self.states.forward(states)] if self.states.width else []
        parts += [encoder.forward(each).flatten(1) for encoder, each in zip(self.encoders, frames, strict=True)]
        return torch.cat(parts, dim=1)

    def context(self, features: Tensor, motion: Tensor) -> Context:
        """Encode an observation. Sinusoids of the features let a small network tell nearby states apart."""
        inputs = [features, _compressed(motion * self.motion_scale), self.sinusoids.forward(features).sin()]
        hidden = self.observe.forward(torch.cat(inputs, dim=1))
        for block in self.context_blocks:
            hidden = block.forward(hidden)
        return Context(hidden, self.shift.forward(_normalized(hidden)))

    def denoise(self, context: Context, noisy: Tensor, times: Tensor) -> Tensor:
        """Predict the clean codes from noisy ones (..., batch, code_width) at the times (..., batch, 1)."""
        phases = times * self.frequencies
        hidden = self.embed.forward(torch.cat([noisy, phases.sin(), phases.cos()], dim=-1)) + context.hidden
        for block in self.denoising_blocks:
            hidden = block.forward(hidden, context.shifts)
        return self.head.forward(hidden)

    def sample(self, context: Context, noise: Tensor, steps: int) -> Tensor:
        """Follow the flow from noise (..., batch, code_width) to codes. A single step gives their mean."""
        codes = noise
        for step in range(steps):
            clean = self.denoise(context, codes, torch.full_like(codes[..., :1], step / steps))
            codes = codes + (clean - codes) / (steps - step)
        return codes


def _normalized(hidden: Tensor) -> Tensor:
    return functional.layer_norm(hidden, hidden.shape[-1:])


def _compressed(values: Tensor) -> Tensor:
    """Keep small motions apart, and stop a sudden large one from swamping the other inputs."""
    return values.sign() * values.abs().log1p()
