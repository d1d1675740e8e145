"""Each library's failed allocation becomes one message that names what to lower."""

import errno
import os
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from helpers import TINY, flags

from gambol.cli.parser import parse_arguments
from gambol.config.memory import ADVICE
from gambol.errors import InputError, OutOfMemoryError, explain_out_of_memory
from gambol.storage import expecting_contents

TOO_MANY = 2**60  # bytes, which no address space holds


def fail(error):
    raise error


def fail_while_loading():
    with expecting_contents(Path("whole.safetensors")):
        torch.empty(TOO_MANY, dtype=torch.uint8)


def fail_behind_another_message():
    try:
        np.empty(TOO_MANY, np.uint8)
    except MemoryError as error:
        raise InputError("the file is damaged") from error


@pytest.mark.parametrize(
    ("allocate", "start"),
    [
        (lambda: np.empty(TOO_MANY, np.uint8), "memory ran out when 1.00 EiB more"),
        (lambda: torch.empty(TOO_MANY, dtype=torch.uint8), f"memory ran out when {2**40:,} MiB more"),
        (lambda: numba.njit(lambda count: np.empty(count, np.uint8))(TOO_MANY), "memory ran out"),
        (lambda: fail(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))), "memory ran out"),
        (
            lambda: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")),
            "the GPU's memory ran out when 2.00 GiB more",
        ),
        (fail_while_loading, "memory ran out"),
        (fail_behind_another_message, "memory ran out"),
    ],
)
def test_a_failed_allocation_gets_the_innermost_advice(allocate, start):
    with pytest.raises(OutOfMemoryError) as caught, explain_out_of_memory("Outer."), explain_out_of_memory("Inner."):
        allocate()
    assert str(caught.value).startswith(start)
    assert str(caught.value).endswith(". Inner.")


def test_other_errors_pass_unchanged():
    with pytest.raises(RuntimeError, match="size of tensor"), explain_out_of_memory("Lower it."):
        torch.zeros(2) + torch.zeros(3)


@pytest.mark.parametrize("command", sorted(ADVICE.keys() - {"load", "resume"}))
def test_the_advice_names_only_flags_of_its_command(command, capsys):
    with pytest.raises(SystemExit):
        parse_arguments([*command.split(), "--help"])
    known = capsys.readouterr().out.split()
    named = [word.strip("(),.") for word in ADVICE[command].split() if "--" in word]
    assert set(named) <= set(known)


def test_the_command_says_what_to_lower_and_leaves_the_folder_free(run):
    Path("greedy.py").write_text(
        "import torch\nfrom gambol.signals import Signal\n\n"
        f"class Greedy(Signal):\n    def reward(self, batch):\n        return torch.empty({TOO_MANY // 4})\n"
    )
    options = flags(**TINY, backend="torch", signals="greedy.py:Greedy", out="run")
    status, message = run("train", "CartPole-v1", *options, "--quiet")
    assert status == 1
    assert message.startswith("error: memory ran out")
    assert message.endswith(ADVICE["train"] + "\n")
    assert not Path("run").exists()
