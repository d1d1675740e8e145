"""Periodic evaluations in a run with one env, which take turns on it with training."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gambol.actors.play import Observer
from gambol.envs.batch import EnvBatch, EnvStep
from gambol.errors import log
from gambol.policy.files import policy_state
from gambol.policy.network import Policy
from gambol.runs.job import EarlierModel, Evaluation
from gambol.training.evaluation import TrainingEvaluator
from gambol.training.placement.base import Placement


class EvaluationTurns:
    """An evaluation that is due waits for the episode under way to end, so that it cuts none.

    Attributes:
        is_waiting: Whether one is due, and its result has not been taken yet.
    """

    def __init__(self, evaluator: TrainingEvaluator, placement: Placement) -> None:
        self.is_waiting = False
        self._evaluator = evaluator
        self._placement = placement
        self._step = 0
        self._waiting_since = 0
        self._has_warned = False
        self._results: deque[Evaluation] = deque(maxlen=1)  # in real time, another thread appends

    @property
    def has_result(self) -> bool:
        return bool(self._results)

    def after_update(self, step: int, *, is_due: bool) -> None:
        """Ask for a turn, if one is due and none is under way."""
        self._step = step
        if is_due and not self.is_waiting:
            self.is_waiting = True
            self._waiting_since = step
            self._placement.lend_after_episode(self._evaluate)
        has_waited_long = self.is_waiting and step - self._waiting_since > self._evaluator.step_limit
        if has_waited_long and not (self.has_result or self._has_warned):
            self._has_warned = True
            log.warning(
                f"The evaluation of step {self._waiting_since:,} is still waiting for its turn. With one env, an "
                "evaluation starts only when a training episode ends, so give the env a time limit. If that env is in "
                "a worker, it starts only when training ends."
            )

    def after_last_update(self, step: int) -> None:
        """Evaluate at once, since no training episode needs to go on."""
        self._step = step
        self._placement.lend_for_good(self._evaluate)

    def take_result(self) -> Evaluation:
        self.is_waiting = False
        return self._results.pop()

    def _evaluate(self, envs: EnvBatch, policy: Policy) -> None:
        """A request to stop ends an evaluation within a step, and without a result."""
        model = EarlierModel(self._step, {"policy": policy_state(policy)})
        watch = _StopWatcher(self._placement.should_stop)
        with suppress(_AbandonedError):
            watch.check()
            evaluation = self._evaluator.periodic(envs, policy, observers=[watch])
            self._results.append(evaluation._replace(earlier_model=model))


class _AbandonedError(Exception):
    """Leaves the loop that plays the episodes."""


class _StopWatcher(Observer):
    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop

    def check(self) -> None:
        if self._should_stop():
            raise _AbandonedError

    def on_reset(self, observations: Any) -> None:
        self.check()

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self.check()
