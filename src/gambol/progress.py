"""Progress of a long job on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gambol.errors import print_status, printable

Advance = Callable[[int], None]
_LINE_SECONDS = 10


@contextmanager
def progress(label: str, total: int, unit: str, quiet: bool) -> Iterator[Advance]:
    """Give a function to call with each amount that is done, out of `total`."""
    if quiet:
        yield lambda _: None
    elif sys.stderr.isatty():
        with _bar(label, total, unit) as advance:
            yield advance
    else:
        yield _Lines(label, total, unit).advance


@contextmanager
def _bar(label: str, total: int, unit: str) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        unit,
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    task = bar.add_task(printable(label), total=total)
    bar.start()
    try:
        yield lambda amount: bar.advance(task, amount)
    finally:
        with suppress(OSError):  # the terminal has closed, and the job must still finish its files
            bar.stop()


class _Lines:
    """Prints a line now and then, and one at the end."""

    def __init__(self, label: str, total: int, unit: str) -> None:
        self._label = label
        self._total = total
        self._unit = unit
        self._done = 0
        self._shown_at = time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount
        is_finished = amount > 0 and self._done == self._total
        if is_finished or time.monotonic() - self._shown_at > _LINE_SECONDS:
            self._shown_at = time.monotonic()
            print_status(f"{self._label}: {self._done:,} of {self._total:,} {self._unit}")
