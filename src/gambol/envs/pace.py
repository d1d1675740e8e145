"""Stepping an env by the wall clock, and noting each action that comes late."""

import math
import time
from collections import deque
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, SupportsFloat

import gymnasium

from gambol.envs.right_of_way import RightOfWay
from gambol.errors import InputError
from gambol.storage import Tree

# An action is on time if it reaches the env within this share of a period after its tick. Where the env's own `step`
# waits for the tick, that is all the time that the policy has.
TOLERANCE = 0.25
_SENDING_SECONDS = 1e-3  # for which the env's `step` keeps the right of way, to get its command out
_ROUNDING = 1e-3  # of a period; a sleep that ends this early has still reached its tick


class MissedDeadline(NamedTuple):
    step: int  # as `Pace.step` stood
    seconds_late: float


@dataclass
class Timing:
    """Totals over the actions that had a deadline, which is all but the first of each episode."""

    actions: int = 0
    missed: int = 0
    worst_seconds_late: float = 0.0
    seconds: float = 0.0  # from the action before each


class Pace:
    """A clock that ticks `rate` times a second, with the record of how well actions have kept to it.

    Attributes:
        step: The caller's count of steps, with which misses are labelled.
        misses: Oldest first. Another thread may take them away.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.period = 1 / rate
        self.step = 0
        self.timing = Timing()
        self.right_of_way = RightOfWay()
        self.misses: deque[MissedDeadline] = deque()

    def note(self, *, seconds_late: float, interval: float) -> None:
        """Record one action, which came `interval` seconds after the one before."""
        timing = self.timing
        timing.actions += 1
        timing.seconds += interval
        timing.worst_seconds_late = max(timing.worst_seconds_late, seconds_late)
        if seconds_late > TOLERANCE * self.period:
            timing.missed += 1
            self.misses.append(MissedDeadline(self.step, seconds_late))

    def figures(self) -> dict[str, float]:
        """The record so far, under the keys of a command's results. It is empty until an action has had a deadline."""
        timing = self.timing
        if not timing.seconds:
            return {}
        return {
            "actions_on_time": 1 - timing.missed / timing.actions,
            "missed_deadlines": timing.missed,
            "worst_late_ms": 1000 * timing.worst_seconds_late,
            "control_hz": timing.actions / timing.seconds,
        }

    def state_dict(self) -> Tree:
        return asdict(self.timing)

    def load_state_dict(self, state: Tree) -> None:
        self.timing = Timing(**state)


class Paced(gymnasium.Wrapper):
    """Passes on one action at each tick of a `Pace`, whether the env's `step` waits for a clock or returns at once.

    The ticks start when `reset` returns. An action is due at the first tick after the one before it was sent, or when
    that one's `step` returns if that is later. So ticks that were missed are not made up for, and an env that keeps its
    own time is not held up. From each observation until its action is ready, this thread has the right of way.
    """

    def __init__(self, env: gymnasium.Env, pace: Pace) -> None:
        super().__init__(env)
        self._pace = pace
        self._first_tick = 0.0
        self._due = 0.0
        self._last_sent: float | None = None
        self._overrun = 0.0  # the seconds by which the env's last step took longer than a period

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._pace.right_of_way.release()
        result = self.env.reset(seed=seed, options=options)
        self._pace.right_of_way.claim(self._pace.period)
        self._first_tick = time.perf_counter()
        self._due = self._first_tick
        self._last_sent = None
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        pace = self._pace
        ready = time.perf_counter()
        if self._last_sent is None and ready - self._due > TOLERANCE * pace.period:
            self._due = self._tick_after(ready)  # an episode's first action has no deadline, and can wait
        if ready < self._due:
            pace.right_of_way.release()
            time.sleep(self._due - ready)

        pace.right_of_way.claim(min(_SENDING_SECONDS, TOLERANCE * pace.period))
        sent = time.perf_counter()
        if self._last_sent is not None:
            pace.note(seconds_late=sent - self._due + self._overrun, interval=sent - self._last_sent)
        self._last_sent = sent
        result = self.env.step(action)

        pace.right_of_way.claim(pace.period)
        returned = time.perf_counter()
        self._overrun = max(0.0, returned - sent - pace.period)
        self._due = max(self._tick_after(sent), returned)
        return result

    def _tick_after(self, moment: float) -> float:
        period = self._pace.period
        return self._first_tick + period * math.floor((moment - self._first_tick) / period + 1 + _ROUNDING)


def paced(env: Any, pace: Pace | None, name: str) -> Any:
    """The env in real time, or without a `pace` the env itself. `name` is the env's name in errors."""
    if pace is None:
        return env
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"--real-time needs a single env, and {name} is a vector env")
    return Paced(env, pace)
