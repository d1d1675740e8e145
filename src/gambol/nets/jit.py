"""How kernels are compiled, and where they are cached."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from gambol.errors import log
from gambol.nets.quick_start import load_without_the_compiler
from gambol.storage import cache_root

Function = TypeVar("Function", bound=Callable[..., Any])
_HERE = Path(__file__).parent
_LEARN = _HERE.parent / "learn"
# Kernels freeze constants from these files too.
_SOURCES = [*sorted(_LEARN.glob("compiled/*.py")), _LEARN / "losses.py", _HERE / "adam.py", Path(__file__)]


@cache
def cache_folder() -> Path:
    """A folder outside the installation, which may be read-only.

    numba notices a change only in a function's own file, not in those that it calls, so the name hashes them all.
    """
    root = cache_root()
    contents = b"".join(path.read_bytes() for path in _SOURCES) + f"{numba.__version__} {_HERE}".encode()
    folder = root / f"kernels-{hashlib.sha256(contents).hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        log.warning(f"Cannot keep compiled kernels in {root} ({error.strerror}). Set GAMBOL_CACHE_DIR to keep them.")
        folder = Path(tempfile.mkdtemp(prefix="gambol-kernels-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def entry_point(function: Function) -> Function:
    """A kernel that Python calls. Its cached code includes the helpers that it uses."""
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        kernel = numba.njit(function, cache=True, error_model="numpy", no_cfunc_wrapper=True)
    finally:
        numba.config.CACHE_DIR = before
    load_without_the_compiler(kernel)
    return cast(Function, kernel)


def helper(function: Function) -> Function:
    """A kernel that only kernels call.

    No kernel uses fastmath: reordered sums could differ between fresh and cached code, and resuming must be exact.
    """
    return cast(Function, numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True))
