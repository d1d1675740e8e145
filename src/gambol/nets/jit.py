"""How kernels are compiled, and where they are cached."""

import atexit
import hashlib
import inspect
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

from gambol.errors import log
from gambol.nets.fingerprint import fingerprint
from gambol.storage import cache_root, writing

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel uses fastmath: reordered sums could differ between fresh and cached code, and resuming must be exact.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def entry_point(function: Function) -> Function:
    """Mark a kernel that Python calls. It is compiled on its first call, and cached with the helpers that it uses.

    The kernel may live in any module, below the helpers and constants that it uses. Annotate its named tuples.
    """
    return cast(Function, _njit_cached(function, _OPTIONS))


def concurrent_entry_point(function: Function) -> Function:
    """As `entry_point`, for a kernel that several threads run at once. It gives up the interpreter's lock."""
    return cast(Function, _njit_cached(function, _OPTIONS | {"nogil": True}))


def helper(function: Function) -> Function:
    """Mark a kernel that only other kernels call."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


@contextmanager
def compiling(*kernels: Any) -> Iterator[None]:
    """Surround the first calls of these entry points, so that the user is told if they have to be compiled."""
    markers = [Path(kernel.stats.cache_path) / "complete" for kernel in kernels]
    if all(marker.exists() for marker in markers):
        yield
        return
    log.warning("Compiling the training kernels. This takes about 20 seconds, once.")
    with writing(cache_folder()):
        yield
        for marker in markers:
            marker.touch()


@cache
def cache_folder() -> Path:
    """Return a writable folder for compiled kernels. It lies outside the installation, which may be read-only."""
    root = cache_root()
    folder = root / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        log.warning(f"Cannot keep compiled kernels in {root} ({error.strerror}). Set GAMBOL_CACHE_DIR to keep them.")
        folder = Path(tempfile.mkdtemp(prefix="gambol-kernels-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _cache_key(function: FunctionType, options: dict[str, Any]) -> str:
    """Name the folder of one entry point, after all that its machine code depends on.

    The text of its own file counts too, because numba compiles again whenever that changes.
    """
    key = hashlib.sha256(Path(inspect.getfile(function)).read_bytes())
    key.update(f"{fingerprint(function)} {options} {numba.__version__} {sys.implementation.cache_tag}".encode())
    return f"{function.__name__}-{key.hexdigest()[:16]}"


def _njit_cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Wrap a function in a numba dispatcher that has a folder of its own in the cache.

    numba has no argument for that, only a global setting that it reads while it wraps a function. The setting is put
    back, so that the user's own kernels stay where they are. `pyproject.toml` bounds numba's version for this reason.
    """
    folder = cache_folder() / _cache_key(cast(FunctionType, function), options)
    before = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        return numba.njit(function, cache=True, **options)
    finally:
        numba.config.CACHE_DIR = before
