"""Letting one thread compute undisturbed, which Python has no priorities for."""

import sys
import threading
import time


class RightOfWay:
    """While one thread claims it, the threads that give way stand still.

    Torch and numpy release the interpreter's lock in most calls, and an action takes dozens of them. If a busy thread
    took the lock each time, the action would take several times as long. Standing still, it never asks for the lock.
    """

    def __init__(self) -> None:
        self._claim: tuple[threading.Lock, float] | None = None  # a lock that is held, and when the claim lapses

    def claim(self, seconds: float) -> None:
        """Hold the others until `release`, but no longer than `seconds`, since they may hold what this thread needs."""
        self.release()
        lock = threading.Lock()
        lock.acquire()
        self._claim = (lock, time.perf_counter() + seconds)

    def release(self) -> None:
        if self._claim is not None:
            lock, _ = self._claim
            self._claim = None
            lock.release()

    def give_way(self) -> None:
        """From now on, let the calling thread look for a claim at each call and return, through the profiling hook."""
        sys.setprofile(self._wait_if_claimed)

    def _wait_if_claimed(self, _frame: object, _event: str, _argument: object) -> None:
        claim = self._claim
        if claim is not None:
            lock, lapses_at = claim
            if lock.acquire(timeout=max(0.0, lapses_at - time.perf_counter())):
                lock.release()
