import json
import subprocess
import sys
from pathlib import Path

import gambol
from gambol.api import _split_options
from gambol.training.setup import make_setup
from gambol.training.trainer import Trainer

ROOT = Path(__file__).parent.parent
TOYS = str(ROOT / "tests" / "toy_envs.py")
BACKENDS = ["compiled", "torch"]
TINY = {"steps": 96, "n_steps": 16, "hidden": [8], "final_episodes": 2, "eval_every": 0, "preset": "none"}


def train(env, **options):
    """A run of a few updates."""
    return gambol.train(env, quiet=True, **TINY | {"envs": 2} | options)


def trainer(env, **options):
    return Trainer(make_setup(env, *_split_options(TINY | options)))


def prepare(run, rollout):
    """The samples that a trainer would learn from."""
    return run.algorithm.prepare(rollout, run.algorithm.rewards.compute(rollout)[0])


def collect(run, steps):
    return run.placement.collector.collect(steps)


def flags(**options):
    words = [[f"--{name.replace('_', '-')}", *(v if isinstance(v, list) else [v])] for name, v in options.items()]
    return [str(word) for flag in words for word in flag]


def command(*arguments, **settings):
    """Run gambol in a process of its own."""
    program = [sys.executable, "-m", "gambol", *map(str, arguments)]
    return subprocess.run(program, capture_output=True, text=True, timeout=300, **settings)


def rows(run):
    """A run's metrics, without the times."""
    parsed = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    return [{tag: value for tag, value in row.items() if not tag.startswith("time/")} for row in parsed]


def stop_at(step):
    return lambda metrics: metrics["time/total_timesteps"] < step


def crash_at(step):
    """Ends a run with no chance to save."""

    def callback(metrics):
        if metrics["time/total_timesteps"] >= step:
            raise SystemExit

    return callback
