"""Start-up, the first compile, and how time and memory grow with steps and envs. Run it on a quiet machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import save

GAMBOL = [sys.executable, "-m", "gambol"]
TRAIN = [*GAMBOL, "train", "Pendulum-v1", "--preset", "none", "--eval-every", "0", "--final-episodes", "0"]


def seconds_until(command: list[str], marker: str, cache: str) -> float:
    """From launching a command until it prints a line that starts with `marker`."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        environment = os.environ | {"GAMBOL_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled torch's, but not an editable install's
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
            next(line for line in process.stdout if line.startswith(marker))
            seconds = time.perf_counter() - start
            process.kill()
    return seconds


def start_up(cache: str) -> dict[str, float]:
    """Training has begun when the run prints its folder."""
    commands = {
        "gambol --help": ([*GAMBOL, "--help"], "Try:"),
        "import torch": ([sys.executable, "-c", "import torch; print('done', flush=True)"], "done"),
        "start-up": (TRAIN, "run "),
    }
    first = seconds_until(TRAIN, "run ", cache)
    turns = [{name: seconds_until(*command, cache) for name, command in commands.items()} for _ in range(7)]
    return {"first start-up": round(first, 1)} | {
        name: round(statistics.median(turn[name] for turn in turns), 2) for name in commands
    }


def growth(steps: int, envs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        sizes = ["--steps", str(steps), "--envs", str(envs), "--noise", "pink", "--prior", "RBF_1"]
        command = [*TRAIN, *sizes, "--quiet", "--json", "--out", str(Path(folder, "run"))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            results = json.load(process.stdout)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"microseconds per step": round(1e6 / results["steps_per_second"], 1), "peak MB": round(peak)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        results = {"seconds": start_up(empty_cache)}
    growth(1, 8)  # so that the user's own cache is warm
    sizes = ((51_200, 8), (512_000, 8), (51_200, 80))
    turns = [[growth(*size) for size in sizes] for _ in range(3)]
    for (steps, envs), runs in zip(sizes, zip(*turns, strict=True), strict=True):
        results[f"{steps} steps, {envs} envs"] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(json.dumps(results, indent=2))
    save("overheads", results)
