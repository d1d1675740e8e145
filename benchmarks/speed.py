"""Steps per second of PPO beside Stable-Baselines3, SBX and the envs alone. Run it on a quiet machine.

Every contender has a process of its own, held to one core and one thread. It trains once to warm up, and is then
timed three times, in turns with the others. The figure is the median.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np
from harness import save

ENVS, ROLLOUT = 8, 8 * 256
SHARED = {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4, "gamma": 0.99, "gae_lambda": 0.95}
TASKS = ("Pendulum-v1", "CartPole-v1", "HalfCheetah-v5")
NOISES = (
    *("WHITE", "COLOR_0.5", "PINK", "SHORTPINK", "PERLIN", "SYNCPERLIN"),
    *("HARMONICPERLIN", "DIRTYPERLIN", "RAYLEIGHPERLIN", "SDE"),
)


def gambol_speed(task: str, rollouts: int, **options: Any) -> float:
    import gambol

    plain = {"preset": "none", "noise": "white", "prior": None, "hidden": (64, 64), "envs": ENVS, "vector": "sync"}
    quiet = {"eval_every": 0, "final_episodes": 0, "quiet": True}
    agent = gambol.train(task, steps=rollouts * ROLLOUT, **SHARED | plain | quiet | options)
    return agent.results["steps_per_second"]


@cache
def peer(library: str, task: str) -> Any:
    """Kept, so that SBX compiles only while warming up. The peers are spared gambol's normalisers."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    algorithm = __import__(library).PPO
    return algorithm(
        "MlpPolicy", make_vec_env(task, ENVS), policy_kwargs={"net_arch": [64, 64]}, device="cpu", **SHARED
    )


def peer_speed(library: str, task: str, rollouts: int) -> float:
    model, start = peer(library, task), time.perf_counter()
    model.learn(rollouts * ROLLOUT, reset_num_timesteps=False)
    if library == "sbx":  # JAX returns before it has finished
        __import__("jax").block_until_ready(model.policy.actor_state.params)
    return rollouts * ROLLOUT / (time.perf_counter() - start)


def env_speed(task: str, rollouts: int) -> float:
    import gymnasium

    envs = gymnasium.make_vec(task, ENVS, "sync")
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(rollouts * ROLLOUT // ENVS)]
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    return rollouts * ROLLOUT / (time.perf_counter() - start)


def use_one_core() -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def process(stack: ExitStack, one_core: bool = True) -> ProcessPoolExecutor:
    return stack.enter_context(
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_one_core if one_core else None)
    )


def in_turns(
    contenders: dict[str, tuple[ProcessPoolExecutor, Callable[[int], float], int]], turns: int = 3
) -> dict[str, int]:
    for pool, speed, _ in contenders.values():
        pool.submit(speed, 1).result()
    timed = [
        [pool.submit(speed, rollouts).result() for pool, speed, rollouts in contenders.values()] for _ in range(turns)
    ]
    return {
        name: round(statistics.median(speeds))
        for name, speeds in zip(contenders, zip(*timed, strict=True), strict=True)
    }


def against_peers() -> dict[str, Any]:
    results: dict[str, Any] = {
        "peers": {name: metadata.version(name) for name in ("stable-baselines3", "sbx-rl", "jax")}
    }
    with ExitStack() as stack:
        ours, sb3, sbx, free = process(stack), process(stack), process(stack), process(stack, one_core=False)
        for task in TASKS:
            speeds = results[task] = in_turns(
                {
                    "gambol": (ours, partial(gambol_speed, task), 16),
                    "gambol --backend torch": (ours, partial(gambol_speed, task, backend="torch"), 4),
                    "gambol, all cores": (free, partial(gambol_speed, task, vector="auto"), 32 if "v5" in task else 16),
                    "Stable-Baselines3": (sb3, partial(peer_speed, "stable_baselines3", task), 4),
                    "SBX": (sbx, partial(peer_speed, "sbx", task), 4),
                    "envs alone": (ours, partial(env_speed, task), 8),
                }
            )
            for name, speed in speeds.items():
                print(f"{task:15} {name:23} {speed:7,} steps/s   gambol is {speeds['gambol'] / speed:.2f}×", flush=True)
    return results


def microseconds(task: str, **options: Any) -> tuple[float, float]:
    """Of a step: in the envs, and in all else."""
    rows: list[dict[str, float]] = []
    whole = 1e6 / gambol_speed(task, 5, callback=rows.append, **options)
    in_envs = 1e6 * rows[-1]["time/env_seconds"] / rows[-1]["time/total_timesteps"]
    return in_envs, whole - in_envs


def cost_of_noises() -> dict[str, Any]:
    """Each noise with the prior at window 64, against white noise alone.

    The differences are smaller than a machine's hiccups, so each figure is the best of seven turns. A simulator's own
    time depends on how its robot moves, so it is given apart.
    """
    results: dict[str, Any] = {}
    choices = {"white, no prior": {}} | {noise: {"noise": noise, "prior": "RBF_1", "window": 64} for noise in NOISES}
    with ExitStack() as stack:
        pool = process(stack)
        for task in ("Pendulum-v1", "HalfCheetah-v5"):
            turns = [
                [pool.submit(microseconds, task, **choice).result() for choice in choices.values()] for _ in range(7)
            ]
            best = np.min(turns, axis=0)
            results[task] = {
                name: {"env": env, "rest": rest}
                for name, (env, rest) in zip(choices, best.round(1).tolist(), strict=True)
            }
            for name, (env, rest) in zip(choices, (best - best[0]) / best[0].sum(), strict=True):
                print(f"{task:15} {name:16} {env + rest:+6.1%} time a step, of which {rest:+6.1%} is outside the envs")
    return results


if __name__ == "__main__":
    parts = {"peers": against_peers, "noises": cost_of_noises}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        save(f"speed-{name}", parts[name]())
