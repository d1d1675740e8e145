"""The command behind `make demo`, from launch to exit, as a newcomer meets it: with no compiled kernels yet."""

import json
import os
import subprocess
import sys
import tempfile
import time

from harness import save

COMMAND = [sys.executable, "-m", "gambol", "train", "MountainCarContinuous-v0", "--noise", "pink", "--json", "--quiet"]

if __name__ == "__main__":
    results = {}
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            start, cold = time.perf_counter(), os.environ | {"GAMBOL_CACHE_DIR": folder, "MPLCONFIGDIR": folder}
            run = subprocess.run([*COMMAND, "--seed", str(seed)], cwd=folder, env=cold, capture_output=True, check=True)
            seconds = time.perf_counter() - start
        results[f"seed {seed}"] = {
            "return": round(json.loads(run.stdout)["return_mean"], 1),
            "seconds": round(seconds, 1),
        }
        print(seed, results[f"seed {seed}"], flush=True)
    save("demo", results)
