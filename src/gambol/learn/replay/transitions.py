"""Stored episodes as transitions of n steps, which bootstrap at a time limit and not at a termination."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gambol.envs.goals import DESIRED_GOAL
from gambol.learn.replay.buffer import ColumnType, Indices, ReplayBuffer
from gambol.learn.replay.hindsight import CANDIDATES, RELABELLED_SHARE, Hindsight
from gambol.learn.replay.states import PRIOR_MEAN, StateCodec
from gambol.learn.rollout import Rollout
from gambol.spaces.observations import Observations

ACTION = "action"
REWARD = "reward"  # the env's own, which a new goal replaces
PENALTY = "penalty"  # taken off the env's reward, whatever the goal
BONUS = "bonus"  # of the signals that follow episodes, and so cannot score a step later
TERMINATED = "terminated"
GOAL_END = "goal_end"  # a termination at the goal


@dataclass(frozen=True, kw_only=True)
class Segment:
    """N consecutive steps of one episode, with their N + 1 states."""

    env: int
    observations: Observations
    prior_means: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    penalties: np.ndarray
    bonuses: np.ndarray
    ends_episode: bool
    terminated: bool  # at its last step
    succeeded: bool


class States(NamedTuple):
    """What a policy reads."""

    observations: Observations
    prior_means: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ReplayBatch:
    """A batch of transitions, each of up to n steps. The sums over those steps are discounted."""

    indices: Indices
    states: States
    actions: np.ndarray
    rewards: np.ndarray  # the env's, unscaled
    bonuses: np.ndarray  # the signals'
    discounts: np.ndarray  # γ to the number of steps, or 0 where the episode terminated
    next_states: States


Score = Callable[[Observations, np.ndarray, Observations], np.ndarray]  # the signals' bonus for single steps


def step_columns(action_width: int) -> dict[str, ColumnType]:
    """What a buffer holds of each step."""
    return {
        ACTION: ColumnType((action_width,), np.float32),
        REWARD: ColumnType((), np.float32),
        PENALTY: ColumnType((), np.float32),
        BONUS: ColumnType((), np.float32),
        TERMINATED: ColumnType((), bool),
        GOAL_END: ColumnType((), bool),
    }


def split_rollout(rollout: Rollout, *, penalties: np.ndarray, bonuses: np.ndarray) -> Iterator[Segment]:
    """Cut each env's steps where its episodes end. `penalties` and `bonuses` are (steps, envs)."""
    ends = rollout.ends
    end_numbers = {
        place: number for number, place in enumerate(zip(ends.steps.tolist(), ends.envs.tolist(), strict=True))
    }
    for env in range(rollout.valid.shape[1]):
        valid = rollout.valid[:, env].tolist()
        start = 0
        for t, is_valid in enumerate(valid):
            end = end_numbers.get((t, env))
            if not is_valid:
                start = t + 1
            elif end is not None or t + 1 == len(valid) or not valid[t + 1]:
                observations = {name: rows[start : t + 2, env].copy() for name, rows in rollout.observations.items()}
                prior_means = rollout.prior_means[start : t + 2, env].copy()
                if end is not None:  # the rollout's next row belongs to the next episode
                    prior_means[-1] = ends.prior_means[end]
                    for name, rows in observations.items():
                        rows[-1] = ends.observations[name][end]
                steps = (slice(start, t + 1), env)
                yield Segment(
                    env=env,
                    observations=observations,
                    prior_means=prior_means,
                    actions=rollout.actions[steps],
                    rewards=rollout.rewards[steps],
                    penalties=penalties[steps],
                    bonuses=bonuses[steps],
                    ends_episode=end is not None,
                    terminated=bool(rollout.terminated[t, env]),
                    succeeded=end is not None and bool(ends.successes[end] == 1),
                )
                start = t + 1


class Experience:
    """A replay buffer with the meaning of its columns: n-step returns, and with `hindsight`, other goals.

    Args:
        n_step_return: The n of n-step returns. A transition is shorter where its episode ends sooner.
        clip_reward: A bound on the env's reward of each step.
        recency: How strongly draws favour new steps, as in `ReplayBuffer.draw`.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        codec: StateCodec,
        hindsight: Hindsight | None,
        *,
        gamma: float,
        n_step_return: int,
        clip_reward: float | None = None,
        recency: float = 0.0,
    ) -> None:
        self.buffer = buffer
        self._codec = codec
        self._hindsight = hindsight
        self._discounts = gamma ** np.arange(n_step_return + 1)
        self._offsets = np.arange(n_step_return)
        self._clip_reward = clip_reward
        self._recency = recency

    def add(self, segment: Segment) -> None:
        terminated = np.zeros(len(segment.rewards), bool)
        terminated[-1] = segment.terminated
        goal_ends = np.zeros_like(terminated)
        if self._hindsight is not None:
            following = {name: rows[1:] for name, rows in segment.observations.items()}
            goal_ends = self._hindsight.is_goal_end(following, segment.rewards, terminated, succeeded=segment.succeeded)
        steps = {
            ACTION: segment.actions,
            REWARD: segment.rewards,
            PENALTY: segment.penalties,
            BONUS: segment.bonuses,
            TERMINATED: terminated,
            GOAL_END: goal_ends,
        }
        states = self._codec.encode(segment.observations, segment.prior_means)
        self.buffer.extend(segment.env, states, steps, ends_episode=segment.ends_episode)

    def shaped(self, rewards: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """The env's rewards as they are learnt from, before scaling."""
        if self._clip_reward is not None:
            rewards = rewards.clip(-self._clip_reward, self._clip_reward)
        return rewards - penalties

    def draw(self, count: int, generator: np.random.Generator, score: Score | None = None) -> ReplayBatch:
        """Draw transitions. `score` adds to the stored bonuses, for every step within each transition."""
        buffer = self.buffer
        drawn = count if self._hindsight is None else CANDIDATES * count
        candidates = buffer.draw(drawn, generator, history=self._codec.history, recency=self._recency)
        indices = candidates if self._hindsight is None else self._hindsight.favour_progress(buffer, candidates, count)
        last = buffer.last_positions(indices)[:, None]
        wanted = indices.positions[:, None] + self._offsets
        steps = indices.at(np.minimum(wanted, last - 1))
        rewards = buffer.read(REWARD, steps)
        terminated = buffer.read(TERMINATED, steps)

        relabelled = None
        if self._hindsight is not None:
            rows = np.flatnonzero(generator.random(count) < RELABELLED_SHARE)
            if len(rows):
                relabelled = self._hindsight.relabel(buffer, indices.select(rows), steps.select(rows), generator)
                rewards[rows] = relabelled.rewards
                if self._hindsight.terminates_at_goal:
                    terminated[rows] &= ~buffer.read(GOAL_END, steps.select(rows))
                    terminated[rows] |= relabelled.ends_at_goal
            rewards += self._hindsight.move_bonuses(buffer, candidates, steps)

        # A step counts if it lies within the episode, and no termination comes before it.
        counts = (wanted < last) & (terminated.cumsum(axis=1) - terminated == 0)
        lengths = counts.sum(axis=1)
        weights = counts * self._discounts[:-1]
        bonuses = buffer.read(BONUS, steps)
        if score is not None:
            counted = Indices(np.broadcast_to(steps.envs, counts.shape)[counts], steps.positions[counts])
            bonuses[counts] += score(*self.single_steps(counted))

        states = self.states(indices)
        next_states = self.states(indices.at(indices.positions + lengths))
        if relabelled is not None:
            states.observations[DESIRED_GOAL][rows] = relabelled.goals
            next_states.observations[DESIRED_GOAL][rows] = relabelled.goals
        # Only a termination ends the return. At a time limit the discount stays, so the final state is bootstrapped.
        return ReplayBatch(
            indices=indices,
            states=states,
            actions=buffer.read(ACTION, indices),
            rewards=(weights * self.shaped(rewards, buffer.read(PENALTY, steps))).sum(axis=1),
            bonuses=(weights * bonuses).sum(axis=1),
            discounts=self._discounts[lengths] * ~(terminated & counts).any(axis=1),
            next_states=next_states,
        )

    def draw_single_steps(
        self, count: int, generator: np.random.Generator
    ) -> tuple[Observations, np.ndarray, Observations]:
        """Steps as they happened, all equally likely."""
        return self.single_steps(self.buffer.draw(count, generator, history=self._codec.history))

    def single_steps(self, indices: Indices) -> tuple[Observations, np.ndarray, Observations]:
        """The observations, the actions and the next observations at these indices."""
        return (
            self._codec.observations(self.buffer, indices),
            self.buffer.read(ACTION, indices),
            self._codec.observations(self.buffer, indices.at(indices.positions + 1)),
        )

    def states(self, indices: Indices) -> States:
        return States(self._codec.observations(self.buffer, indices), self.buffer.read(PRIOR_MEAN, indices))
