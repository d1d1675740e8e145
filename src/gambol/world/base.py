"""What every kind of world model has: a layout, a device, the means to read clips, and a way to imagine."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.world import CONTEXT, MachineOptions, ModelOptions
from gambol.episodes import ClipBatch
from gambol.errors import InputError
from gambol.nets.tensors import checked_device, frames_to_tensor, to_tensor
from gambol.storage import Tree
from gambol.world.layout import Layout
from gambol.world.sampling import Sampler

MAX_WEIGHTS = 2 * 10**9


class Context(NamedTuple):
    """All that a prediction may know, beside the actions."""

    frames: Tensor  # (B, 2, cameras, 3, H, W) in [0, 1]; a model of the state alone has 0 cameras
    states: Tensor  # (B, 2, state) in standard units


class GoalScene(NamedTuple):
    """The goals of B plans. What is not given is None."""

    frames: Tensor | None  # (B, cameras, 3, H, W)
    states: Tensor | None  # (B, state) in standard units, with NaN for each value that does not matter

    def select(self, rows: slice) -> "GoalScene":
        return GoalScene(*(None if part is None else part[rows] for part in self))


class Futures(NamedTuple):
    """N imagined futures, of one step or with an axis 1 for the steps. States and rewards are in standard units."""

    frames: Tensor  # (N, cameras, 3, H, W)
    codes: Tensor  # what the frames were decoded from: a video model's digits, or a control model's latent
    log_likelihood: Tensor
    states: Tensor
    rewards: Tensor
    ends: Tensor  # probabilities

    def select(self, rows: Tensor) -> "Futures":
        return Futures(*(part[rows] for part in self))


def stack_steps(steps: list[Futures]) -> Futures:
    """Join single steps along a new axis 1."""
    return Futures(*(torch.stack(parts, dim=1) for parts in zip(*steps, strict=True)))


class Stepper(Protocol):
    """Futures that are imagined one step at a time, with their rewards and ends."""

    def step(self, actions: Tensor, sampler: Sampler) -> Futures: ...


class BatchStepper(Stepper, Protocol):
    """Futures that can each start anew, and be stored as a tree of tensors."""

    def restart(self, rows: Tensor, context: Context) -> None: ...

    def state_dict(self) -> Tree: ...

    def load_state_dict(self, state: Tree) -> None: ...


class WorldNetwork(nn.Module, ABC):
    """The networks of one world model."""

    can_sample: ClassVar[bool]  # whether it has more than one future for the same actions
    typical_changes: Tensor  # in one step, of each action feature and then of each value of the state

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__()
        _refuse_too_many_weights(options)
        self.options = options
        self.layout = layout
        self.mixes_precision = False
        changes = np.concatenate([layout.actions.stats.change, layout.state.change])
        self.register_buffer("typical_changes", torch.from_numpy(changes), persistent=False)

    @abstractmethod
    def imagine(
        self, context: Context, actions: Tensor, sampler: Sampler, *, copies: int = 1, with_outcomes: bool = False
    ) -> Futures:
        """Imagine `copies` futures for each context and its (B, T, features) actions. A context's copies are adjacent.

        Without `with_outcomes`, rewards and ends may be left at 0.
        """

    @abstractmethod
    def stepper(self, context: Context) -> Stepper:
        """Begin a future from each context."""

    @abstractmethod
    def batch_stepper(self, context: Context) -> BatchStepper:
        """Begin a future from each context, for a batch of envs."""

    @abstractmethod
    def reconstruct(self, frames: Tensor) -> Tensor:
        """Encode (B, 1 + T, cameras, 3, H, W) frames, and decode the last T over the first."""

    @abstractmethod
    def describe_latent(self) -> str:
        """A few words on what stands for one moment, such as "128 tokens a frame"."""

    @property
    @abstractmethod
    def frames_at_once(self) -> int:
        """How many frames to imagine in one batch: what a CPU's cache holds, or a GPU's memory."""

    @property
    def clips_at_once(self) -> int:
        return max(1, self.frames_at_once // 2)

    @property
    def device(self) -> torch.device:
        return self.typical_changes.device

    @property
    def typical_state_change(self) -> Tensor:
        return self.typical_changes[self.layout.actions.features :]

    def place(self, machine: MachineOptions) -> None:
        """Move to the machine's device, and compute in its precision."""
        device = checked_device(machine.device)
        if machine.precision == "auto":
            self.mixes_precision = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            self.mixes_precision = machine.precision == "bfloat16"
        self.to(device)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixes_precision)

    def frames_of(self, batch: ClipBatch, times: slice = slice(None)) -> Tensor:
        """The clips' frames at these times, as (B, T, cameras, 3, H, W)."""
        return frames_to_tensor(pixels_of(batch, times), self.device)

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


def pixels_of(batch: ClipBatch, times: slice = slice(None)) -> np.ndarray:
    """The clips' frames at these times, as uint8 (B, T, cameras, H, W, 3). Without a camera, three axes are empty."""
    if not batch.frames:
        return np.empty((*_shape_of(batch), 0, 0, 0, 3), np.uint8)[:, times]
    return np.stack([video[:, times] for video in batch.frames.values()], axis=2)


def _shape_of(batch: ClipBatch) -> tuple[int, int]:
    """The number of clips, and of moments in each."""
    rows = next(iter(batch.frames.values()), batch.states)
    assert rows is not None
    return rows.shape[0], rows.shape[1]


def _refuse_too_many_weights(options: ModelOptions) -> None:
    """The count is an estimate, so that nothing has to be allocated first."""
    tokenizer = 8 * options.tokenizer_width**2 * (options.tokenizer_layers + 1)
    dynamics = 9 * options.width**2 * options.layers
    if tokenizer + dynamics > MAX_WEIGHTS:
        raise InputError(
            f"this model would have about {tokenizer + dynamics:,} weights; the limit is {MAX_WEIGHTS:,}. Lower its "
            "widths or layers."
        )
