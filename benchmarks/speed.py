"""PPO's speed, beside other libraries, the envs alone and a bare matrix product.

peers    steps per second beside Stable-Baselines3 and SBX
memory   a GRU and an LSTM, beside plain PPO and sb3-contrib's RecurrentPPO
learner  the learner's share of this core's matrix-product rate, with 1,024 envs
pixels   a stack of three 64×64 frames, beside Stable-Baselines3
compile  the first compile
cores    one core against two; it is timed by the clock, so run it on a quiet machine
noises   what each noise and the prior add to a step; also timed by the clock

Every contender is held to one core and one thread. It trains once to warm up, and is then timed in turns with the
others, by CPU time. The figure is the median. Each run goes on from one turn to the next.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np
from harness import save

ENVS = 8
ROLLOUT = ENVS * 256
SHARED = {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4, "gamma": 0.99, "gae_lambda": 0.95}
PLAIN = {"preset": "none", "noise": "white", "prior": None, "hidden": (64, 64), "envs": ENVS, "vector": "sync"}
UNWATCHED = {"eval_every": 0, "final_episodes": 0}
MANY_ENVS = {"envs": 1024, "vector": "native", "batch_size": 2048, "n_epochs": 2}
MEMORY_SIZE = 64
FRAMES = 3
IMAGE_FEATURES = 256
TASKS = ("Pendulum-v1", "CartPole-v1", "HalfCheetah-v5")
NOISES = (
    *("WHITE", "COLOR_0.5", "PINK", "SHORTPINK", "PERLIN", "SYNCPERLIN"),
    *("HARMONICPERLIN", "DIRTYPERLIN", "RAYLEIGHPERLIN", "SDE"),
)
PRODUCTS_IN_A_TURN = 1000


def rate(work: Callable[[], object], *, amount: float, repeats: int) -> float:
    """The amount that is done in a second of CPU time, where each call of `work` does this `amount`."""
    start = time.process_time()
    for _ in range(repeats):
        work()
    return repeats * amount / (time.process_time() - start)


@cache
def trainer(task: Any, **options: Any) -> Any:
    """What `gambol.train` drives, for a run that does not end."""
    from gambol.config.resolve import parse_settings
    from gambol.training.setup import Custom, make_setup
    from gambol.training.trainer import Trainer

    settings = parse_settings((UNWATCHED | {"steps": 10**12} | options).items())
    return Trainer(make_setup(task, settings, Custom()))


def gambol_speed(task: Any, rollouts: int, **options: Any) -> float:
    return rate(trainer(task, **SHARED | PLAIN | options).advance, amount=ROLLOUT, repeats=rollouts)


def speed_by_the_clock(task: Any, rollouts: int, **options: Any) -> float:
    """The steps per second that a whole run reports."""
    import gambol

    settings = SHARED | PLAIN | UNWATCHED | options
    steps = rollouts * settings["envs"] * settings["n_steps"]
    return gambol.train(task, steps=steps, quiet=True, **settings).results["steps_per_second"]


def chase() -> Any:
    """An env that draws 64×64 frames."""
    from chase import Chase

    return Chase(side=64)


@cache
def peer(library: str, task: Any) -> Any:
    """The peers are spared gambol's normalisers. As in gambol, actor and critic share a memory or a camera."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(1)
    module = importlib.import_module(library)
    envs = make_vec_env(task, ENVS)
    net: dict[str, Any] = {"net_arch": [64, 64]}
    if library == "sb3_contrib":
        net |= {"lstm_hidden_size": MEMORY_SIZE, "shared_lstm": True, "enable_critic_lstm": False}
        return module.RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=net, device="cpu", **SHARED)
    if task is chase:
        net |= {"features_extractor_kwargs": {"features_dim": IMAGE_FEATURES}}
        return module.PPO("CnnPolicy", VecFrameStack(envs, FRAMES), policy_kwargs=net, device="cpu", **SHARED)
    return module.PPO("MlpPolicy", envs, policy_kwargs=net, device="cpu", **SHARED)


def peer_speed(library: str, task: Any, rollouts: int) -> float:
    model = peer(library, task)

    def learn() -> None:
        model.learn(ROLLOUT, reset_num_timesteps=False)
        if library == "sbx":  # JAX returns before it has finished
            importlib.import_module("jax").block_until_ready(model.policy.actor_state.params)

    return rate(learn, amount=ROLLOUT, repeats=rollouts)


def env_speed(task: Any, rollouts: int, *, follows_policy: bool = False) -> float:
    """Of Gymnasium's SyncVectorEnv, with uniform actions or with those that gambol's run takes by now."""
    import gymnasium

    envs = gymnasium.vector.SyncVectorEnv([task] * ENVS) if callable(task) else gymnasium.make_vec(task, ENVS, "sync")
    envs.reset(seed=0)
    count = rollouts * ROLLOUT // ENVS
    if follows_policy:
        run = trainer(task, **SHARED | PLAIN)
        steps = np.concatenate([run.placement.collect().actions for _ in range(rollouts)])
        actions = iter([run.policy.actions.to_batch(rows) for rows in steps])
    else:
        actions = iter([envs.action_space.sample() for _ in range(count)])
    return rate(lambda: envs.step(next(actions)), amount=ENVS, repeats=count)


def learner_megaflops(rollouts: int) -> float:
    """All that happens between two rollouts is timed, and only the layers' matrix products are counted as work."""
    run = trainer("CartPole-v1", **SHARED | PLAIN | MANY_ENVS)
    networks = [[layer.weight.numel() for layer in net.dense] for net in (run.policy.actor, run.policy.critic)]
    forward = sum(map(sum, networks))
    backward = 2 * forward - sum(sizes[0] for sizes in networks)  # The inputs need no gradient.
    multiplications = forward + MANY_ENVS["n_epochs"] * (forward + backward)  # One pass evaluates the rollout.
    rates = []
    for _ in range(rollouts):
        rollout = run.placement.collect()
        megaflops = 2 * multiplications * int(rollout.valid.sum()) / 1e6
        rates.append(rate(partial(run.placement.learn, rollout, 1.0), amount=megaflops, repeats=1))
    return statistics.harmonic_mean(rates)


def product_megaflops(library: str, rounds: int) -> float:
    """Of one minibatch times one hidden layer's weights, into a given result."""
    import torch

    rows = MANY_ENVS["batch_size"]
    inner, columns = PLAIN["hidden"]
    left, right, out = (torch.rand(shape) for shape in ((rows, inner), (inner, columns), (rows, columns)))
    if library == "torch":
        product = partial(torch.mm, left, right, out=out)
    else:
        product = partial(np.matmul, left.numpy(), right.numpy(), out=out.numpy())
    return rate(product, amount=2 * math.prod((rows, inner, columns)) / 1e6, repeats=rounds * PRODUCTS_IN_A_TURN)


def compile_seconds(task: Any, **options: Any) -> float:
    """The CPU time to the end of a first, short update with an empty cache, once torch has been imported."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GAMBOL_CACHE_DIR"] = folder
        importlib.import_module("gambol.training.trainer")
        start = time.process_time()
        trainer(task, **PLAIN | {"n_steps": 2} | options).advance()
        return time.process_time() - start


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


def show(title: str, speeds: dict[str, int], unit: str = "steps/s") -> dict[str, int]:
    """Print each figure, and the first one's ratio to it."""
    first, ours = next(iter(speeds.items()))
    for name, speed in speeds.items():
        print(f"{title:15} {name:23} {speed:9,} {unit}   {first} is {ours / speed:.2f}×", flush=True)
    return speeds


def versions(*packages: str) -> dict[str, Any]:
    return {"peers": {name: metadata.version(name) for name in packages}}


def against_peers() -> dict[str, Any]:
    results = versions("stable-baselines3", "sbx-rl", "jax")
    with ExitStack() as stack:
        ours, sb3, sbx = (process(stack) for _ in range(3))
        for task in TASKS:
            contenders = {
                "gambol": (ours, partial(gambol_speed, task), 4),
                "envs alone": (ours, partial(env_speed, task), 4),
                "gambol --backend torch": (ours, partial(gambol_speed, task, backend="torch"), 1),
                "Stable-Baselines3": (sb3, partial(peer_speed, "stable_baselines3", task), 1),
                "SBX": (sbx, partial(peer_speed, "sbx", task), 1),
            }
            if task == "HalfCheetah-v5":  # A simulator's time depends on how its robot moves.
                contenders["envs, policy's actions"] = (ours, partial(env_speed, task, follows_policy=True), 2)
            results[task] = show(task, in_turns(contenders, turns=7))
    return results


def with_memory() -> dict[str, Any]:
    task = "Pendulum-v1"
    with ExitStack() as stack:
        ours = process(stack)
        contenders = {
            "LSTM": (ours, partial(gambol_speed, task, memory="lstm", memory_size=MEMORY_SIZE), 2),
            "GRU": (ours, partial(gambol_speed, task, memory="gru", memory_size=MEMORY_SIZE), 2),
            "no memory": (ours, partial(gambol_speed, task), 4),
            "RecurrentPPO": (process(stack), partial(peer_speed, "sb3_contrib", task), 1),
        }
        return versions("sb3-contrib") | {task: show(task, in_turns(contenders, turns=5))}


def against_a_product() -> dict[str, Any]:
    with ExitStack() as stack:
        pool = process(stack)
        contenders = {
            "the learner": (pool, learner_megaflops, 1),
            "torch's product": (pool, partial(product_megaflops, "torch"), 1),
            "numpy's product": (pool, partial(product_megaflops, "numpy"), 1),
        }
        return {"MFLOP/s": show("CartPole-v1", in_turns(contenders, turns=11), unit="MFLOP/s")}


def on_pixels() -> dict[str, Any]:
    with ExitStack() as stack:
        ours = process(stack)
        contenders = {
            "gambol": (ours, partial(gambol_speed, chase, frame_stack=FRAMES, image_features=IMAGE_FEATURES), 1),
            "Stable-Baselines3": (process(stack), partial(peer_speed, "stable_baselines3", chase), 1),
            "envs alone": (ours, partial(env_speed, chase), 1),
        }
        return versions("stable-baselines3") | {"Chase": show("Chase", in_turns(contenders))}


def first_compile() -> dict[str, Any]:
    cases = {
        "plain": partial(compile_seconds, "Pendulum-v1"),
        "camera and LSTM": partial(compile_seconds, chase, memory="lstm"),
    }
    seconds = {}
    for name, case in cases.items():
        with ExitStack() as stack:
            seconds[name] = round(process(stack).submit(case).result(), 1)
        print(f"{name:15} {seconds[name]} s", flush=True)
    return {"seconds": seconds}


def on_two_cores() -> dict[str, Any]:
    """Each case has its task, its options, those that use a second core, and the rollouts of a turn."""
    camera = {"frame_stack": FRAMES, "n_steps": 32, "batch_size": 256, "n_epochs": 4}
    cases = {
        "HalfCheetah-v5": ("HalfCheetah-v5", {}, {"vector": "auto"}, 8),
        "1,024 envs": ("CartPole-v1", MANY_ENVS, {"threads": 2}, 2),
        "Chase": (chase, camera, {"threads": 2}, 2),
    }
    results = {}
    with ExitStack() as stack:
        pool = process(stack, one_core=False)
        for name, (task, options, second_core, rollouts) in cases.items():
            contenders = {
                "two cores": (pool, partial(speed_by_the_clock, task, **options | second_core), rollouts),
                "one core": (pool, partial(speed_by_the_clock, task, **options), rollouts),
            }
            results[name] = show(name, in_turns(contenders))
    return results


def microseconds(task: str, **options: Any) -> tuple[float, float]:
    """Of a step: in the envs, and in all else."""
    rows: list[dict[str, float]] = []
    whole = 1e6 / speed_by_the_clock(task, 5, callback=rows.append, **options)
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
    parts = {
        "peers": against_peers,
        "memory": with_memory,
        "learner": against_a_product,
        "pixels": on_pixels,
        "compile": first_compile,
        "cores": on_two_cores,
        "noises": cost_of_noises,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        save(f"speed-{name}", parts[name]())
