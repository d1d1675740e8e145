"""The video model's three networks, and the tensors that they take."""

import math

import torch
from torch import Tensor

from gambol.config.world import ModelOptions
from gambol.world.base import Context, Futures, WorldNetwork
from gambol.world.cohorts import Cohorts
from gambol.world.dynamics import Dynamics
from gambol.world.imagination import Imagination, Present, imagine
from gambol.world.layout import Layout
from gambol.world.readout import Readout
from gambol.world.sampling import Sampler
from gambol.world.tokenizer import Tokenizer

_MAX_READOUT_WIDTH = 256
_CPU_BATCH_VALUES = 2**17  # what a CPU's cache holds of one layer's activations
_GPU_BATCH_VALUES = 2**24


class VideoNetwork(WorldNetwork):
    """The tokenizer, the transformer and the readout."""

    can_sample = True

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self.grid = layout.grid(options.patch)
        self.tokenizer = Tokenizer(options, self.grid)
        self.dynamics = Dynamics(options, self.grid, actions=layout.actions.features, state=layout.state_dim)
        self.readout = Readout(
            self.grid,
            digits=self.tokenizer.digits,  # the number of quantised FSQ channels in a cell
            width=min(_MAX_READOUT_WIDTH, options.width // 2),
            actions=layout.actions.features,
            state=layout.state_dim,
        )

    def imagine(
        self, context: Context, actions: Tensor, sampler: Sampler, *, copies: int = 1, with_outcomes: bool = False
    ) -> Futures:
        return imagine(self, context, actions, sampler, copies=copies, with_outcomes=with_outcomes)

    def stepper(self, context: Context) -> Imagination:
        return Imagination(self, Present.of(self, context), with_outcomes=True)

    def batch_stepper(self, context: Context) -> Cohorts:
        return Cohorts(self, context)

    def reconstruct(self, frames: Tensor) -> Tensor:
        tokenizer = self.tokenizer
        digits = tokenizer.encode(frames)  # the quantised channels of the FSQ tokens
        return tokenizer.decode(digits[:, 1:], tokenizer.context(frames[:, :1], digits[:, :1])).clamp_(0, 1)

    def describe_latent(self) -> str:
        return f"{math.prod(self.grid) * self.options.tokens} tokens a frame"

    @property
    def frames_at_once(self) -> int:
        values_per_frame = math.prod(self.grid) * max(self.options.width, self.options.patch**2)
        budget = _CPU_BATCH_VALUES if self.device.type == "cpu" else _GPU_BATCH_VALUES
        return max(4, budget // values_per_frame)

    def controls(self, actions: Tensor, states: Tensor) -> Tensor:
        """What the transformer is conditioned on in T steps, from (B, T, ·) actions and (B, T + 1, ·) states.

        It is each action, its change from the one before (none for the first), and the state's features.
        """
        action_changes = actions.diff(dim=1, prepend=actions[:, :1]) / self.typical_changes[: actions.shape[-1]]
        return torch.cat([actions, action_changes, self.state_features(states)], dim=-1)

    def state_features(self, states: Tensor) -> Tensor:
        """Each state after the first, joined with its change from the one before."""
        return torch.cat([states[:, 1:], states.diff(dim=1) / self.typical_state_change], dim=-1)
