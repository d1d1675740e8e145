"""The one interface through which a policy steps many envs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gambol.spaces.observations import Observations
from gambol.storage import Tree


class Ending(NamedTuple):
    """An episode that has just ended."""

    env: int
    observation: Observations  # the true final one, as a batch of one
    total_reward: float
    length: int
    terminated: bool
    truncated: bool
    success: bool | None


class EnvStep(NamedTuple):
    observations: Observations  # to act on next
    rewards: list[float]
    endings: list[Ending]
    idle: list[int]  # envs that took no action, as a vector env does while it resets


class EnvBatch(Protocol):
    count: int
    description: str

    def reset(self, seeds: Sequence[int]) -> Observations: ...

    def step(self, actions: np.ndarray) -> EnvStep:
        """Take a policy's rows (count, width). An env whose episode ends starts the next by itself."""

    def snapshots(self) -> list[Tree]:
        """For each env, what `restore` needs."""

    def restore(self, snapshots: Sequence[Tree], seeds: Sequence[int]) -> tuple[Observations, list[str | None]]:
        """Go on from `snapshots`. An env that cannot starts a new episode from its seed, and gives the reason."""

    def close(self) -> None: ...


def read_success(info: Any) -> Any:
    return info.get("is_success", info.get("success")) if isinstance(info, Mapping) else None


def episode_success(info: Any) -> bool | None:
    """From a single env's last info."""
    flag = read_success(info)
    return None if flag is None else bool(np.all(flag))
