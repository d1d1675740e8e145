"""A world model's three networks, and the tensors that they take."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.world import CONTEXT, ModelOptions
from gambol.episodes import ClipBatch
from gambol.errors import InputError
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.world.dynamics import Dynamics
from gambol.world.layout import Layout
from gambol.world.readout import Readout
from gambol.world.tokenizer import Tokenizer

MAX_WEIGHTS = 2 * 10**9


class Past(NamedTuple):
    """All that a prediction may know, beside the actions."""

    frames: Tensor  # (B, 2, cameras, 3, H, W) in [0, 1]
    states: Tensor  # (B, 2, state) in standard units


class Network(nn.Module):
    changes: Tensor
    mixes_precision = False

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__()
        tokenizer = 8 * options.tokenizer_width**2 * (options.tokenizer_layers + 1)
        if (weights := tokenizer + 9 * options.width**2 * options.layers) > MAX_WEIGHTS:
            raise InputError(f"this model would have about {weights:,} weights; the limit is {MAX_WEIGHTS:,}")
        self.options, self.layout, self.grid = options, layout, layout.grid(options.patch)
        sizes = layout.actions.features, layout.state_dim
        self.tokenizer, self.dynamics = Tokenizer(options, self.grid), Dynamics(options, self.grid, *sizes)
        self.readout = Readout(self.grid, self.tokenizer.digits, min(256, options.width // 2), *sizes)
        changes = torch.from_numpy(np.r_[layout.actions.spread.change, layout.state.change])
        self.register_buffer("changes", changes, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.changes.device

    @property
    def frames_at_once(self) -> int:
        """How many to imagine in one batch: what a CPU's cache holds, or a GPU's memory."""
        values = math.prod(self.grid) * max(self.options.width, self.options.patch**2)
        return max(4, (2**17 if self.device.type == "cpu" else 2**24) // values)

    @property
    def clips_at_once(self) -> int:
        return max(1, self.frames_at_once // 2)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixes_precision)

    def frames_of(self, batch: ClipBatch, times: slice = slice(None)) -> Tensor:
        return frames_to_tensor(np.stack([frames[:, times] for frames in batch.frames.values()], axis=2), self.device)

    def actions_of(self, batch: ClipBatch) -> Tensor:
        """The features of the actions that lead to the frames after the context."""
        steps = next(iter(batch.frames.values())).shape[1] - 1
        rows = np.empty((len(batch.starts), steps, 0), np.float32) if batch.actions is None else batch.actions
        return to_tensor(self.layout.actions.encode(rows[:, CONTEXT - 1 :]), self.device)

    def states_of(self, batch: ClipBatch) -> Tensor:
        if batch.states is None:
            return torch.empty((*next(iter(batch.frames.values())).shape[:2], 0), device=self.device)
        return to_tensor(self.layout.state.standardize(batch.states), self.device)

    def past_of(self, batch: ClipBatch) -> Past:
        return Past(self.frames_of(batch, slice(CONTEXT)), self.states_of(batch)[:, :CONTEXT])

    def controls(self, actions: Tensor, states: Tensor) -> Tensor:
        """Of T steps, from (B, T, ·) actions and (B, T + 1, ·) states. A first action has no change."""
        split = actions.shape[-1]
        action_changes = actions.diff(dim=1, prepend=actions[:, :1]) / self.changes[:split]
        return torch.cat([actions, action_changes, self.state_features(states)], dim=-1)

    def state_features(self, states: Tensor) -> Tensor:
        return torch.cat([states[:, 1:], states.diff(dim=1) / self.state_change], dim=-1)

    @property
    def state_change(self) -> Tensor:
        return self.changes[self.layout.actions.features :]
