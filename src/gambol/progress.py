"""Progress of a long job on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gambol.errors import printable

_LINE_SECONDS = 10


@contextmanager
def progress(label: str, total: int, unit: str, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done."""
    if quiet:
        yield lambda _: None
    elif sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        columns = (
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            unit,
            bars.TimeRemainingColumn(elapsed_when_finished=True),
        )
        title = bars.TextColumn("{task.description}", markup=False)
        with bars.Progress(title, *columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(printable(label), total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        done, shown_at = 0, time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done, shown_at
            done += amount
            if (amount and done == total) or time.monotonic() - shown_at > _LINE_SECONDS:
                shown_at = time.monotonic()
                print(f"{printable(label)}: {done:,} of {total:,} {unit}", file=sys.stderr, flush=True)

        yield advance
