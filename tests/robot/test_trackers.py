"""Each tracker's real client, offline. What it has stored is read back, and compared with the run's own metrics."""

import json
import socket
import struct
import sys
import threading
from pathlib import Path

import pytest
from helpers import ROOT, rows, train
from toy_envs import Walk

import gambol
from gambol.errors import InputError
from gambol.runs.trackers import CLIENTS, Client, TrackedRun

pytestmark = pytest.mark.xdist_group("trackers")  # the clients are slow to import
TAG = "rollout/jitter"


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    settings = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "DO_NOT_TRACK": "true",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "TRACKIO_DIR"):
        settings[name] = str(tmp_path)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for name in ("TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL", "TRACKIO_WEBHOOK_URL", "WANDB_PROJECT", "WANDB_NAME"):
        monkeypatch.delenv(name, raising=False)

    looked_up = []

    def refuse(host, *_, **__):
        looked_up.append(host)
        raise socket.gaierror(f"the test is offline, and {host} was looked up")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not looked_up


def train_and_resume(tracker):
    """The results, the (step, value) of `TAG` in the run's own metrics, and what the run knows of the tracked one."""
    train(Walk, out="run", tracker=tracker, tracker_project="arm", steps=64, log_every=1, gamma=0.75)
    first = json.loads(Path("run/tracker.json").read_text())
    results = gambol.resume("run", env=Walk, steps=128, quiet=True).results
    assert json.loads(Path("run/tracker.json").read_text()) == first
    expected = [(row["step"], row[TAG]) for row in rows("run")]
    assert [step for step, _ in expected] == [32, 64, 96, 128]
    return results, expected, first


def wandb_records(path):
    """A .wandb file is a LevelDB log: after a header of 7 bytes, blocks of 32 KiB hold records or pieces of them."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()
    place = 7
    pieces = b""
    while place + 7 <= len(content):
        if (left := 2**15 - place % 2**15) < 7:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pieces += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb(notices):
    import wandb

    try:
        results, expected, tracked = train_and_resume("wandb")
    finally:
        wandb.teardown()
    files = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    runs = {(record.run.project, record.run.run_id) for record in records if record.HasField("run")}
    history = [values(record.history.item) for record in records if record.HasField("history")]
    config = values(item for record in records for item in record.config.update)
    assert runs == {("arm", tracked["id"])}
    assert [(row["env_steps"], row[TAG]) for row in history if TAG in row] == expected
    assert history[-1]["results/return_mean"] == results["return_mean"]
    assert (config["gamma"], config["steps"], config["env"]) == (0.75, 128, "<python> Walk")
    assert not notices()


def test_mlflow(notices):
    from mlflow import MlflowClient

    results, expected, tracked = train_and_resume("mlflow")
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("arm").experiment_id])
    assert (run.info.run_id, run.info.run_name, run.info.status) == (tracked["id"], "run", "FINISHED")
    assert sorted((entry.step, entry.value) for entry in client.get_metric_history(tracked["id"], TAG)) == expected
    assert run.data.metrics["results/return_mean"] == results["return_mean"]
    assert (run.data.params["gamma"], run.data.params["steps"], run.data.tags["steps"]) == ("0.75", "64", "128")
    assert not notices()


def test_trackio(notices, tmp_path):
    from trackio import Api, utils
    from trackio.sqlite_storage import SQLiteStorage

    assert tmp_path == utils.TRACKIO_DIR  # which it reads when it is imported
    results, expected, tracked = train_and_resume("trackio")
    (run,) = Api().runs("arm")
    history = SQLiteStorage.get_logs("arm", run.name)
    assert (run.name, run.config["gamma"]) == (tracked["id"], 0.75)
    assert [(row["step"], row[TAG]) for row in history if TAG in row] == expected
    assert history[-1]["results/return_mean"] == results["return_mean"]
    assert not notices()


@pytest.mark.parametrize("tracker", CLIENTS)
def test_a_missing_package_is_refused_before_anything_is_written(tracker, run, monkeypatch):
    monkeypatch.setitem(sys.modules, tracker, None)
    for sweep in ([], ["--seeds", 0, 1]):
        status, message = run("train", "CartPole-v1", "--tracker", tracker, *sweep)
        assert (status, f"gambol[{tracker}]" in message, list(Path().iterdir())) == (2, True, [])


@pytest.fixture
def fake(monkeypatch):
    """A client in the place of Trackio's, whose methods a test can spoil."""

    class Fake(Client):
        def __init__(self, module, wanted, *, name, config):
            self.tracked = TrackedRun("project", wanted.id or "new")
            Fake.wanted = wanted
            Fake.steps = []

        def log(self, step, metrics):
            self.steps.append(step)

        def finish(self, error):
            Fake.error = error

    monkeypatch.setitem(CLIENTS, "trackio", Fake)
    monkeypatch.setitem(sys.modules, "trackio", sys)
    return Fake


def test_a_tracker_that_fails_for_a_while_costs_only_its_own_rows(fake, notices):
    fake.log = lambda self, step, _: self.steps.append(step) if step > 64 else 1 / 0
    agent = train(Walk, out="run", tracker="trackio", log_every=1)
    assert agent.results["weights_sha256"] == train(Walk).results["weights_sha256"]
    assert ([row["step"] for row in rows("run")], fake.steps) == ([32, 64, 96], [96, 96])
    (notice,) = notices()
    assert notice.startswith("trackio failed: ZeroDivisionError")


def test_a_tracker_that_hangs_holds_up_no_update(fake, notices, monkeypatch):
    released = threading.Event()
    fake.log = lambda *_: released.wait()
    monkeypatch.setattr("gambol.runs.tracking._FINISH_SECONDS", 0.01)
    assert train(Walk, out="run", tracker="trackio", log_every=1).steps == 96
    released.set()
    assert "has not taken all rows" in notices()[0]


def test_a_tracker_that_cannot_start_refuses_a_new_run_but_not_a_resumed_one(fake, notices):
    train(Walk, out="run", tracker="trackio")
    fake.__init__ = lambda *_, **__: 1 / 0
    with pytest.raises(InputError, match="trackio could not start: ZeroDivisionError"):
        train(Walk, out="other", tracker="trackio")
    assert not Path("other").exists()
    assert gambol.resume("run", env=Walk, steps=128, quiet=True).steps == 128
    assert any("goes on without it" in notice for notice in notices())


def test_a_run_without_a_folder_is_tracked_up_to_its_failure(fake):
    with pytest.raises(gambol.errors.EnvError) as caught:
        train(Walk, env_kwargs={"fault": "raise", "at": 40}, tracker="trackio", log_every=1)
    assert (fake.steps, fake.error, list(Path().iterdir())) == ([32, 64], caught.value, [])


def test_the_stored_sample_names_the_run_to_go_on_with(fake):
    train(Walk, out="run")
    Path("run/tracker.json").write_bytes((ROOT / "tests/samples/format-1/tracker.json").read_bytes())
    gambol.resume("run", env=Walk, tracker="trackio", quiet=True)
    assert fake.wanted == TrackedRun("arm", "run-5f01c2")
    gambol.resume("run", env=Walk, tracker_project="other", quiet=True)
    assert fake.wanted == TrackedRun("other", None)
