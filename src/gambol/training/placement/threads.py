"""Learning in a second thread, while the thread that made the env remains the only one to touch it."""

import gc
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

# How long a thread that wakes up waits for the interpreter's lock before the other must yield it. The default is 5 ms.
_SWITCH_SECONDS = 100e-6


class EnvThread:
    """The calling thread, as a servant of another. Drivers and graphics contexts often work in one thread only."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = queue.SimpleQueue()

    def submit(self, task: Callable[[], None]) -> Future[None]:
        """From the other thread: have `task` run in the env's, after those before it."""
        future: Future[None] = Future()
        self._tasks.put((task, future))
        return future

    def serve(self, work: Callable[[], None], *, on_interrupt: Callable[[], None]) -> None:
        """Run `work` in a new thread, and its tasks in this one, until it ends. Whatever it raises is raised here."""
        outcome: Future[None] = Future()

        def work_and_say_so() -> None:
            _run_into(outcome, work)
            self._tasks.put(None)

        threading.Thread(target=work_and_say_so, name="gambol-learner", daemon=True).start()
        try:
            for task, future in iter(self._tasks.get, None):
                _run_into(future, task)
        except KeyboardInterrupt as interruption:  # between two tasks; one within a task goes into its future
            on_interrupt()
            for _, future in iter(self._tasks.get, None):
                future.set_exception(interruption)
            raise
        outcome.result()


def _run_into(future: Future[None], task: Callable[[], None]) -> None:
    try:
        task()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(None)


@contextmanager
def short_pauses() -> Iterator[None]:
    """Keep the interpreter from holding up a thread for long within this block.

    A full garbage collection goes through every object that torch has made, which takes several periods of a control
    loop. Frozen objects are passed over, while new garbage is still collected.
    """
    switch_seconds = sys.getswitchinterval()
    was_frozen = gc.get_freeze_count() > 0
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    try:
        yield
    finally:
        sys.setswitchinterval(switch_seconds)
        if not was_frozen:
            gc.unfreeze()
