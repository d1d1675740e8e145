import importlib.util
import json
import logging
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gambol.cli import main

settings.register_profile(
    "gambol", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("gambol")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
# A shell starts a background job with Ctrl-C ignored, and the tests that send one would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
HAS_TORCH = importlib.util.find_spec("torch") is not None  # the readers' tests also run without it
if HAS_TORCH:
    importlib.import_module("torch").set_num_threads(1)


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _skip_rendering_charts(request, monkeypatch):
    """Turning a report's charts into SVG takes most of a tiny run's time. Tests that name reports still do it."""
    if HAS_TORCH and "report" not in request.node.nodeid:
        monkeypatch.setattr("gambol.report.plots._data_uri", lambda _figure: "")


@pytest.fixture
def notices(caplog):
    """A function that returns what gambol has told the user so far."""
    caplog.set_level(logging.WARNING, "gambol")
    return lambda: [text for record in caplog.records if "ompil" not in (text := record.getMessage())]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GAMBOL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def shared():
    """Real data and reference cases, which are not part of the repository."""
    folder = Path(__file__).parent.parent.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("there is no folder `shared` of real data beside the repository")
    return folder


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command in this process, and returns its status and its output or its error."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        status, printed = main([str(argument) for argument in arguments]), capsys.readouterr()
        return status, printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return run
