"""Runs save when their terminal closes or their sweep dies, and a sweep goes on without a lost run."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import forked
import pytest
from helpers import TINY, flags, rows

from gambol.runs.checkpoint import read_checkpoint
from gambol.runs.stopping import StopRequest

ENDLESS = flags(**TINY | {"envs": 2, "steps": "1000M", "checkpoint_every": "1000M", "log_every": 1, "backend": "torch"})


def wait_for_rows(run):
    deadline = time.monotonic() + 120
    while not (Path(run, "metrics.jsonl").exists() and Path(run, "metrics.jsonl").stat().st_size):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_saved_its_last_step(run):
    with filelock.FileLock(Path(run, ".lock"), timeout=60):  # free once the run has ended
        assert read_checkpoint(Path(run, "checkpoints/latest.safetensors")).step == rows(run)[-1]["step"] > 0


def test_a_run_saves_when_its_terminal_closes():
    ours, theirs = pty.openpty()
    program = "import os, sys; from gambol.cli import main; os.login_tty(0); sys.exit(main())"
    arguments = [sys.executable, "-c", program, "train", "CartPole-v1", *ENDLESS, "--out", "run"]
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(arguments, **terminal, env=os.environ | {"TERM": "xterm"}) as process:
        try:
            os.close(theirs)
            wait_for_rows("run")
            os.close(ours)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
    assert_saved_its_last_step("run")


def test_the_runs_of_a_killed_sweep_stop_and_save():
    with forked.started("train", "CartPole-v1", *ENDLESS, *flags(seeds=[0, 1], jobs=1, out="s"), "--quiet"):
        wait_for_rows("s/seed=0")
    assert_saved_its_last_step("s/seed=0")
    assert not Path("s/seed=1/checkpoints").exists()


@pytest.mark.parametrize(("handler", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_a_hangup_asks_to_stop_unless_nohup_ignores_it(handler, stops):
    before = signal.signal(signal.SIGHUP, handler)
    stop = StopRequest()
    try:
        with stop.listening():
            signal.raise_signal(signal.SIGHUP)
        assert signal.getsignal(signal.SIGHUP) == handler
    finally:
        signal.signal(signal.SIGHUP, before)
    assert bool(stop) == stops


def test_a_sweep_skips_runs_that_are_gone_or_damaged(run, notices):
    stored = next(Path(__file__).parent.parent.glob("samples/format-1/**/sweep.json")).parent
    shutil.copytree(stored, "s")
    sweep = json.loads(Path("s/sweep.json").read_text())
    whole = sweep["runs"][0]
    for name in ("a=config", "a=checkpoint"):
        Path("s", name).mkdir()
    Path("s/a=config/config.json").write_text("")
    shutil.copy(Path("s", whole, "config.json"), "s/a=checkpoint")
    Path("s/a=checkpoint/checkpoints").mkdir()
    Path("s/a=checkpoint/checkpoints/latest.safetensors").write_text("junk")
    lost = ["a=gone", "a=config", "a=checkpoint"]

    Path("s/sweep.json").write_text(json.dumps(sweep | {"runs": [*lost, whole]}))
    status, results = run("resume", "s", "--json")
    assert status == 0
    assert [Path(each["run"]).name for each in results["runs"]] == [whole]
    assert results["skipped"] == lost
    assert [text.partition(":")[0] for text in notices() if "Skipping" in text] == [f"Skipping {n}" for n in lost]

    Path("s/sweep.json").write_text(json.dumps(sweep | {"runs": lost}))
    status, message = run("resume", "s")
    assert status == 2
    assert "every run of the sweep in s is gone or damaged" in message
