"""What a policy did and saw over a stretch of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gambol.envs.batch import Ending
from gambol.spaces.observations import Observations


class Final(NamedTuple):
    """Where an episode ended, and what the policy would have seen next had it gone on."""

    step: int
    ending: Ending
    prior_mean: np.ndarray  # (1, prior_dims)
    memory: np.ndarray  # (1, memory_width)


@dataclass
class Rollout:
    """T steps of N envs. Row t + 1 of `observations` follows row t, except where `finals` has the true successor."""

    observations: Observations  # each (T + 1, N, ...), in its own dtype
    prior_means: np.ndarray  # (T + 1, N, prior_dims)
    memories: np.ndarray  # (T + 1, N, memory_width), before each step
    actions: np.ndarray  # (T, N, width), as sampled: not clipped
    rewards: np.ndarray  # (T, N), the env's own
    terminated: np.ndarray  # (T, N)
    truncated: np.ndarray  # (T, N)
    valid: np.ndarray  # (T, N); False where an env took no action
    jitter: np.ndarray  # (T, N), of each action against the one before; NaN where there is none
    finals: list[Final]

    @property
    def steps(self) -> int:
        return int(self.valid.sum())

    @property
    def cuts(self) -> np.ndarray:
        """(T, N); True where the next step does not go on from this one."""
        return self.terminated | self.truncated | ~self.valid


def join_rollouts(parts: Sequence[Rollout]) -> Rollout:
    """Of equal shapes, with their envs side by side."""
    envs, finals = parts[0].valid.shape[1], []
    for at, part in enumerate(parts):
        finals += [each._replace(ending=each.ending._replace(env=at * envs + each.ending.env)) for each in part.finals]
    names = (name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray))
    arrays = {name: np.concatenate([getattr(part, name) for part in parts], axis=1) for name in names}
    seen = {name: np.concatenate([part.observations[name] for part in parts], axis=1) for name in parts[0].observations}
    return Rollout(seen, **arrays, finals=sorted(finals, key=lambda final: final.step))
