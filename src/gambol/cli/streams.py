"""The command's standard output and standard error."""

import codecs
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gambol.errors import NOTICE, log, print_status

_STDOUT = 1
_STDERR = 2
_SPELL_OUT = "gambol.spell_out"  # the name of our handler of encoding errors
# The symbols in gambol's own help and messages.
_SPELLINGS = {
    "±": "+/-",
    "×": "x",
    "−": "-",
    "–": "-",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "“": '"',
    "”": '"',
    "α": "alpha",
    "β": "beta",
    "γ": "gamma",
    "↑": "(higher)",
    "↓": "(lower)",
    "λ": "lambda",
    "π": "pi",
    "ρ": "rho",
    "σ": "sigma",
    "Σ": "Sigma",
}


def allow_any_text() -> None:
    """Spell out or escape what the streams' encoding lacks, as cp1252 lacks σ and ASCII lacks ±."""
    codecs.register_error(_SPELL_OUT, _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELL_OUT)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    return _SPELLINGS.get(char, ascii(char)[1:-1]), error.start + 1


def print_results(text: str) -> None:
    """Print on standard output. A reader that has left, as `head` does, is no failure."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:  # or Python would fail again as it flushes the stream at exit
            os.dup2(nowhere.fileno(), _STDOUT)


class _NoticeHandler(logging.Handler):
    """Looks up sys.stderr for each notice, since the live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print_status(NOTICE + record.getMessage())


@contextmanager
def printing_notices() -> Iterator[None]:
    handler = _NoticeHandler()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep standard output free for JSON. It works on the descriptors, since simulators print from C too."""
    sys.stdout.flush()
    real_stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        _flush_c_streams()
        os.dup2(real_stdout, _STDOUT)
        os.close(real_stdout)


def _flush_c_streams() -> None:
    if os.name == "posix":
        import ctypes

        ctypes.CDLL(None).fflush(None)
