"""The one interface through which an actor steps many envs: real ones, or those that a world model imagines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gambol.spaces.observations import Observations, join_observations
from gambol.storage import Tree


@dataclass(slots=True, kw_only=True)
class EnvStep:
    """What one step of a batch of envs gave. Every array has a row for each env."""

    observations: Observations  # to act on next, so where an episode has ended, the first of the next episode
    rewards: np.ndarray  # float64
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # False where an env took no action, as a vector env does while it resets
    final_observations: Observations  # what each action led to, before any reset
    successes: np.ndarray  # 1 or 0 where an episode has ended and its env says which, and NaN elsewhere
    infos: np.ndarray | None = None  # (envs, keys) as `read_numbers` gives them, if any keys are logged
    is_ongoing: bool = False  # promises that every env acted and no episode ended, so the flags need not be read

    @classmethod
    def ongoing(cls, observations: Observations, rewards: np.ndarray, infos: np.ndarray | None = None) -> Self:
        """The usual step, in which every env acted and no episode ended."""
        no, yes, unknown = _constant_rows(len(rewards))
        return cls(
            observations=observations,
            rewards=rewards,
            terminated=no,
            truncated=no,
            valid=yes,
            final_observations=observations,
            successes=unknown,
            infos=infos,
            is_ongoing=True,
        )

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Each array costs microseconds to send between processes, so an ongoing step leaves out its flags."""
        if self.is_ongoing:
            return EnvStep.ongoing, (self.observations, self.rewards, self.infos)
        return object.__reduce_ex__(self, protocol)


class Restored(NamedTuple):
    """Where each env stands after `EnvBatch.load_state_dict`."""

    observations: Observations
    returns: np.ndarray  # of the episode so far
    lengths: np.ndarray
    reasons: list[str | None]  # why an env had to start a new episode, or None where its episode goes on


class EnvBatch(Protocol):
    """Envs that step together. An env whose episode ends starts the next by itself, or else stays idle."""

    count: int
    description: str

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Start an episode in each env, from its own seed."""

    def step(self, actions: np.ndarray) -> EnvStep:
        """Take one action in each env. `actions` are (count, width), as `ActionLayout` encodes them."""

    def state_dict(self) -> Tree:
        """What is needed to bring back the episodes that are under way."""

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        """Bring back the episodes. An env that cannot starts a new one from its seed, and gives the reason."""

    def close(self) -> None: ...


class LendableEnvs(EnvBatch, Protocol):
    """Real envs, in which someone else can play episodes between two of their own."""

    def hold(self) -> None:
        """Start no further episode without a `reset`. After the episodes under way, a borrower may play its own."""

    def go_on(self, seeds: Sequence[int]) -> Observations:
        """End the hold, and start the episodes that would have come without it. Envs that cannot start from `seeds`."""

    def action_masks(self) -> np.ndarray | None:
        """The present masks (count, choices), or None if the envs have none."""


def join_steps(parts: Sequence[EnvStep]) -> EnvStep:
    """The steps of several batches as that of one."""
    observations = join_observations([part.observations for part in parts])
    rewards = np.concatenate([part.rewards for part in parts])
    logged = [part.infos for part in parts if part.infos is not None]
    infos = np.concatenate(logged) if logged else None
    if all(part.is_ongoing for part in parts):
        return EnvStep.ongoing(observations, rewards, infos)
    return EnvStep(
        observations=observations,
        rewards=rewards,
        terminated=np.concatenate([part.terminated for part in parts]),
        truncated=np.concatenate([part.truncated for part in parts]),
        valid=np.concatenate([part.valid for part in parts]),
        final_observations=join_observations([part.final_observations for part in parts]),
        successes=np.concatenate([part.successes for part in parts]),
        infos=infos,
    )


def read_success(info: Any) -> Any:
    """The flag by which an env's info reports success, or None if it has none."""
    if not isinstance(info, Mapping):
        return None
    return info.get("is_success", info.get("success"))


def episode_success(info: Any) -> bool | None:
    """Whether an episode succeeded, from a single env's last info."""
    flag = read_success(info)
    return None if flag is None else bool(np.all(flag))


def success_flags(successes: np.ndarray) -> list[bool | None]:
    """Entries of `EnvStep.successes` as True, False or None."""
    return [None if math.isnan(value) else bool(value) for value in successes.tolist()]


@cache
def _constant_rows(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of False, of True and of NaN, which all ongoing steps share."""
    rows = np.zeros(count, bool), np.ones(count, bool), np.full(count, np.nan)
    for row in rows:
        row.flags.writeable = False
    return rows
