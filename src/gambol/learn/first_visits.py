"""Which steps lead to an observation that their episode has not had before."""

import zlib
from collections.abc import Sequence

import numpy as np

from gambol.learn.rollout import Rollout
from gambol.storage import Tree

_MOST_REMEMBERED = 10_000  # observations of one episode; a longer one starts to count again


class FirstVisits:
    """Remembers a checksum of each observation of each env's present episode.

    A signal that is paid only at first visits cannot be earned by turning on the spot, or by picking a thing up and
    putting it down again (Zhang et al. 2021). Observations must be equal to the last bit to count as the same.
    """

    def __init__(self, names: Sequence[str], *, envs: int) -> None:
        self._names = names
        self._seen: list[set[int]] = [set() for _ in range(envs)]

    def mark(self, rollout: Rollout, envs: slice) -> np.ndarray:
        """Take in the rollout of these envs, and return (steps, envs) flags of the first visits."""
        following = rollout.next_observations()
        ended = rollout.terminated | rollout.truncated
        is_first = np.zeros_like(rollout.valid)
        for env, seen in enumerate(self._seen[envs]):
            for step in np.flatnonzero(rollout.valid[:, env]).tolist():
                if not seen:
                    seen.add(self._checksum(rollout.observations, step, env))
                checksum = self._checksum(following, step, env)
                is_first[step, env] = checksum not in seen
                seen.add(checksum)
                if ended[step, env] or len(seen) >= _MOST_REMEMBERED:
                    seen.clear()
        return is_first

    def restart(self, envs: np.ndarray) -> None:
        """The envs of this mask have begun new episodes."""
        for env in np.flatnonzero(envs).tolist():
            self._seen[env].clear()

    def state_dict(self) -> Tree:
        rows = [(env, checksum) for env, seen in enumerate(self._seen) for checksum in sorted(seen)]
        return {"seen": np.array(rows, np.int64).reshape(-1, 2)}

    def load_state_dict(self, state: Tree) -> None:
        for env, checksum in state["seen"].tolist():
            self._seen[env].add(checksum)

    def _checksum(self, observations: dict[str, np.ndarray], step: int, env: int) -> int:
        checksum = 0
        for name in self._names:
            checksum = zlib.crc32(observations[name][step, env].tobytes(), checksum)
        return checksum
