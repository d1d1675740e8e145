"""The `gambol` command: parse, run, print, and choose the exit status."""

import json
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext

from gambol.cli import agents, data, imitate, loop, objects, results, streams, world
from gambol.cli.parser import parse_arguments
from gambol.config.memory import memory_advice
from gambol.errors import ERROR, GambolError, InputError, print_status, printable
from gambol.runs.stopping import stop_with_parent, termination_signals

__all__ = ["main"]

_DONE = 0
_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130
_COMMANDS = {
    "train": agents.train,
    "imitate": imitate.imitate,
    "resume": agents.resume,
    "eval": agents.evaluate,
    "record": data.record,
    "inspect": data.inspect,
    "score": data.score,
    "world train": world.train,
    "world tune": world.tune,
    "world eval": world.evaluate,
    "world plan": world.plan,
    "world loop": loop.loop,
    "objects mine": objects.mine,
    "objects paste": objects.paste,
    "report": results.report,
    "export": results.export,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    streams.allow_any_text()
    for number in termination_signals():  # outside a run's loop, these act as Ctrl-C does
        signal.signal(number, signal.default_int_handler)
    show_traceback = False
    try:
        with streams.printing_notices():
            stop_with_parent()
            arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
            show_traceback = arguments.traceback
            _run_command(arguments)
    except GambolError as error:
        if show_traceback:
            traceback.print_exc()
        print_status(f"{ERROR}{error}")
        return _BAD_INPUT if isinstance(error, InputError) else _FAILED
    except KeyboardInterrupt as interruption:
        print_status(str(interruption) or "Stopped.")
        return _INTERRUPTED
    return _DONE


def _run_command(arguments: Namespace) -> None:
    with memory_advice(arguments.command), streams.stdout_to_stderr() if arguments.json else nullcontext():
        outcome = _COMMANDS[arguments.command](arguments)
    if outcome.results:
        streams.print_results(json.dumps(outcome.results) if arguments.json else printable(outcome.text))
    if outcome.failure is not None:
        raise outcome.failure
