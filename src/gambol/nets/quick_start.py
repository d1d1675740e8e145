"""Load cached kernels without what only compiling needs, which would add half of `import torch` to every run.

Both shortcuts reach into another library. Where its insides differ, its own slower way is left to do the same job.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy
from numba.core.runtime import rtsys

_BLAS = "scipy.linalg.cython_blas"


def load_without_the_compiler(kernel: Any) -> None:
    """numba sets up its whole compiler before it reads its cache, though cached code needs only the runtime."""
    store = getattr(kernel, "_cache", None)
    if store is None or not hasattr(store, "_load_overload"):
        return

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return store._load_overload(signature, context)

    store.load_overload = load


@contextmanager
def blas_without_scipy_linalg() -> Iterator[None]:
    """numba fetches each BLAS routine once, from one extension of scipy.linalg. Lend it that without its package."""
    folders = [os.path.join(folder, "linalg") for folder in scipy.__path__]
    spec = importlib.machinery.PathFinder.find_spec(_BLAS, folders)
    if "scipy.linalg" in sys.modules or spec is None or spec.loader is None:
        yield
        return
    sys.modules[_BLAS] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        yield
    finally:  # leave things as a plain import would
        if package := sys.modules.get("scipy.linalg"):
            vars(package).setdefault("cython_blas", module)
        else:
            del sys.modules[_BLAS]
