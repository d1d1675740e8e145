"""PPO's speed with batched envs: EnvPool beside Gymnasium, and the time of a step as the envs grow tenfold.

Each figure is the median of three turns, which the contenders take in rotation, and leaves out a run's first update.
`one-core` and `scaling` count CPU time. `two-cores` counts wall time, so run it on a quiet machine. It needs Linux.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import envpool
import numpy as np
from harness import QUIET, keep

import gambol

TURNS = 3
PLAIN = QUIET | {"preset": "none", "hidden": (64, 64), "threads": 1, "vector": "auto"}
TASK = "HalfCheetah-v5"
TASK_ENVS = (8, 64)
TASK_SETTINGS = {"batch_size": 64, "n_epochs": 10, "noise": "white"}
TASK_ROLLOUT = 2048
TASK_STEPS = 8192
DRONES = f"{Path(__file__).parent.parent}/examples/tensor_drone.py:Drones"
SCALING_ENVS = (64, 640, 6400)
SCALING_SETTINGS = {"n_steps": 32, "batch_size": 2048, "n_epochs": 2}
SCALING_STEPS = 80_000
SCALING_CASES = {
    "CartPole-v1, native": ("CartPole-v1", {"vector": "native"}),
    "envpool/CartPole-v1": ("envpool/CartPole-v1", {}),
    "drones": (DRONES, {"noise": "white"}),
    "drones, --backend torch": (DRONES, {"noise": "white", "backend": "torch"}),
}
Clock = Callable[[], float]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Hold this thread, and the threads and processes that it starts, to that many cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def training_speed(env: str, *, steps: int, cores: int, clock: Clock, **options: Any) -> float:
    """Steps a second, over the updates that follow the first and hold at least `steps`."""
    updates = math.ceil(steps / (options["envs"] * options["n_steps"]))
    marks = []

    def mark(metrics: dict[str, float]) -> bool:
        marks.append((metrics["time/total_timesteps"], clock()))
        return len(marks) <= updates

    with on_cores(cores):
        gambol.train(env, steps=10**7, callback=mark, **PLAIN | options)
    steps_done, seconds = np.subtract(marks[-1], marks[0])
    return steps_done / seconds


def task_speed(env: str, *, envs: int, cores: int, clock: Clock) -> float:
    sizes = {"envs": envs, "n_steps": TASK_ROLLOUT // envs, "steps": cores * TASK_STEPS}
    return training_speed(env, cores=cores, clock=clock, **TASK_SETTINGS | sizes)


def pool_speed(*, envs: int, cores: int, clock: Clock) -> float:
    """Steps a second of EnvPool alone, with the clipped Gaussian actions of an untrained policy."""
    with on_cores(cores):
        pool = envpool.make_gymnasium(TASK, num_envs=envs, num_threads=cores)
        shape = (TASK_STEPS // envs, envs, *pool.single_action_space.shape)
        actions = np.random.default_rng(0).normal(size=shape).clip(-1, 1)
        pool.reset()
        started = clock()
        for batch in actions:
            pool.step(batch)
        return TASK_STEPS / (clock() - started)


def median_speeds(contenders: dict[str, Callable[[], float]]) -> dict[str, int]:
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, measure in contenders.items():
            speeds[name].append(measure())
    return {name: round(statistics.median(turns)) for name, turns in speeds.items()}


def against_gymnasium(*, cores: int, clock: Clock) -> None:
    for envs in TASK_ENVS:
        setting = {"envs": envs, "cores": cores, "clock": clock}
        contenders = {
            "gambol with EnvPool": partial(task_speed, f"envpool/{TASK}", **setting),
            "EnvPool alone": partial(pool_speed, **setting),
            "gambol with Gymnasium": partial(task_speed, TASK, **setting),
        }
        keep("batched", f"steps a second: {envs} envs, cores {cores}", median_speeds(contenders))


def scaling() -> None:
    train = partial(training_speed, steps=SCALING_STEPS, cores=1, clock=time.process_time, **SCALING_SETTINGS)
    for name, (env, options) in SCALING_CASES.items():
        speeds = median_speeds({f"{envs} envs": partial(train, env, envs=envs, **options) for envs in SCALING_ENVS})
        keep("batched", f"CPU µs a step: {name}", {size: round(1e6 / speed, 1) for size, speed in speeds.items()})


if __name__ == "__main__":
    parts = {
        "one-core": partial(against_gymnasium, cores=1, clock=time.process_time),
        "two-cores": partial(against_gymnasium, cores=2, clock=time.perf_counter),
        "scaling": scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts), help=f"{', '.join(parts)}; or all")
    for part in parser.parse_args().parts:
        parts[part]()
