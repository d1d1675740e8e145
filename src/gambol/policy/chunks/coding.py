"""From the data's units to the network's: the state as features, and a chunk of actions as codes."""

import torch
from torch import Tensor, nn

from gambol.nets.moments import CLIP
from gambol.policy.chunks.layout import ChunkLayout

_LEAST_SPREAD = 1e-6  # as a share of a value's size. What varies by less is constant, up to rounding.


class StateCoder(nn.Module):
    """Standardises the state. An angle becomes its sine and cosine, so that its features do not jump where it wraps.

    A value that never changed in the demonstrations says nothing, so it is ignored.
    """

    mean: Tensor
    std: Tensor
    scale: Tensor  # 1 / std, or 0 for a constant
    is_angle: Tensor
    angles: Tensor

    def __init__(self, layout: ChunkLayout) -> None:
        super().__init__()
        self.width = layout.state_width + len(layout.angles)
        self._has_angles = bool(layout.angles)
        for name in ("mean", "std", "scale"):
            self.register_buffer(name, torch.zeros(self.width))
        self.register_buffer("angles", torch.tensor(layout.angles, dtype=torch.int64), persistent=False)
        is_angle = torch.isin(torch.arange(layout.state_width), self.angles)
        self.register_buffer("is_angle", is_angle, persistent=False)

    def fit(self, states: Tensor) -> None:
        """Take the moments of the demonstrations' states (steps, state_width)."""
        if not self.width:
            return
        lifted = self._lift(states).double()
        self.mean.copy_(lifted.mean(dim=0))
        self.std.copy_(lifted.std(dim=0, correction=0))
        self.scale.copy_(torch.where(self.std > _LEAST_SPREAD * self.mean.abs(), 1 / self.std, 0.0))

    def forward(self, states: Tensor) -> Tensor:
        """Return the features (batch, width) of states (batch, state_width)."""
        return ((self._lift(states) - self.mean) * self.scale).clamp(-CLIP, CLIP)

    def _lift(self, states: Tensor) -> Tensor:
        if not self._has_angles:
            return states
        return torch.cat([torch.where(self.is_angle, states.sin(), states), states[:, self.angles].cos()], dim=1)


class ActionCoder(nn.Module):
    """Turns chunks of actions into standardised codes, and back.

    A target for a value of the state, such as a joint's position, is coded as its distance from that value. The same
    motion then has the same code wherever it happens. A choice is coded one-hot.
    """

    mean: Tensor
    std: Tensor
    anchors: Tensor  # for each value of a code, a place in the state
    is_anchored: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, layout: ChunkLayout, chunk: int) -> None:
        super().__init__()
        self._layout = layout
        flags = layout.code_width - len(layout.continuous)
        anchors = layout.anchors + [None] * flags
        constants = {
            "anchors": [anchor or 0 for anchor in anchors],
            "is_anchored": [anchor is not None for anchor in anchors],
            "low": [layout.low[place] for place in layout.continuous] + [-CLIP] * flags,
            "high": [layout.high[place] for place in layout.continuous] + [CLIP] * flags,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("mean", torch.zeros(chunk, layout.code_width))
        self.register_buffer("std", torch.zeros(chunk, layout.code_width))

    def fit(self, chunks: Tensor, states: Tensor) -> None:
        """Take the moments of each step of chunks (batch, chunk, action width) that begin in these states."""
        relative = (self._one_hot(chunks) - self.origins(states)).double()
        self.mean.copy_(relative.mean(dim=0))
        self.std.copy_(relative.std(dim=0, correction=0))

    def encode(self, chunks: Tensor, states: Tensor) -> Tensor:
        """Return the codes (batch, chunk × code_width) of chunks (batch, chunk, action width)."""
        centred = self._one_hot(chunks) - self.origins(states) - self.mean
        return torch.where(self.std > 0, centred / self.std, 0.0).flatten(1)

    def decode(self, codes: Tensor, states: Tensor) -> Tensor:
        """Return plans (..., batch, chunk, code_width): the continuous values, and then a score for each choice.

        The continuous values are in the data's units, and never leave the range of the demonstrations.
        """
        plans = codes.unflatten(-1, self.mean.shape) * self.std + self.mean + self.origins(states)
        return plans.maximum(self.low).minimum(self.high)

    def origins(self, states: Tensor) -> Tensor:
        """Return what each value is measured from, (batch, 1, code_width)."""
        if not self._layout.has_position_targets:
            return self.mean.new_zeros(states.shape[0], 1, self._layout.code_width)
        return torch.where(self.is_anchored, states[:, self.anchors], 0.0)[:, None]

    def actions(self, plans: Tensor) -> Tensor:
        """Turn plans into flat actions, as the data has them, by taking each choice with the highest score."""
        layout = self._layout
        actions = plans.new_empty(*plans.shape[:-1], len(layout.low))
        continuous, *scores = plans.split([len(layout.continuous), *map(len, layout.choices.values())], dim=-1)
        actions[..., layout.continuous] = continuous
        for (place, values), score in zip(layout.choices.items(), scores, strict=True):
            actions[..., place] = score.argmax(dim=-1) + values.start
        return actions

    def _one_hot(self, actions: Tensor) -> Tensor:
        parts = [actions[..., self._layout.continuous]]
        for place, values in self._layout.choices.items():
            parts.append((actions[..., place, None] == actions.new_tensor(values)).float())
        return torch.cat(parts, dim=-1)
