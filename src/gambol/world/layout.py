"""What a model knows of its data: the frames, the actions, the state and the rewards."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gambol.config.data import Size
from gambol.config.world import CONTEXT
from gambol.episodes import Clips, Episodes
from gambol.errors import InputError
from gambol.storage import Tree
from gambol.world.actions import ActionCoding, Spread
from gambol.world.splits import spread_evenly

MAX_CELLS, MAX_STATE = 4096, 4096
_START_BYTES, _MOST_STARTS = 2**22, 128


@dataclass(frozen=True)
class Layout:
    cameras: list[str]
    size: Size
    stride: int
    fps: float | None
    actions: ActionCoding
    state_names: list[str]
    state: Spread  # with no columns if there is no state
    rewards: Spread | None
    has_ends: bool

    @classmethod
    def measure(cls, data: Episodes, clips: Clips, stride: int) -> Self:
        """On the episodes of these clips."""
        if (data.state_dim or 0) > MAX_STATE:
            raise InputError(f"the state has {data.state_dim:,} values; the limit is {MAX_STATE:,}")
        assert data.size is not None

        def rows(name: str) -> Iterator[np.ndarray]:
            for episode in clips.spans[:, 0]:
                found = clips.column(name, episode)
                yield np.empty((1, 0), np.float32) if found is None else found.reshape(len(found), -1)

        actions = ActionCoding.measure(lambda: rows("actions"), data.whole_actions, data.action_space, stride)
        state, first = Spread.measure(rows("states"), data.state_dim or 0), clips.take([0])
        rewards = None if first.rewards is None else Spread.measure(rows("rewards"), 1)
        has_ends = any(ends.any() for ends in rows("terminated"))
        return cls(data.cameras, data.size, stride, data.fps, actions, data.state_names, state, rewards, has_ends)

    @property
    def state_dim(self) -> int:
        return len(self.state.mean)

    def grid(self, patch: int) -> tuple[int, int, int]:
        """Cameras, rows and columns of cells."""
        return cell_grid(len(self.cameras), self.size, patch)

    def check(self, data: Episodes) -> None:
        """Refuse data that this model cannot read."""
        for what, own, other in (
            ("actions of", self.actions.width, data.action_dim or 0),
            ("a state of", self.state_dim, data.state_dim or 0),
        ):
            if own != other:
                raise InputError(f"the model takes {what} {own} values, and {data.path} has {what} {other}")

    def state_dict(self) -> Tree:
        nested = {"actions": self.actions.state_dict(), "state": vars(self.state)}
        return vars(self) | nested | {"rewards": None if self.rewards is None else vars(self.rewards)}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        nested: Tree = {"actions": ActionCoding.from_state(state["actions"]), "state": Spread(**state["state"])}
        rewards = None if state["rewards"] is None else Spread(**state["rewards"])
        nested |= {"size": tuple(state["size"]), "rewards": rewards}
        return cls(**state | nested)


def first_contexts(clips: Clips) -> Tree:
    """For the model as an env: the starts of some episodes, or with only a few, clips from all over them."""
    first = (
        clips.within(np.c_[clips.spans[:, :2], clips.spans[:, 1] + clips.length]) if len(clips.spans) >= 8 else clips
    )
    frame_bytes = sum(frames[0, 0].nbytes for frames in first.take([0]).frames.values())
    batch = first.take(spread_evenly(first, min(_MOST_STARTS, max(4, _START_BYTES // (CONTEXT * frame_bytes)))))
    frames = np.stack([frames[:, :CONTEXT] for frames in batch.frames.values()], axis=2)
    states = np.empty((len(frames), CONTEXT, 0), np.float32) if batch.states is None else batch.states[:, :CONTEXT]
    return {"frames": frames, "states": states, "longest": int((clips.spans[:, 2] - clips.spans[:, 1]).max()) - CONTEXT}


def cell_grid(cameras: int, size: Size, patch: int) -> tuple[int, int, int]:
    grid = cameras, -(-size[0] // patch), -(-size[1] // patch)
    if math.prod(grid) > MAX_CELLS:
        raise InputError(
            f"frames of {size[0]}×{size[1]} make {math.prod(grid):,} cells for all cameras, and the limit is "
            f"{MAX_CELLS:,}. Lower --size, or raise --patch."
        )
    return grid
