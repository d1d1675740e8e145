"""World runs that stop early or run out of memory: what they say, and how they go on."""

import json
import shutil
from pathlib import Path

import puck
import pytest
import torch
from helpers import flags

import gambol
from gambol.errors import InputError, Interrupted
from gambol.runs.checkpoint import read_checkpoint
from gambol.runs.folder import RunFolder
from gambol.storage import digest
from gambol.world.stages import TokenizerStage, TuningStage

TUNING = {"steps": 2, "group": 2, "clips": 2, "validations": 1, "threads": 1, "quiet": True}


def weights(run):
    return digest(read_checkpoint(Path(run, "checkpoints/latest.safetensors")).components["world"]["weights"])


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "world"
    puck.train(data, out=out, steps=2, clips=2)
    return out


@pytest.mark.parametrize("command", ["train", "init", "tune"])
def test_a_run_stopped_before_its_first_checkpoint_starts_again(data, trained, command, monkeypatch):
    shutil.copytree(trained, "parent")
    start = {
        "train": lambda out: puck.train(data, out=out, steps=2, clips=2),
        "init": lambda out: puck.train(data, out=out, steps=2, clips=2, init="parent"),
        "tune": lambda out: gambol.tune_world("parent", out=out, **TUNING),
    }[command]
    start("whole")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_latest", interrupt)
        with pytest.raises(Interrupted, match=r"^Stopped\. Go on from step 0 with: gambol resume cut"):
            start("cut")
    monkeypatch.chdir("cut")  # the parent is found from any working folder
    assert gambol.resume(".", quiet=True).results["resumed_from"] == 0
    assert weights(".") == weights("../whole")


def test_a_tuning_stopped_while_it_calibrates_leaves_nothing(trained, monkeypatch):
    monkeypatch.setattr(TuningStage, "calibrate", interrupt)
    with pytest.raises(KeyboardInterrupt) as stop:
        gambol.tune_world(trained, out="run", **TUNING)
    assert (str(stop.value), Path("run").exists()) == ("", False)


def test_a_tuning_that_cannot_find_its_model_says_what_to_do(trained):
    gambol.tune_world(gambol.load(trained), out="run", **TUNING)
    assert json.loads(Path("run/config.json").read_text())["options"]["init"] is None
    shutil.rmtree("run/checkpoints")
    Path("run/metrics.jsonl").unlink()
    with pytest.raises(InputError, match="delete run and tune again"):
        gambol.resume("run", quiet=True)


def test_a_callback_ends_only_the_present_stage(data):
    rows = []
    puck.train(data, steps=12, clips=2, callback=lambda row: rows.append(row) or row["step"] != 1)
    assert [row["step"] for row in rows if "dynamics/loss" in row] == [*range(2, 13)]


def test_running_out_of_memory_names_what_to_lower(run, data, monkeypatch):
    monkeypatch.setattr(TokenizerStage, "update", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    status, error = run("world", "train", data, *flags(**puck.BRIEF), "--out", "run")
    assert (status, error.count("error:"), "--tokenizer-batch" in error) == (1, 1, True), error
    assert "gambol resume" not in error  # it would only run out again
