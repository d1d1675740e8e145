"""Turn Ctrl-C, SIGTERM and a closing terminal into a request that a loop can honour at a safe point."""

import os
import signal
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# If this variable is set, the command stops when its standard input closes. A sweep sets it for its runs.
PARENT_PIPE_VARIABLE = "GAMBOL_STOP_WITH_PARENT"
_SAME_REQUEST_SECONDS = 0.5  # tools such as `timeout` signal a process and then its group
_STDIN = 0
_STDOUT = 1
_STDERR = 2
_SIGHUP = getattr(signal, "SIGHUP", None)  # POSIX sends it when the terminal closes
_SIGBREAK = getattr(signal, "SIGBREAK", None)  # Windows sends it for Ctrl-Break


def termination_signals() -> list[int]:
    """The signals beside Ctrl-C that ask this process to end. One that is ignored, as under `nohup`, is left out."""
    optional = [number for number in (_SIGHUP, _SIGBREAK) if number is not None]
    return [signal.SIGTERM, *(number for number in optional if signal.getsignal(number) != signal.SIG_IGN)]


class StopRequest:
    """Becomes true once a signal has asked the process to stop. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self._requested_at: float | None = None

    def __bool__(self) -> bool:
        return self._requested_at is not None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over the stop signals within this block. Only the main thread can receive them."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers = [signal.SIGINT, *termination_signals()]
        old_handlers = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in old_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _frame: object) -> None:
        if number == _SIGHUP:
            _discard_output_to_closed_terminal()
        if self._requested_at is None:
            self._requested_at = time.monotonic()
            if number == signal.SIGINT:
                with suppress(OSError):  # not through sys.stderr, whose write this may have interrupted
                    os.write(_STDERR, b"\nSaving after this update. Ctrl-C again quits at once.\n")
        elif number == signal.SIGINT and time.monotonic() - self._requested_at > _SAME_REQUEST_SECONDS:
            raise KeyboardInterrupt


def _discard_output_to_closed_terminal() -> None:
    """Writing to a closed terminal raises, so an env or a callback that prints would end the run before it saves."""
    for descriptor in (_STDOUT, _STDERR):
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            if stat.S_ISCHR(os.fstat(descriptor).st_mode) and not os.isatty(descriptor):
                os.dup2(nowhere.fileno(), descriptor)


def stop_with_parent() -> None:
    """In a run of a sweep, raise SIGTERM once the sweep closes the pipe that is this process's standard input.

    The system closes the pipe too when the sweep is killed, so no run is left behind. A pipe also serves on Windows,
    where a SIGTERM from another process cannot be caught.
    """
    if os.environ.pop(PARENT_PIPE_VARIABLE, None) is None:
        return
    pipe = os.dup(_STDIN)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), _STDIN)

    def wait_for_end_of_pipe() -> None:
        with suppress(OSError):
            os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_for_end_of_pipe, name="stop-with-parent", daemon=True).start()
