"""Hindsight experience replay (Andrychowicz et al. 2017): what an episode reached stands in for what it wanted."""

from typing import NamedTuple

import numpy as np

from gambol.envs.goals import ACHIEVED_GOAL, DESIRED_GOAL, Goals
from gambol.errors import log
from gambol.learn.replay.buffer import Indices, ReplayBuffer
from gambol.spaces.observations import Observations
from gambol.storage import Tree

RELABELLED_SHARE = 0.8
CANDIDATES = 8  # that are drawn for each place of a batch, to find steps that lead somewhere
_LEADING_SHARE = 0.75  # of the other steps in a batch, which those replace
_LEAST_MOVE = 0.01  # of the typical distance to the wanted goal
_ENOUGH_MOVES = 0.3  # the share of steps at which the bonus for moving has faded out
_REWARD_TOLERANCE = 1e-4


class Relabelled(NamedTuple):
    """Segments of n steps under other goals."""

    goals: np.ndarray  # (batch, ...)
    rewards: np.ndarray  # (batch, n)
    ends_at_goal: np.ndarray  # (batch, n); True where the episode would have terminated by reaching its new goal


class Hindsight:
    """Chooses new goals, and works out the rewards and the ends that they would have given."""

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._has_ended_at_goal = False  # as the env says it would, or as an episode has shown
        self._has_gone_on_at_goal = False
        self._has_warned = False

    @property
    def terminates_at_goal(self) -> bool:
        """Whether reaching the goal ends an episode. One that goes on there shows that other ends were by chance."""
        return self._has_ended_at_goal and not self._has_gone_on_at_goal

    def is_goal_end(
        self, next_observations: Observations, rewards: np.ndarray, terminated: np.ndarray, *, succeeded: bool
    ) -> np.ndarray:
        """For new steps of one episode, whether each is a termination at the goal.

        Such an end belongs to the old goal. Any other termination, such as a fall, holds whatever the goal.
        """
        achieved = next_observations[ACHIEVED_GOAL]
        desired = next_observations[DESIRED_GOAL]
        computed = self._goals.rewards(achieved, desired)
        self._check_rewards(computed, rewards)
        reached = self._goals.reached(achieved, desired, computed)
        is_goal_end = terminated & (succeeded | reached)
        self._has_ended_at_goal |= bool(is_goal_end.any()) or self._goals.ends_at(desired[0])
        self._has_gone_on_at_goal |= bool((reached & ~terminated).any())
        return is_goal_end

    def favour_progress(self, buffer: ReplayBuffer, candidates: Indices, count: int) -> Indices:
        """Choose `count` of the candidates, with more than their share of steps whose episode ends at another goal.

        While a robot seldom touches its object, nearly every relabelled goal is one that was reached all along. Those
        teach only to leave the object alone, and soon the robot never touches it.
        """
        achieved = buffer.read(ACHIEVED_GOAL, candidates)
        last = buffer.read(ACHIEVED_GOAL, candidates.at(buffer.last_positions(candidates)))
        leads_on = self._goals.rewards(achieved, last) < self._goals.rewards(last, last)
        places = np.flatnonzero(~leads_on[:count])
        spare = count + np.flatnonzero(leads_on[count:])
        replaced = min(len(spare), int(_LEADING_SHARE * len(places)))
        chosen = np.arange(count)
        # Several batches are drawn at once, so the replaced places are spread evenly.
        chosen[places[np.linspace(0, len(places) - 1, replaced).astype(np.int64)]] = spare[:replaced]
        return Indices(candidates.envs[chosen], candidates.positions[chosen])

    def move_bonuses(self, buffer: ReplayBuffer, candidates: Indices, steps: Indices) -> np.ndarray:
        """A bonus (batch, n) for each of the `steps` that changes the achieved goal, while few of the candidates do.

        Hindsight can teach only what the robot has done, so it must first learn to touch its object. The bonus is at
        most what reaching a goal adds to a step's reward, and it fades as such steps become common.
        """
        achieved = buffer.read(ACHIEVED_GOAL, candidates)
        desired = buffer.read(DESIRED_GOAL, candidates)
        least = _LEAST_MOVE * np.linalg.norm((desired - achieved).reshape(len(achieved), -1), axis=1).mean()

        def moves(places: Indices) -> np.ndarray:
            following = buffer.read(ACHIEVED_GOAL, Indices(places.envs, places.positions + 1))
            changes = (following - buffer.read(ACHIEVED_GOAL, places)).reshape(*places.positions.shape, -1)
            return np.linalg.norm(changes, axis=-1) > least

        worth = (self._goals.rewards(desired, desired) - self._goals.rewards(achieved, desired)).mean()
        return worth * max(0.0, 1 - moves(candidates).mean() / _ENOUGH_MOVES) * moves(steps)

    def relabel(
        self, buffer: ReplayBuffer, indices: Indices, steps: Indices, generator: np.random.Generator
    ) -> Relabelled:
        """Give each place a goal that its episode achieved later, and score the (batch, n) `steps` from it anew."""
        later = generator.integers(indices.positions + 1, buffer.last_positions(indices), endpoint=True)
        goals = buffer.read(ACHIEVED_GOAL, indices.at(later))
        shape = steps.positions.shape
        achieved = buffer.read(ACHIEVED_GOAL, Indices(steps.envs, steps.positions + 1)).reshape(-1, *goals.shape[1:])
        desired = goals.repeat(shape[1], axis=0)
        rewards = self._goals.rewards(achieved, desired)
        ends = self._goals.reached(achieved, desired, rewards) if self.terminates_at_goal else np.zeros(shape, bool)
        return Relabelled(goals, rewards.reshape(shape), ends.reshape(shape))

    def state_dict(self) -> Tree:
        return {"has_ended_at_goal": self._has_ended_at_goal, "has_gone_on_at_goal": self._has_gone_on_at_goal}

    def load_state_dict(self, state: Tree) -> None:
        self._has_ended_at_goal = bool(state["has_ended_at_goal"])
        self._has_gone_on_at_goal = bool(state["has_gone_on_at_goal"])

    def _check_rewards(self, computed: np.ndarray, paid: np.ndarray) -> None:
        differs = ~np.isclose(computed, paid, rtol=_REWARD_TOLERANCE, atol=_REWARD_TOLERANCE)
        if differs.any() and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"A step paid {paid[differs][0]:g} where compute_reward gives {computed[differs][0]:g}. Relabelled "
                "steps take that value, so they miss whatever else changes the reward. --no-her turns relabelling off."
            )
