"""A sweep: the list of its runs on disk, and running them a few at a time."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gambol.errors import InputError, Interrupted, log
from gambol.runs.checkpoint import Header, read_checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.member import MemberProcess
from gambol.runs.stopping import StopRequest
from gambol.storage import DamagedFileError, check_version, read_json, write_json, writing

FORMAT_VERSION = 1
_POLL_SECONDS = 0.05
Results = dict[str, Any]


def write_sweep(folder: RunFolder, headers: Mapping[str, Header]) -> None:
    """Give each run a folder of that name with its config, and then list them."""
    with folder.locked():
        folder.check_unused()
        for name, header in headers.items():
            run = RunFolder(folder.file(name))
            with writing(run.path):
                run.path.mkdir(exist_ok=True)
            run.write_config(header)
        write_json(folder.sweep, {"format_version": FORMAT_VERSION, "runs": list(headers)})


def listed_runs(folder: RunFolder) -> list[str]:
    """The names in a sweep's list, whether or not their folders are still there."""
    document = read_json(folder.sweep)
    check_version(document, FORMAT_VERSION, folder.sweep)
    names = document.get("runs")
    if not (names and isinstance(names, list) and all(isinstance(name, str) and "=" in name for name in names)):
        raise DamagedFileError(f"{folder.sweep} does not list its runs")
    if any(Path(name).name != name for name in names):
        raise DamagedFileError(f"{folder.sweep} names a run outside its folder")
    return names


def report_skipped(name: object, error: Exception) -> None:
    """Tell the user that one run of many is gone or damaged, and that the others go on without it."""
    log.warning(f"Skipping {name}: {error}.")


class SweepRunner:
    """Resumes runs of the sweep in `folder`, each in a process of its own.

    Args:
        flags: For each run's `gambol resume`.
        variables: For each run's environment.
        jobs: How many run at a time.
    """

    def __init__(self, folder: RunFolder, flags: Sequence[str], variables: Mapping[str, str], *, jobs: int) -> None:
        self._folder = folder
        self._flags = flags
        self._variables = variables
        self._jobs = jobs
        self._running: dict[str, MemberProcess] = {}
        self._repeated_notices: set[str] = set()

    def run(self, names: Sequence[str], on_result: Callable[[str, Results], None]) -> None:
        """Run each to its end, and pass on its results or its `error`. If the sweep is stopped, they all save."""
        waiting = deque(names)
        stop = StopRequest()
        with self._folder.locked(), stop.listening():
            try:
                while (waiting or self._running) and not stop:
                    if waiting and len(self._running) < self._jobs:
                        self._start(waiting.popleft())
                    else:
                        time.sleep(_POLL_SECONDS)
                        self._collect(on_result)
            finally:
                self._stop_all()
        if stop:
            raise Interrupted(f"Stopped and saved. Go on with: {self._folder.resume_command(*self._flags)}")

    def _start(self, name: str) -> None:
        run = RunFolder(self._folder.file(name))
        try:
            _check_resumable(run)
        except InputError as error:
            report_skipped(name, error)
            return
        self._running[name] = MemberProcess(run.path, self._flags, self._variables)

    def _collect(self, on_result: Callable[[str, Results], None]) -> None:
        """Repeat the runs' notices, each text once, and take the results of those that have ended."""
        for name, process in list(self._running.items()):
            has_ended = process.has_ended()
            for notice in process.new_notices():
                if notice not in self._repeated_notices:
                    self._repeated_notices.add(notice)
                    log.warning(f"{name}: {notice}")
            if has_ended:
                on_result(name, self._running.pop(name).result())

    def _stop_all(self) -> None:
        for process in self._running.values():
            process.stop()
        while self._running:
            _, process = self._running.popitem()
            process.result()


def _check_resumable(run: RunFolder) -> None:
    """Raise if a run is gone, or has begun and has no whole checkpoint left."""
    if not run.holds_run():
        raise InputError(f"found no run in {run.path}")
    has_metrics = run.metrics.exists() and run.metrics.stat().st_size > 0
    if not (has_metrics or run.has_checkpoint()):
        return
    try:
        read_checkpoint(run.latest)
    except DamagedFileError:
        if not run.previous.exists():
            raise
        read_checkpoint(run.previous)
