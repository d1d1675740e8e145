"""What training looked like: recent episodes, jitter, and stretches of actions for the report."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gambol.actors.evaluation import TRACE_STEPS
from gambol.actors.play import success_rate
from gambol.envs.batch import success_flags
from gambol.learn.rollout import Summarized
from gambol.storage import Tree

RECENT_EPISODES = 100
_LATE_FROM = 0.9  # the share of the steps after which jitter counts towards the closing figure
_LEAST_JITTER_STEPS = 64  # a shorter rollout's own jitter is mostly chance, so that of the last tenth is logged
_MARKS_PER_RUN = 1000  # marks lie at least this fraction of the steps so far apart


class _JitterTotal(NamedTuple):
    """The sum and the count of all jitter up to a step."""

    step: int
    total: float
    samples: int


class TrainingStatistics:
    """`first_actions` and `last_actions` are those of the first env, at the start of training and lately."""

    def __init__(self, action_width: int) -> None:
        self.first_actions = np.empty((0, action_width), np.float32)
        self.last_actions = np.empty((0, action_width), np.float32)
        self._episodes: deque[tuple[float, int, bool | None]] = deque(maxlen=RECENT_EPISODES)
        self._episode_count = 0
        self._jitter = _JitterTotal(step=0, total=0.0, samples=0)
        # Earlier totals, over the last tenth of the steps, give that tenth's jitter wherever the run ends.
        self._marks = deque([self._jitter])

    def add(self, rollout: Summarized, step: int, *, holds_first_env: bool = True) -> dict[str, float]:
        """Take in the rollout that ended at `step`, and return metrics under Stable-Baselines3's names."""
        if holds_first_env:
            self._add_actions(rollout.actions_of_env(0))
        return self._add_episodes(rollout) | self._add_jitter(rollout, step)

    def recent_figures(self) -> dict[str, float | None]:
        """The mean return and the success rate of the last 100 episodes, under the keys of a run's results."""
        returns = [total_reward for total_reward, _, _ in self._episodes]
        return {
            "training_return_mean": sum(returns) / len(returns) if returns else None,
            "training_success_rate": success_rate([success for _, _, success in self._episodes]),
        }

    def late_jitter(self) -> float | None:
        """The jitter of the rollouts that cover the last tenth of training."""
        count = self._jitter.samples - self._marks[0].samples
        return (self._jitter.total - self._marks[0].total) / count if count else None

    def state_dict(self) -> Tree:
        return {
            "episodes": list(self._episodes),
            "ended": self._episode_count,
            "jitter": list(self._jitter),
            "marks": [list(mark) for mark in self._marks],
            "first_actions": self.first_actions,
            "last_actions": self.last_actions,
        }

    def load_state_dict(self, state: Tree) -> None:
        self._episodes.extend(state["episodes"])
        self._episode_count = state["ended"]
        self._jitter = _JitterTotal(*state["jitter"])
        self._marks = deque(_JitterTotal(*mark) for mark in state["marks"])
        self.first_actions = state["first_actions"]
        self.last_actions = state["last_actions"]

    def _add_actions(self, actions: np.ndarray) -> None:
        if len(self.first_actions) < TRACE_STEPS:
            self.first_actions = np.concatenate([self.first_actions, actions])[:TRACE_STEPS]
        self.last_actions = np.concatenate([self.last_actions, actions])[-TRACE_STEPS:]

    def _add_episodes(self, rollout: Summarized) -> dict[str, float]:
        ends = rollout.last_episodes(RECENT_EPISODES)
        flags = success_flags(ends.successes)
        self._episodes.extend(zip(ends.returns.tolist(), ends.lengths.tolist(), flags, strict=True))
        self._episode_count += ends.ended
        metrics: dict[str, float] = {"time/episodes": self._episode_count}
        if self._episodes:
            returns, lengths, successes = zip(*self._episodes, strict=True)
            metrics["rollout/ep_rew_mean"] = sum(returns) / len(returns)
            metrics["rollout/ep_len_mean"] = sum(lengths) / len(lengths)
            rate = success_rate(successes)
            if rate is not None:
                metrics["rollout/success_rate"] = rate
        return metrics

    def _add_jitter(self, rollout: Summarized, step: int) -> dict[str, float]:
        total, samples = rollout.jitter_total()
        self._jitter = _JitterTotal(step, self._jitter.total + total, self._jitter.samples + samples)
        if step - self._marks[-1].step >= step / _MARKS_PER_RUN:
            self._marks.append(self._jitter)
        while len(self._marks) > 1 and self._marks[1].step <= _LATE_FROM * step:
            self._marks.popleft()
        if not samples:
            return {}
        late = self.late_jitter()
        return {"rollout/jitter": late if rollout.steps < _LEAST_JITTER_STEPS and late else total / samples}
