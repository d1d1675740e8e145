"""The `gambol` command: parse, run, print, and choose the exit status."""

import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from gambol.cli import agents, data, objects, results, world
from gambol.cli.parser import parse_arguments
from gambol.errors import NOTICE, GambolError, InputError, log, printable

__all__ = ["main"]

_COMMANDS = {
    "train": agents.train,
    "resume": agents.resume,
    "eval": agents.evaluate,
    "record": data.record,
    "inspect": data.inspect,
    "score": data.score,
    "world train": world.train,
    "world tune": world.tune,
    "world eval": world.evaluate,
    "world plan": world.plan,
    "objects mine": objects.mine,
    "objects paste": objects.paste,
    "report": results.report,
    "export": results.export,
}


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    notices, show_traceback = _Notices(), False
    log.addHandler(notices)
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        show_traceback = arguments.traceback
        with _stdout_to_stderr() if arguments.json else nullcontext():
            outcome = _COMMANDS[arguments.command](arguments)
        if outcome.results:
            print(json.dumps(outcome.results) if arguments.json else printable(outcome.text), flush=True)
        if outcome.failure is not None:
            raise outcome.failure
    except GambolError as error:
        if show_traceback:
            traceback.print_exc()
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        print(printable(str(interruption)) or "Stopped.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(notices)
    return 0


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(NOTICE + record.getMessage(), file=sys.stderr, flush=True)  # the live display swaps sys.stderr


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the level of descriptors, since simulators print from C too."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        _flush_c_streams()
        os.dup2(real, 1)
        os.close(real)


def _flush_c_streams() -> None:
    if os.name == "posix":
        import ctypes

        ctypes.CDLL(None).fflush(None)
