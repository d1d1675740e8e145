"""Measure an actor over whole episodes, without learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gambol.actors.play import Actor, EpisodeOutcome, Observer, play, success_rate
from gambol.envs.batch import EnvBatch, EnvStep
from gambol.errors import log
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import Observations

TRACE_STEPS = 200  # of actions, for the report to plot
_LEAST_STEP_LIMIT = 5000


@dataclass(frozen=True)
class EvaluationResult:
    """The episodes of one evaluation."""

    outcomes: list[EpisodeOutcome]
    jitter: float | None
    trace: list[np.ndarray]  # the first episode's first actions
    step_limit: int

    @property
    def returns(self) -> list[float]:
        return [outcome.total_reward for outcome in self.outcomes]

    @property
    def cut_short(self) -> int:
        """How many episodes hit the step limit."""
        return sum(outcome.is_cut_short for outcome in self.outcomes)

    def summary(self) -> dict[str, Any]:
        """The figures that `gambol eval --json` prints."""
        return {
            "return_mean": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "success_rate": success_rate([outcome.success for outcome in self.outcomes]),
            "jitter": self.jitter,
            "episodes": len(self.outcomes),
            "length_mean": float(np.mean([outcome.length for outcome in self.outcomes])),
            "episodes_cut_short": self.cut_short,
        }

    def warn_if_cut_short(self) -> None:
        if self.cut_short:
            log.warning(
                f"{self.cut_short} of {len(self.outcomes)} evaluation episodes hit the step limit of "
                f"{self.step_limit:,}, and were cut there. --eval-step-limit changes that limit."
            )


def default_step_limit(time_limit: int | None) -> int:
    """Where to cut an episode of an env that might never end one."""
    return max(_LEAST_STEP_LIMIT, time_limit or 0)


def evaluate(
    actor: Actor,
    envs: EnvBatch,
    layout: ActionLayout,
    *,
    episodes: int,
    seed: int,
    step_limit: int,
    observers: Sequence[Observer] = (),
) -> EvaluationResult:
    """Episode i starts from `seed + i`. Each env plays one episode a round, so that short ones are not favoured."""
    meter = _ActionMeter(layout)
    seeds = range(seed, seed + episodes)
    outcomes = []
    for first in range(0, episodes, envs.count):
        round_seeds = seeds[first : first + envs.count]
        outcomes += play(actor, envs, round_seeds, step_limit=step_limit, observers=[meter, *observers])
    return EvaluationResult(outcomes=outcomes, jitter=meter.jitter, trace=meter.trace, step_limit=step_limit)


class _ActionMeter(Observer):
    """Measures the jitter of all episodes, and keeps the first actions of the first."""

    def __init__(self, layout: ActionLayout) -> None:
        self.trace: list[np.ndarray] = []
        self._layout = layout
        self._rounds = 0
        self._previous: np.ndarray | None = None
        self._jitter_sum = 0.0
        self._jitter_count = 0

    @property
    def jitter(self) -> float | None:
        return self._jitter_sum / self._jitter_count if self._jitter_count else None

    def on_reset(self, observations: Observations) -> None:
        self._rounds += 1
        self._previous = None

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        if isinstance(actions, list):  # A function gives the env's own actions, and not rows.
            actions = np.concatenate([self._layout.to_rows(action, leading=()) for action in actions])
        if self._layout.dims and self._previous is not None:
            self._jitter_sum += float(self._layout.jitter(actions, self._previous)[playing].sum())
            self._jitter_count += int(playing.sum())
        if self._rounds == 1 and playing[0] and len(self.trace) < TRACE_STEPS:
            self.trace.append(actions[0])
        self._previous = actions
