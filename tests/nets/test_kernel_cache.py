"""A kernel's cache follows everything that numba freezes into it, and nothing else."""

import importlib
import sys
from pathlib import Path

import numba
import pytest

from gambol.nets import jit

PARTS = '''
from typing import NamedTuple
from gambol.nets.jit import helper

KINDS = ["tanh", "relu"]
RELU = KINDS.index("relu")
GAIN = 2.0
UNUSED = 1

class Inner(NamedTuple):
    low: float
    high: float

class Settings(NamedTuple):
    kind: int
    inner: Inner

@helper
def branch(kind: int, otherwise: float = -1.0) -> float:
    """Choose."""
    return 10.0 if kind == RELU else otherwise
'''
KERNEL = """
import parts
from gambol.nets.jit import entry_point

@entry_point
def kernel(settings: parts.Settings) -> float:
    return parts.GAIN * parts.branch(settings.kind) + settings.inner.low
"""


@pytest.fixture
def build(tmp_path, monkeypatch, own_cache):
    """Import a kernel afresh, as a new process would, after an edit to the other file that it uses."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(jit, "cache_folder", jit.cache_folder.__wrapped__)

    def build(old="", new="", kernel=KERNEL):
        assert old in PARTS
        Path("parts.py").write_text(PARTS.replace(old, new))
        if not Path("kernels.py").exists() or Path("kernels.py").read_text() != kernel:  # numba may go by its time
            Path("kernels.py").write_text(kernel)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("kernels").kernel

    def forget():
        sys.modules.pop("parts", None)
        sys.modules.pop("kernels", None)

    yield build
    forget()


@pytest.mark.parametrize(
    ("old", "new", "is_frozen_in"),
    [
        ('"tanh", "relu"', '"relu", "tanh"', True),
        ("GAIN = 2.0", "GAIN = 3.0", True),
        ("GAIN = 2.0", "GAIN = 2", True),
        ("10.0 if", "11.0 if", True),
        ("kind == RELU", "kind != RELU", True),
        ("= -1.0", "= -2.0", True),
        ("low: float\n    high: float", "high: float\n    low: float", True),
        ("UNUSED = 1", "UNUSED = 2  # and a comment\n\n", False),
        ("Choose.", "Choose a branch.", False),
    ],
)
def test_the_cache_moves_with_what_is_frozen_in(build, old, new, is_frozen_in):
    assert (build().stats.cache_path != build(old, new).stats.cache_path) == is_frozen_in


def test_reordering_a_table_in_another_file_changes_the_cached_kernels_answer(build, own_cache, caplog):
    setting = numba.config.CACHE_DIR

    def answer(*edit):
        kernel, parts = build(*edit), sys.modules["parts"]
        with jit.compiling(kernel):
            return kernel(parts.Settings(1, parts.Inner(0.5, 9.0))), len(kernel.stats.cache_hits)

    assert [answer(), answer(), answer('"tanh", "relu"', '"relu", "tanh"')] == [(20.5, 0), (20.5, 1), (-1.5, 0)]
    assert caplog.text.count("Compiling") == 2
    assert len(list(own_cache.rglob("*.nbi"))) == 2
    assert setting == numba.config.CACHE_DIR


def test_a_name_that_the_key_cannot_see_yet_is_refused(build):
    with pytest.raises(NameError, match="LATER, which must be defined above"):
        build(kernel=KERNEL.replace("parts.GAIN", "LATER") + "LATER = 2")
