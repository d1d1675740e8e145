"""Many runs, spread over the cores. Each is a run folder that `gambol resume` takes up in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gambol.config.resolve import Settings, config_from_json
from gambol.envs.stored import naming_flags
from gambol.envs.supply import CORES_VARIABLE, usable_cores
from gambol.errors import Interrupted, printable
from gambol.jobs.plan import Custom, make_plan
from gambol.jobs.stopping import StopRequest
from gambol.report.figures import describe_results
from gambol.runs.folder import RunFolder
from gambol.storage import DamagedFileError, check_version, read_json, write_json

FORMAT_VERSION = 1
_LOG = "log.txt"


def create_sweep(env: str, runs: dict[str, Settings], folder: RunFolder) -> list[str]:
    """Check every run, then write their configs. Returns the flags that name the env's code."""
    folder.check_unused()
    plans = {}
    for name, settings in runs.items():
        plans[name] = plan = make_plan(env, settings, Custom())
        with closing(plan.supply):
            plan.check()
        RunFolder(folder.path / name).check_unused()
    with folder.locked():
        folder.check_unused()
        for name, plan in plans.items():
            RunFolder(folder.path / name).write_config(plan.supply.name, plan.config.to_json())
        write_json(folder.sweep, {"format_version": FORMAT_VERSION, "runs": list(plans)})
    wrappers = {plan.config.env.wrappers for plan in plans.values()}
    return naming_flags(env, wrappers.pop() if len(wrappers) == 1 else ())


def run_sweep(folder: RunFolder, flags: Sequence[str], jobs: int | None, quiet: bool) -> list[dict[str, Any]]:
    """Each run's results, or its `error`. `flags` go to each `gambol resume`."""
    members, stop = _members(folder), StopRequest()
    threads = max(config_from_json(run.read_config()[1], str(run.config)).run.threads for run in members)
    jobs = min(jobs or max(1, usable_cores() // threads), len(members))
    waiting, results = list(members), {}
    running: dict[RunFolder, subprocess.Popen[bytes]] = {}
    _say(f"sweep    {len(members)} runs in {folder.path}, {jobs} at a time", quiet)
    with folder.locked(), stop.listening():
        try:
            while (waiting or running) and not stop:
                if waiting and len(running) < jobs:
                    run = waiting.pop(0)
                    running[run] = _launch(run, flags, max(1, usable_cores() // jobs))
                    continue
                time.sleep(0.05)
                for run in [run for run, process in running.items() if process.poll() is not None]:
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
    with (run.path / _LOG).open("ab") as log:
        # Its own session, so that a Ctrl-C reaches it once, from here.
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment, start_new_session=True)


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
