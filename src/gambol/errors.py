"""What a user is told when something is wrong."""

import difflib
import errno
import importlib
import logging
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

__all__ = ["EnvError", "GambolError", "InputError", "Interrupted", "OutOfMemoryError"]

# Notices are this logger's warnings: things that a user should know, and that stop nothing.
log = logging.getLogger("gambol")
NOTICE = "note: "  # how the command starts a notice
ERROR = "error: "  # and how it starts an error

_MAX_NAME_LENGTH = 200
_MAX_LISTED_CHOICES = 12
# Torch, OpenCV and safetensors report a failed allocation in words, and not as a MemoryError.
_FAILED_ALLOCATION = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory|Insufficient memory|_ALLOC_FAILED"
    r"|(CUDA|HIP|MPS backend|XPU)( error:)? out of memory|^PyObject pointer is null"
)
_REQUESTED_SIZE = re.compile(r"allocate:? ([\d.]+) ?(bytes|[KMGTPE]i?B)")


class GambolError(Exception):
    """A failure whose message is meant for the user. The command exits with 1."""


class InputError(GambolError, ValueError):
    """An option, file or env that cannot be used. The command exits with 2."""


class EnvError(GambolError, RuntimeError):
    """An env raised, or returned something that cannot be learnt from."""


class DivergedError(GambolError):
    """The weights are no longer finite. Resuming would only repeat that."""


class FolderGoneError(GambolError):
    """A run's folder was deleted or replaced while the run was writing to it, so there is nothing to resume there."""


class OutOfMemoryError(GambolError, MemoryError, RuntimeError):
    """An allocation failed, and the message names what to lower. It is of numpy's kind of error and of torch's."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. The message says how to go on. The command exits with 130."""


def failed_allocation(error: BaseException) -> BaseException | None:
    """The error itself, or the one that caused it, if that says that memory ran out."""
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:  # an error may be its own cause
        chain.append(chain[-1].__cause__)
    return next(filter(_is_failed_allocation, chain), None)


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    is_foreign = isinstance(error, Exception) and not isinstance(error, GambolError)
    return is_foreign and _FAILED_ALLOCATION.search(str(error)) is not None


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Turn any library's failed allocation into one `OutOfMemoryError`, which ends with `advice`.

    It also serves as a decorator. Where blocks are nested, the innermost gives the advice.
    """
    try:
        yield
    except (OutOfMemoryError, EnvError):
        raise
    except BaseException as error:  # a panic in a library that is written in Rust is no Exception
        failure = failed_allocation(error)
        if failure is None:
            raise
        memory = "the GPU's memory" if re.search("CUDA|CUBLAS|CUDNN|HIP|MPS|XPU", str(failure)) else "memory"
        raise OutOfMemoryError(f"{memory} ran out{_describe_request(failure)}. {advice}") from failure


def _describe_request(failure: BaseException) -> str:
    """The size of a failed allocation as a clause, or nothing if the library does not give it."""
    match = _REQUESTED_SIZE.search(str(failure))
    if match is None:
        return ""
    amount, unit = match.groups()
    size = f"{float(amount) / 2**20:,.0f} MiB" if unit == "bytes" else f"{amount.rstrip('.')} {unit}"
    return f" when {size} more were needed"


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Build the error for a misspelt name, with the nearest valid one."""
    name = name[:_MAX_NAME_LENGTH]
    by_lower = {choice.lower(): choice for choice in valid}
    message = f"unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5):
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if len(by_lower) <= _MAX_LISTED_CHOICES:
        message += f" Choose from: {', '.join(by_lower.values())}."
    return InputError(message)


def install_hint(extra: str) -> str:
    """This environment's pip finds the installed gambol, wherever it came from, and adds only what the extra needs."""
    return f'run: {shlex.quote(sys.executable)} -m pip install "gambol[{extra}]"'


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the {extra!r} extra ({error}); {install_hint(extra)}") from error


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def print_status(text: str) -> None:
    """Print a line on standard error. A terminal or pipe that has closed must not end the work that it reports on."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg = printable(record.getMessage())
    record.args = ()
    return True


log.addFilter(_make_printable)
