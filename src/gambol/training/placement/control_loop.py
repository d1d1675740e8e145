"""The acting side of a run in real time."""

import queue
import threading
from collections import deque
from collections.abc import Callable

from torch import Tensor

from gambol.actors.policy import PolicyActor
from gambol.envs.batch import EnvBatch
from gambol.envs.pace import Pace
from gambol.learn.collector import Collector
from gambol.learn.rollout import Rollout
from gambol.policy.network import Policy
from gambol.runs.seeds import derive_seeds
from gambol.training.placement.base import Borrower


class ControlLoop:
    """Steps the env with its own copy of the policy, and never waits for the learner.

    `run` is for the env's thread, and all other methods are for the learner's. `envs` must stay idle after an episode.

    Attributes:
        steps: Each step as a rollout of its own. Whoever calls `run` adds None when that has ended.
    """

    def __init__(self, collector: Collector, envs: EnvBatch, actor: PolicyActor, pace: Pace, *, seed: int) -> None:
        self.steps: queue.SimpleQueue[Rollout | None] = queue.SimpleQueue()
        self._collector = collector
        self._envs = envs
        self._policy = actor.policy
        self._own_weights = _weights_of(actor.policy)
        self._pace = pace
        self._seed = seed
        # Appending and popping are atomic, so these hand over the newest offer whole, and need no lock.
        self._new_weights: deque[list[Tensor]] = deque(maxlen=1)
        self._borrower: deque[Borrower] = deque(maxlen=1)
        self._halt = threading.Event()

    @property
    def is_halted(self) -> bool:
        return self._halt.is_set()

    def halt(self) -> None:
        """Send no action after the one under way."""
        self._halt.set()

    def offer_weights(self, policy: Policy) -> None:
        """Let the next step act with a copy of this policy as it is now."""
        self._new_weights.append([tensor.clone() for tensor in _weights_of(policy)])

    def lend_after_episode(self, borrower: Borrower) -> None:
        self._borrower.append(borrower)

    def run(self, *, first_step: int, last_step: int, should_stop: Callable[[], bool]) -> None:
        """Act until `last_step`, or until `should_stop` says so."""
        step = first_step
        is_between_episodes = True
        while step < last_step and not should_stop():
            self._take_new_weights()
            if is_between_episodes and self._borrower:
                self._borrower.popleft()(self._envs, self._policy)
            elif is_between_episodes:
                self._collector.start(derive_seeds(self._seed, "envs", count=1, step=step))
                is_between_episodes = False
            else:
                self._pace.step = step + 1
                rollout = self._collector.collect(1)
                self.steps.put(rollout)
                step += rollout.steps
                is_between_episodes = len(rollout.ends) > 0

    def _take_new_weights(self) -> None:
        if self._new_weights:
            for own, new in zip(self._own_weights, self._new_weights.pop(), strict=True):
                own.copy_(new)


def _weights_of(policy: Policy) -> list[Tensor]:
    """All that decides an action, including the observations' moments. The tensors share the policy's memory."""
    return [tensor.detach() for tensor in (*policy.parameters(), *policy.buffers())]
