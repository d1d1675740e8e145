"""The video model's three networks, and the tensors that they take."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.world import CONTEXT, MachineOptions, ModelOptions
from gambol.episodes import ClipBatch
from gambol.errors import InputError
from gambol.nets.tensors import checked_device, frames_to_tensor, to_tensor
from gambol.world.dynamics import Dynamics
from gambol.world.layout import Layout
from gambol.world.readout import Readout
from gambol.world.tokenizer import Tokenizer

MAX_WEIGHTS = 2 * 10**9
_MAX_READOUT_WIDTH = 256
_CPU_BATCH_VALUES = 2**17  # what a CPU's cache holds of one layer's activations
_GPU_BATCH_VALUES = 2**24


class Context(NamedTuple):
    """All that a prediction may know, beside the actions."""

    frames: Tensor  # (B, 2, cameras, 3, H, W) in [0, 1]
    states: Tensor  # (B, 2, state) in standard units


class VideoNetwork(nn.Module):
    """The tokenizer, the transformer and the readout, with the means to turn clips into their inputs."""

    typical_changes: Tensor  # in one step, of each action feature and then of each value of the state

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__()
        _refuse_too_many_weights(options)
        self.options = options
        self.layout = layout
        self.grid = layout.grid(options.patch)
        self.mixes_precision = False
        self.tokenizer = Tokenizer(options, self.grid)
        self.dynamics = Dynamics(options, self.grid, actions=layout.actions.features, state=layout.state_dim)
        self.readout = Readout(
            self.grid,
            digits=self.tokenizer.digits,  # the number of quantised FSQ channels in a cell
            width=min(_MAX_READOUT_WIDTH, options.width // 2),
            actions=layout.actions.features,
            state=layout.state_dim,
        )
        changes = np.concatenate([layout.actions.stats.change, layout.state.change])
        self.register_buffer("typical_changes", torch.from_numpy(changes), persistent=False)

    def place(self, machine: MachineOptions) -> None:
        """Move to the machine's device, and compute in its precision."""
        device = checked_device(machine.device)
        if machine.precision == "auto":
            self.mixes_precision = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            self.mixes_precision = machine.precision == "bfloat16"
        self.to(device)

    @property
    def device(self) -> torch.device:
        return self.typical_changes.device

    @property
    def frames_at_once(self) -> int:
        """How many frames to imagine in one batch: what a CPU's cache holds, or a GPU's memory."""
        values_per_frame = math.prod(self.grid) * max(self.options.width, self.options.patch**2)
        budget = _CPU_BATCH_VALUES if self.device.type == "cpu" else _GPU_BATCH_VALUES
        return max(4, budget // values_per_frame)

    @property
    def clips_at_once(self) -> int:
        return max(1, self.frames_at_once // 2)

    @property
    def typical_state_change(self) -> Tensor:
        return self.typical_changes[self.layout.actions.features :]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixes_precision)

    def frames_of(self, batch: ClipBatch, times: slice = slice(None)) -> Tensor:
        """The clips' frames at these times, as (B, T, cameras, 3, H, W)."""
        frames = np.stack([video[:, times] for video in batch.frames.values()], axis=2)
        return frames_to_tensor(frames, self.device)

    def actions_of(self, batch: ClipBatch) -> Tensor:
        """The features of the actions that lead to the frames after the context."""
        clips, length = _shape_of(batch)
        rows = np.empty((clips, length - 1, 0), np.float32) if batch.actions is None else batch.actions
        return to_tensor(self.layout.actions.encode(rows[:, CONTEXT - 1 :]), self.device)

    def states_of(self, batch: ClipBatch) -> Tensor:
        """The state at each frame, in standard units. Without a state, the last axis is empty."""
        if batch.states is None:
            return torch.empty((*_shape_of(batch), 0), device=self.device)
        return to_tensor(self.layout.state.standardize(batch.states), self.device)

    def context_of(self, batch: ClipBatch) -> Context:
        return Context(self.frames_of(batch, slice(CONTEXT)), self.states_of(batch)[:, :CONTEXT])

    def controls(self, actions: Tensor, states: Tensor) -> Tensor:
        """What the transformer is conditioned on in T steps, from (B, T, ·) actions and (B, T + 1, ·) states.

        It is each action, its change from the one before (none for the first), and the state's features.
        """
        action_changes = actions.diff(dim=1, prepend=actions[:, :1]) / self.typical_changes[: actions.shape[-1]]
        return torch.cat([actions, action_changes, self.state_features(states)], dim=-1)

    def state_features(self, states: Tensor) -> Tensor:
        """Each state after the first, joined with its change from the one before."""
        return torch.cat([states[:, 1:], states.diff(dim=1) / self.typical_state_change], dim=-1)


def _shape_of(batch: ClipBatch) -> tuple[int, int]:
    """The number of clips, and of frames in each."""
    video = next(iter(batch.frames.values()))
    return video.shape[0], video.shape[1]


def _refuse_too_many_weights(options: ModelOptions) -> None:
    """The count is an estimate, so that nothing has to be allocated first."""
    tokenizer = 8 * options.tokenizer_width**2 * (options.tokenizer_layers + 1)
    transformer = 9 * options.width**2 * options.layers
    if tokenizer + transformer > MAX_WEIGHTS:
        raise InputError(
            f"this model would have about {tokenizer + transformer:,} weights; the limit is {MAX_WEIGHTS:,}"
        )
