"""A run whose folder is renamed, deleted or replaced under it, and the files that it must leave alone."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import rows, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gambol
from gambol.errors import FolderGoneError, InputError
from gambol.runs.checkpoint import AGENT, Checkpoint, Header, read_checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import MetricsLog, read_metrics
from gambol.storage import replacing

HEADER = Header(AGENT, "CartPole-v1", {})
OPTIONS = {"steps": 128, "log_every": 1, "checkpoint_every": 32, "backend": "torch"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells where a folder went")


def at_step(step, action):
    def callback(metrics):
        if metrics["time/total_timesteps"] == step:
            action()

    return callback


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@on_linux
def test_a_renamed_run_goes_on_whole_and_spares_what_takes_its_name(notices):
    def rename():
        os.rename("a", "b")
        Path("a").mkdir()
        Path("a/report.html").write_text("mine")

    results = train("CartPole-v1", out="a", callback=at_step(64, rename), **OPTIONS).results
    assert contents("a") == {Path("a/report.html"): b"mine"}
    assert Path(results["run"]) == Path("b").resolve()
    assert [row["step"] for row in rows("b")] == [32, 64, 96, 128]
    assert [event.step for event in EventAccumulator("b").Reload().Scalars("train/loss")] == [32, 64, 96, 128]
    assert gambol.load("b").steps == 128
    assert Path("b/report.html").exists()
    assert sum("goes on there" in text for text in notices()) == 1


@on_linux
@pytest.mark.parametrize("call", range(4))
def test_a_rename_in_the_middle_of_a_save_loses_nothing(call, monkeypatch):
    folder = RunFolder(Path("a"))
    calls = iter(range(99))
    with folder.created(HEADER):
        metrics = MetricsLog(folder, 0, {})
        metrics.write(1, {"loss": 0.5})
        monkeypatch.setattr(os, "fsync", lambda _: next(calls) == call and os.rename("a", "b"))
        for step in (1, 2):
            sizes = metrics.sync()
            folder.write_latest(Checkpoint(HEADER, step, {"sizes": sizes}))
    assert not Path("a").exists()
    assert not list(Path("b").rglob("*.partial"))
    for name, step in (("previous", 1), ("latest", 2)):
        stored = read_checkpoint(Path(f"b/checkpoints/{name}.safetensors"))
        assert stored.step == step
        assert len(stored.components["sizes"]) == 2
        assert all(Path("b", file).stat().st_size == size for file, size in stored.components["sizes"].items())


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_deleted_or_replaced_folder_stops_the_run_and_gets_no_more_files(is_replaced):
    def remove():
        shutil.rmtree("a")
        if is_replaced:
            Path("a").mkdir()

    with pytest.raises(FolderGoneError, match="a was deleted, moved or replaced"):
        train("CartPole-v1", out="a", callback=at_step(64, remove), **OPTIONS)
    assert [path.name for path in Path().rglob("*")] == (["a"] if is_replaced else [])


def test_rows_after_the_checkpoint_are_dropped_from_both_logs_even_if_cut_short():
    folder = RunFolder(Path("run"))
    with folder.created(HEADER):
        killed = MetricsLog(folder, 0, {})
        killed.write(1, {"loss": 1.0})
        sizes = killed.sync()
        killed.write(2, {"loss": -1.0})
        for name in sizes:
            os.truncate(folder.file(name), folder.file(name).stat().st_size - 3)
        MetricsLog(folder, 1, sizes).write(2, {"loss": 2.0})
    assert read_metrics(folder.metrics) == {"loss": ([1, 2], [1.0, 2.0])}
    events = EventAccumulator("run", purge_orphaned_data=False).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(1, 1.0), (2, 2.0)]


def test_two_writers_of_one_file_do_not_mix_their_bytes():
    with replacing(Path("file")) as first:
        first.write(b"first")
        with replacing(Path("file")) as second:
            second.write(b"second")
    assert contents(".") == {Path("file"): b"first"}


def test_saving_spares_a_file_that_gambol_did_not_write():
    agent = train("CartPole-v1", backend="torch")
    Path("out").mkdir()
    Path("out/policy.safetensors").write_bytes(b"mine")
    with pytest.raises(InputError, match="not a model that gambol saved"):
        agent.save("out")
    assert contents("out") == {Path("out/policy.safetensors"): b"mine"}
    agent.save("out/policy.safetensors")
    agent.save("out")
    assert gambol.load("out").steps == agent.steps
