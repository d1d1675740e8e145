"""What training looked like: recent episodes, jitter, and stretches of actions for the report."""

from collections import deque

import numpy as np

from gambol.learn.evaluation import TRACE_STEPS, success_rate
from gambol.learn.rollout import Rollout
from gambol.storage import Tree

RECENT_EPISODES = 100


class TrainingStatistics:
    def __init__(self, action_width: int) -> None:
        self._episodes: deque[tuple[float, int, bool | None]] = deque(maxlen=RECENT_EPISODES)
        self._ended = 0
        # Running totals (step, sum, count). Marks over the last tenth give its jitter wherever the run ends.
        self._jitter = (0, 0.0, 0)
        self._marks = deque([self._jitter])
        self.first_actions = self.last_actions = np.empty((0, action_width), np.float32)  # of env 0

    def add(self, rollout: Rollout, step: int, holds_first_env: bool = True) -> dict[str, float]:
        """Take in the rollout that ended at `step`, and return metrics under Stable-Baselines3's names."""
        endings = (final.ending for final in rollout.finals)
        self._episodes.extend((end.total_reward, end.length, end.success) for end in endings)
        actions = rollout.actions[rollout.valid[:, 0] & holds_first_env, 0]
        if len(self.first_actions) < TRACE_STEPS:
            self.first_actions = np.concatenate([self.first_actions, actions])[:TRACE_STEPS]
        self.last_actions = np.concatenate([self.last_actions, actions])[-TRACE_STEPS:]

        self._ended += len(rollout.finals)
        metrics: dict[str, float] = {"time/episodes": self._ended}
        if self._episodes:
            returns, lengths, successes = zip(*self._episodes, strict=True)
            metrics["rollout/ep_rew_mean"] = sum(returns) / len(returns)
            metrics["rollout/ep_len_mean"] = sum(lengths) / len(lengths)
            if (rate := success_rate(successes)) is not None:
                metrics["rollout/success_rate"] = rate
        jitter = rollout.jitter[~np.isnan(rollout.jitter)]
        if jitter.size:
            metrics["rollout/jitter"] = float(jitter.mean())
        self._jitter = (step, self._jitter[1] + float(jitter.sum()), self._jitter[2] + jitter.size)
        if step - self._marks[-1][0] >= step / 1000:
            self._marks.append(self._jitter)
        while len(self._marks) > 1 and self._marks[1][0] <= 0.9 * step:
            self._marks.popleft()
        return metrics

    def late_jitter(self) -> float | None:
        """The jitter of the rollouts that cover the last tenth of training."""
        (_, total, count), (_, total_before, count_before) = self._jitter, self._marks[0]
        return (total - total_before) / (count - count_before) if count > count_before else None

    def state_dict(self) -> Tree:
        return {
            "episodes": list(self._episodes),
            "ended": self._ended,
            "jitter": self._jitter,
            "marks": list(self._marks),
            "first_actions": self.first_actions,
            "last_actions": self.last_actions,
        }

    def load_state_dict(self, state: Tree) -> None:
        self._episodes.extend(state["episodes"])
        self._ended = state["ended"]
        self._jitter, self._marks = state["jitter"], deque(state["marks"])
        self.first_actions, self.last_actions = state["first_actions"], state["last_actions"]
