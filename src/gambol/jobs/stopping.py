"""Turn Ctrl-C and SIGTERM into a request that a loop can honour at a safe point."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SAME_REQUEST_SECONDS = 0.5  # tools such as `timeout` signal a process and then its group


class StopRequest:
    """True once a signal has come. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self._first: float | None = None

    def __bool__(self) -> bool:
        return self._first is not None

    def _receive(self, number: int, _frame: object) -> None:
        if self._first is None:
            self._first = time.monotonic()
            if number == signal.SIGINT:
                with suppress(OSError):  # not through sys.stderr, whose write this may have interrupted
                    os.write(2, b"\nSaving after this update. Ctrl-C again quits at once.\n")
        elif number == signal.SIGINT and time.monotonic() - self._first > _SAME_REQUEST_SECONDS:
            raise KeyboardInterrupt

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # only it receives signals
            yield
            return
        before = {number: signal.signal(number, self._receive) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
