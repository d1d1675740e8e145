"""What a model knows of its data: the frames, the actions, the state and the rewards."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from gambol.config.data import Size
from gambol.envs.model_view import ModelView
from gambol.episodes import Clips, Episodes
from gambol.errors import InputError
from gambol.storage import Tree
from gambol.world.actions import ActionFeatures
from gambol.world.statistics import ColumnStats

MAX_CELLS = 4096
MAX_STATE = 4096
_REWARD_SCALE_TOLERANCE = 3  # new rewards that differ by more than this factor get a standardisation of their own


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The shapes and the statistics of a model's data."""

    cameras: list[str]
    size: Size  # (0, 0) without a camera
    stride: int  # the env's steps in one of the model
    fps: float | None
    actions: ActionFeatures
    state_names: list[str]
    state: ColumnStats  # with no columns if there is no state
    rewards: ColumnStats | None
    has_ends: bool  # whether any episode terminated

    @classmethod
    def measure(cls, data: Episodes, clips: Clips, *, stride: int) -> Self:
        """Measure the episodes that these clips come from. `stride` is the one that they are read with."""
        if (data.state_dim or 0) > MAX_STATE:
            raise InputError(f"the state has {data.state_dim:,} values; the limit is {MAX_STATE:,}")
        action_rows = partial(episode_rows, clips, "actions")
        has_rewards = clips.take([0]).rewards is not None
        return cls(
            cameras=data.cameras,
            size=data.size or (0, 0),
            stride=stride * data.source.env_steps_per_row,
            fps=data.fps,
            actions=ActionFeatures.measure(action_rows, data.whole_actions, data.action_space, stride=stride),
            state_names=data.state_names,
            state=ColumnStats.measure(episode_rows(clips, "states"), data.state_dim or 0),
            rewards=ColumnStats.measure(episode_rows(clips, "rewards"), width=1) if has_rewards else None,
            has_ends=any(ends.any() for ends in episode_rows(clips, "terminated")),
        )

    def widened(self, data: Episodes, clips: Clips) -> Self:
        """The layout for learning from other data as well: its actions, rewards and ends are all within range."""
        other = Layout.measure(data, clips, stride=data.reader.options.stride)
        return replace(
            self,
            actions=self.actions.widened(other.actions, partial(episode_rows, clips, "actions")),
            state=self.state.widened(other.state),
            rewards=_widened_rewards(self.rewards, other.rewards),
            has_ends=self.has_ends or other.has_ends,
        )

    @property
    def state_dim(self) -> int:
        return len(self.state.mean)

    @property
    def view(self) -> ModelView:
        """What the model sees of an env, and how it acts in it."""
        if self.actions.space is None:
            raise InputError("an env needs actions, and this model's data had none")
        return ModelView(
            cameras=tuple(self.cameras),
            size=self.size,
            states=tuple(self.state_names),
            state_size=self.state_dim,
            stride=self.stride,
            action_space=self.actions.space,
        )

    def grid(self, patch: int) -> tuple[int, int, int]:
        """The numbers of cameras, and of rows and columns of cells."""
        return cell_grid(len(self.cameras), self.size, patch)

    def check(self, data: Episodes) -> None:
        """Refuse data that this model cannot read."""
        if len(data.cameras) != len(self.cameras):
            chosen = ", ".join(data.cameras) or "none"
            raise InputError(f"the model's cameras are {', '.join(self.cameras)}, and those chosen are {chosen}")
        for what, own, other in (
            ("actions of", self.actions.width, data.action_dim or 0),
            ("a state of", self.state_dim, data.state_dim or 0),
        ):
            if own != other:
                raise InputError(f"the model takes {what} {own} values, and {data.path} has {what} {other}")

    def state_dict(self) -> Tree:
        return vars(self) | {
            "actions": self.actions.state_dict(),
            "state": self.state.state_dict(),
            "rewards": None if self.rewards is None else self.rewards.state_dict(),
        }

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        """Rebuild the layout that `state_dict` described."""
        rebuilt: Tree = {
            "size": tuple(state["size"]),
            "actions": ActionFeatures.from_state(state["actions"]),
            "state": ColumnStats.from_state(state["state"]),
            "rewards": None if state["rewards"] is None else ColumnStats.from_state(state["rewards"]),
        }
        return cls(**(state | rebuilt))


def episode_rows(clips: Clips, name: str) -> Iterator[np.ndarray]:
    """The (steps, width) rows of one kind for each episode. If the data has none, the width is 0."""
    for episode in clips.spans[:, 0]:
        rows = clips.column(name, episode)
        yield np.empty((1, 0), np.float32) if rows is None else rows.reshape(len(rows), -1)


def cell_grid(cameras: int, size: Size, patch: int) -> tuple[int, int, int]:
    """The numbers of cameras, and of rows and columns of cells. It refuses too many cells."""
    grid = (cameras, math.ceil(size[0] / patch), math.ceil(size[1] / patch))
    if math.prod(grid) > MAX_CELLS:
        raise InputError(
            f"frames of {size[0]}×{size[1]} make {math.prod(grid):,} cells for all cameras, and the limit is "
            f"{MAX_CELLS:,}. Lower --size, or raise --patch."
        )
    return grid


def _widened_rewards(old: ColumnStats | None, new: ColumnStats | None) -> ColumnStats | None:
    """The range covers both. The old standardisation stays if it suits the new rewards, so the head stays true.

    Otherwise the new rewards would be so large that their loss swamps the transformer's, or so small that the head
    could not tell them apart.
    """
    if old is None or new is None:
        return old or new
    shift = abs(new.mean - old.mean).item() / old.std.item()
    ratio = (new.std / old.std).item() if (new.high > new.low).item() else 1.0
    is_suitable = max(shift, ratio, 1 / ratio) <= _REWARD_SCALE_TOLERANCE and (old.high > old.low).item()
    return old.widened(new) if is_suitable else new.widened(old)
