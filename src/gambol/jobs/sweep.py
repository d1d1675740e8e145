"""Many runs, spread over the cores. Each is a run folder that `gambol resume` takes up in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gambol.config.resolve import Settings, config_from_json
from gambol.envs.stored import naming_flags, wrappers_need_naming
from gambol.envs.supply import CORES_VARIABLE, usable_cores
from gambol.errors import NOTICE, InputError, Interrupted, log, printable
from gambol.jobs.plan import Custom, make_plan
from gambol.jobs.signals import signal_flags
from gambol.jobs.stopping import StopRequest
from gambol.report.figures import describe_results
from gambol.runs.folder import RunFolder
from gambol.storage import DamagedFileError, check_version, read_json, write_json

FORMAT_VERSION = 1
_LOG = "log.txt"


def create_sweep(env: str, runs: dict[str, Settings], folder: RunFolder) -> list[str]:
    """Check every run, then write their configs. Returns the flags that name the code of the env and the signals."""
    folder.check_unused()
    plans = {}
    for name, settings in runs.items():
        plans[name] = plan = make_plan(env, settings, Custom())
        with closing(plan.supply):
            plan.check()
        RunFolder(folder.path / name).check_unused()
    wrappers = {plan.config.env.wrappers for plan in plans.values()}
    if len(wrappers) > 1 and any(map(wrappers_need_naming, wrappers)):
        raise InputError("a sweep cannot vary local wrappers. Apply them in a factory, and sweep its env_kwargs.")
    signals = {tuple(signal_flags(plan.config)) for plan in plans.values()}
    if len(signals) > 1:
        raise InputError("a sweep cannot vary signals of your own. Start one sweep for each.")
    with folder.locked():
        folder.check_unused()
        for name, plan in plans.items():
            RunFolder(folder.path / name).write_config(plan.header)
        write_json(folder.sweep, {"format_version": FORMAT_VERSION, "runs": list(plans)})
    return [*naming_flags(env, wrappers.pop()), *signals.pop()]


def run_sweep(folder: RunFolder, flags: Sequence[str], jobs: int | None, quiet: bool) -> list[dict[str, Any]]:
    """Each run's results, or its `error`. `flags` go to each `gambol resume`."""
    members, stop = _members(folder), StopRequest()
    threads = max(config_from_json(run.read_config().options, str(run.config)).run.threads for run in members)
    jobs = min(jobs or max(1, usable_cores() // threads), len(members))
    waiting, results, notices = list(members), {}, _Notices()
    running: dict[RunFolder, subprocess.Popen[bytes]] = {}
    _say(f"sweep    {len(members)} runs in {folder.path}, {jobs} at a time", quiet)
    with folder.locked(), stop.listening():
        try:
            while (waiting or running) and not stop:
                if waiting and len(running) < jobs:
                    run = waiting.pop(0)
                    notices.follow(run)
                    running[run] = _launch(run, flags, max(1, usable_cores() // jobs))
                    continue
                time.sleep(0.05)
                ended = [run for run, process in running.items() if process.poll() is not None]
                notices.pass_on(running)
                for run in ended:
                    result = results[run] = _result(run, running.pop(run))
                    outcome = f"failed: {result['error']}" if "error" in result else _outcome(result)
                    _say(f"{len(results)}/{len(members)}  {run.path.name}  {outcome}", quiet)
        finally:
            for process in running.values():
                process.send_signal(signal.SIGTERM)
            for process in running.values():
                process.communicate()
    if stop:
        raise Interrupted(f"Stopped and saved. Go on with: {folder.resume_command(*flags)}")
    return [results[run] for run in members]


class _Notices:
    """Repeats the notices in the runs' logs, each text once."""

    def __init__(self) -> None:
        self._read: dict[RunFolder, int] = {}
        self._said: set[str] = set()

    def follow(self, run: RunFolder) -> None:
        self._read[run] = (run.path / _LOG).stat().st_size if (run.path / _LOG).exists() else 0

    def pass_on(self, runs: Iterable[RunFolder]) -> None:
        for run in runs:
            with (run.path / _LOG).open("rb") as file:
                file.seek(self._read[run])
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._read[run] += len(whole_lines + newline)
            for line in whole_lines.decode(errors="replace").splitlines():
                if line.startswith(NOTICE) and line not in self._said:
                    self._said.add(line)
                    log.warning(f"{run.path.name}: {line.removeprefix(NOTICE)}")


def _members(folder: RunFolder) -> list[RunFolder]:
    document = read_json(folder.sweep)
    check_version(document, FORMAT_VERSION, folder.sweep)
    names = document.get("runs")
    if not (names and isinstance(names, list) and all(isinstance(n, str) and "=" in n for n in names)):
        raise DamagedFileError(f"{folder.sweep} does not list its runs")
    if any(Path(name).name != name for name in names):
        raise DamagedFileError(f"{folder.sweep} names a run outside its folder")
    return [RunFolder(folder.path / name) for name in names]


def _launch(run: RunFolder, flags: Sequence[str], cores: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "gambol", "resume", "--json", *flags, "--", str(run.path)]
    environment = os.environ | {CORES_VARIABLE: str(cores)}
    with (run.path / _LOG).open("ab") as file:
        # Its own session, so that a Ctrl-C reaches it once, from here.
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, env=environment, start_new_session=True)


def _result(run: RunFolder, process: subprocess.Popen[bytes]) -> dict[str, Any]:
    output, _ = process.communicate()
    if process.returncode == 0:
        return dict(json.loads(output))
    _, found, message = (run.path / _LOG).read_text(errors="replace").rpartition("error: ")
    cause = message.splitlines()[0] if found and process.returncode > 0 else f"exit status {process.returncode}"
    return {"run": str(run.path), "error": f"{cause} (see {run.path / _LOG})"}


def _outcome(result: dict[str, Any]) -> str:
    return "  ".join(f"{label} {text}" for label, text in describe_results(result).items() if "noise" not in label)


def _say(line: str, quiet: bool) -> None:
    if not quiet:
        print(printable(line), file=sys.stderr, flush=True)
