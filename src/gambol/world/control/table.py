"""A data set as rows of latents in memory, from which the networks on latents learn without reading a frame."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.episodes import Clips
from gambol.nets.tensors import to_tensor
from gambol.world.control.network import ControlNetwork


class Table(NamedTuple):
    """A row for each moment, episode after episode. An episode's last row has no action, reward or end."""

    points: Tensor
    states: Tensor  # in standard units, as the actions and the rewards are
    actions: Tensor
    rewards: Tensor | None
    ends: Tensor | None
    firsts: np.ndarray  # for each row, the first row of its episode
    lasts: np.ndarray

    @property
    def has_next(self) -> np.ndarray:
        return np.arange(len(self.lasts)) < self.lasts


@torch.no_grad()
def read_table(network: ControlNetwork, clips: Clips) -> Table:
    """Encode each frame of the clips' spans once."""
    layout = network.layout
    lengths = clips.spans[:, 2] - clips.spans[:, 1]
    firsts = lengths.cumsum() - lengths
    rows = int(lengths.sum())

    def column(name: str, width: int) -> np.ndarray | None:
        """The spans' rows of one kind. Where an episode has none for its last moment, the one before repeats."""
        parts = []
        for episode, start, stop in clips.spans.tolist():
            values = clips.column(name, episode)
            if values is None:
                return None
            parts.append(values[np.arange(start, stop).clip(max=len(values) - 1)].reshape(stop - start, width))
        return np.concatenate(parts)

    def tensor(values: np.ndarray | None) -> Tensor:
        return to_tensor(np.empty((rows, 0), np.float32) if values is None else values, network.device)

    states = column("states", layout.state_dim)
    actions = column("actions", layout.actions.width)
    rewards = column("rewards", 1)
    ends = column("terminated", 1)
    return Table(
        points=find_all_points(network, clips),
        states=tensor(None if states is None else layout.state.standardize(states)),
        actions=tensor(None if actions is None else layout.actions.encode(actions)),
        rewards=None
        if rewards is None or layout.rewards is None
        else tensor(layout.rewards.standardize(rewards))[:, 0],
        ends=None if ends is None or not layout.has_ends else tensor(ends)[:, 0].float(),
        firsts=firsts.repeat(lengths),
        lasts=(firsts + lengths - 1).repeat(lengths),
    )


@torch.no_grad()
def find_all_points(
    network: ControlNetwork, clips: Clips, change: Callable[[np.ndarray], None] | None = None
) -> Tensor:
    """The points of each row of a table. `change` may first paint on each camera's (B, T, H, W, 3) frames.

    Each span is covered with clips that lie end to end. Its last clip may overlap the one before.
    """
    lengths = clips.spans[:, 2] - clips.spans[:, 1]
    firsts = lengths.cumsum() - lengths
    points = torch.empty(int(lengths.sum()), len(network.cameras), network.options.points, 2, device=network.device)
    if not network.cameras:
        return points
    starts = [np.arange(0, length, clips.length).clip(max=length - clips.length) for length in lengths]
    first_clips = firsts - np.arange(len(firsts)) * (clips.length - 1)
    numbers = np.concatenate([first + own for first, own in zip(first_clips, starts, strict=True)])
    first_rows = np.concatenate([first + own for first, own in zip(firsts, starts, strict=True)])
    size = max(1, network.frames_at_once // clips.length)
    for done in range(0, len(numbers), size):
        batch = clips.take(numbers[done : done + size])
        if change is not None:
            for frames in batch.frames.values():
                change(frames)
        found = network.find_points(network.frames_of(batch))
        for first, own in zip(first_rows[done : done + size].tolist(), found, strict=True):
            points[first : first + clips.length] = own
    return points
