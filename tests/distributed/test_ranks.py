"""World models under torchrun."""

import json
from pathlib import Path

import isolation
import numpy as np
import puck
import pytest
import torch
from helpers import flags

from gambol.distributed.ranks import choose_backend
from gambol.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")
TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
TORCHRUN += ("--local-addr=127.0.0.1",)
GRADIENTS = """
import os, sys, numpy, puck, gambol
from gambol.nets.muon import Muon

def keep(optimizer, rate):
    found.append(optimizer.gradient.numpy().copy())
    return step(optimizer, 0)  # so that rounding errors do not grow

found, step, Muon.step, times = [], Muon.step, keep, int(sys.argv[1])
world = puck.train("data", batch_size=2 * times, tokenizer_batch=4 * times, tokenizer_share=0.5, steps=4, patch=4)
gambol.tune_world(world, batch_size=times, group=4, steps=2, clips=2, validations=1, threads=1, quiet=True)
puck.train_control("data", batch_size=8 * times, tokenizer_batch=6 * times, tokenizer_share=0.5, steps=4)
numpy.savez(f"{times}-{os.environ.get('RANK', 0)}.npz", *found)
"""
COMMANDS = """
import json, sys, torch
from gambol.cli import main

for line in json.loads(sys.argv[1]):
    assert main([*line, "--json"]) == 0
    torch.distributed.barrier()
"""


@pytest.mark.parametrize(
    ("has_cuda", "has_nccl", "backend"),
    [(True, True, "cpu:gloo,cuda:nccl"), (True, False, "gloo"), (False, True, "gloo")],
)
def test_nccl_is_used_only_where_torch_has_it_and_a_gpu(monkeypatch, has_cuda, has_nccl, backend):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert choose_backend() == backend


def test_a_torch_that_cannot_be_distributed_is_named(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    with pytest.raises(InputError, match="cannot train under torchrun"):
        choose_backend()


def test_two_ranks_give_the_gradient_of_one_process_with_the_doubled_batch():
    puck.record("data")
    Path("gradients.py").write_text(GRADIENTS)
    isolation.run(*TORCHRUN, "gradients.py", 1)
    isolation.run("gradients.py", 2)
    first, second, doubled = (np.load(f"{name}.npz") for name in ("1-0", "1-1", "2-0"))
    assert len(doubled) == 10
    for name, expected in doubled.items():
        assert np.array_equal(first[name], second[name])
        assert np.linalg.norm(first[name] - expected) < 1e-4 * np.linalg.norm(expected)


def test_one_rank_writes_and_prints_and_a_run_resumes_on_two():
    puck.record("data")
    options = flags(**{name: value for name, value in puck.BRIEF.items() if name != "steps"}, minutes=0.02)
    lines = [
        ["world", "train", "data", *options],
        ["world", "tune", "runs/data-world-1", *flags(steps=1, group=2, clips=2, out="tuned")],
        ["resume", "tuned", "--steps", "3"],
    ]
    Path("commands.py").write_text(COMMANDS)
    trained, _, resumed = map(json.loads, isolation.run(*TORCHRUN, "commands.py", json.dumps(lines)).splitlines())
    assert [str(path) for path in Path("runs").iterdir()] == [trained["run"]]
    assert (resumed["resumed_from"], resumed["steps"]) == (1, 3)
