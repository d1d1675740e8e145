"""What a policy did and saw over a stretch of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol

import numpy as np

from gambol.envs.info import NOT_A_NUMBER
from gambol.spaces.observations import Observations, join_observations


class LastEpisodes(NamedTuple):
    """How many episodes ended within a rollout, and the figures of the last of them, as in `EpisodeEnds`."""

    ended: int
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray


class InfoSummary(NamedTuple):
    """One logged key's values within a rollout."""

    total: float  # of those that are numbers
    numbers: int
    non_numbers: int
    finals: list[float]  # at the ends of the last episodes that had a number there


class Summarized(Protocol):
    """What a run's statistics read of a rollout, wherever that lies."""

    @property
    def steps(self) -> int:
        """The number of the envs' own steps."""

    def actions_of_env(self, env: int) -> np.ndarray:
        """The action that one env got at each of its own steps, (steps, width)."""

    def jitter_total(self) -> tuple[float, int]:
        """The sum of the jitter over the envs' own steps that have one, and their number."""

    def last_episodes(self, most: int) -> LastEpisodes: ...

    def info_summary(self, index: int, *, most_finals: int) -> InfoSummary: ...


@dataclass(frozen=True, kw_only=True)
class EpisodeEnds:
    """The E episodes that ended within a rollout, in order of time, each with what the policy would have seen next."""

    steps: np.ndarray  # (E,), the last step of each
    envs: np.ndarray  # (E,)
    observations: Observations  # each (E, ...), the true final ones
    prior_means: np.ndarray  # (E, prior_dims)
    memories: np.ndarray  # (E, memory_width)
    returns: np.ndarray  # (E,), of the whole episode, in the env's own reward
    lengths: np.ndarray  # (E,)
    successes: np.ndarray  # (E,), 1 or 0, or NaN where the env does not say

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(kw_only=True)
class Rollout:
    """T steps of N envs. Row t + 1 of `observations` follows row t, except where `ends` has the true successor.

    A step here is one action of the policy, which `--action-repeat` holds for several steps of the env.
    """

    observations: Observations  # each (T + 1, N, ...), in its own dtype; with any last actions and masks
    prior_means: np.ndarray  # (T + 1, N, prior_dims)
    memories: np.ndarray  # (T + 1, N, memory_width), before each step
    actions: np.ndarray  # (T, N, width), as drawn: not clipped
    sent_actions: np.ndarray  # (T, N, width), what a limit on change made of the draws, or else the same array
    durations: np.ndarray  # (T, N), the env steps for which each action was sent
    rewards: np.ndarray  # (T, N), the env's own, summed over those steps
    terminated: np.ndarray  # (T, N)
    truncated: np.ndarray  # (T, N)
    valid: np.ndarray  # (T, N); False where an env took no action
    jitter: np.ndarray  # (T, N), of each action against the one before; NaN where there is none
    ends: EpisodeEnds
    infos: np.ndarray  # (T, N, keys), as `EnvStep.infos`

    @property
    def steps(self) -> int:
        return int(self.durations.sum())

    @property
    def cuts(self) -> np.ndarray:
        """(T, N); True where the next step does not go on from this one."""
        return self.terminated | self.truncated | ~self.valid

    def actions_of_env(self, env: int) -> np.ndarray:
        return self.sent_actions[:, env].repeat(self.durations[:, env], axis=0)

    def jitter_of_steps(self) -> np.ndarray:
        """The jitter at each of the envs' own steps that has one, in no order. It is 0 while an action is held."""
        jitter = self.jitter[~np.isnan(self.jitter)]
        held_steps = self.steps - int(self.valid.sum())
        return np.pad(jitter, (0, held_steps)) if jitter.size and held_steps else jitter

    def jitter_total(self) -> tuple[float, int]:
        jitter = self.jitter_of_steps()
        return float(jitter.sum()), jitter.size

    def last_episodes(self, most: int) -> LastEpisodes:
        ends = self.ends
        return LastEpisodes(len(ends), ends.returns[-most:], ends.lengths[-most:], ends.successes[-most:])

    def info_summary(self, index: int, *, most_finals: int) -> InfoSummary:
        column = self.infos[..., index]
        values = column[self.valid]
        numbers = values[np.isfinite(values)]
        finals = column[self.ends.steps, self.ends.envs]
        return InfoSummary(
            total=float(numbers.sum()),
            numbers=len(numbers),
            non_numbers=int((values == NOT_A_NUMBER).sum()),
            finals=finals[np.isfinite(finals)][-most_finals:].tolist(),
        )

    def next_observations(self) -> Observations:
        """Each (T, N, ...): what each action led to, which at an episode's end is its final observation."""
        following = {name: rows[1:].copy() for name, rows in self.observations.items()}
        for name, finals in self.ends.observations.items():
            following[name][self.ends.steps, self.ends.envs] = finals
        return following


def join_ends(parts: Sequence[EpisodeEnds]) -> EpisodeEnds:
    """All of them, in order of time. Those of one step keep the order of `parts`."""
    order = np.concatenate([part.steps for part in parts]).argsort(kind="stable")
    arrays = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])[order]
        for field in fields(EpisodeEnds)
        if field.name != "observations"
    }
    observations = join_observations([part.observations for part in parts])
    return EpisodeEnds(observations={name: rows[order] for name, rows in observations.items()}, **arrays)


def join_rollouts(parts: Sequence[Rollout]) -> Rollout:
    """Rollouts of equal shapes as one, with their envs side by side."""
    envs = parts[0].valid.shape[1]
    ends = join_ends([replace(part.ends, envs=index * envs + part.ends.envs) for index, part in enumerate(parts)])
    arrays = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts], axis=1)
        for field in fields(Rollout)
        if field.name not in ("observations", "ends")
    }
    observations = {
        name: np.concatenate([part.observations[name] for part in parts], axis=1) for name in parts[0].observations
    }
    return Rollout(observations=observations, ends=ends, **arrays)
