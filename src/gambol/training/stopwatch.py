"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

PHASES = ("env", "act", "learn", "log", "eval")


class Stopwatch:
    """Adds up the seconds of each phase. The time between two timed blocks is the run loop's, and counts as "log"."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._last_stop: float | None = None

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        if self._last_stop is not None:
            self.seconds["log"] += start - self._last_stop
        yield
        self._last_stop = time.perf_counter()
        self.seconds[phase] += self._last_stop - start

    def move(self, seconds: float, *, source: str, target: str) -> None:
        """Count part of one phase as another."""
        self.seconds[source] -= seconds
        self.seconds[target] += seconds
