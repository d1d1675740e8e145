"""SAC's speed on one thread. Run it on a quiet machine.

steps     steps per second beside Stable-Baselines3's SAC and SBX's, each at its own defaults
scaling   the time of a step and of a checkpoint, with a buffer and with one ten times as large
race      the time to the return that Stable-Baselines3's SAC has at 100k steps; it takes hours
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial
from importlib import metadata
from itertools import pairwise

from harness import EVALUATION_SEED, QUIET, chosen_parts, keep, kept
from speed import in_turns, process

NAME = "off_policy_speed"
TASK = "HalfCheetah-v5"
ROUND_STEPS = 500
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
RACE_TASKS = ("HalfCheetah-v5", "Walker2d-v5")
RACE_STEPS = 100_000
RACE_INTERVAL = 5000
RACE_EPISODES = 10


def gambol_speed(rounds):
    """Counted from the first update on, as for the peers."""
    import gambol

    rows = []
    gambol.train(TASK, algo="sac", learning_starts=500, steps=500 + rounds * ROUND_STEPS, callback=rows.append, **QUIET)
    first, *_, last = (row for row in rows if "train/n_updates" in row)
    return (last["time/total_timesteps"] - first["time/total_timesteps"]) / (
        last["time/time_elapsed"] - first["time/time_elapsed"]
    )


@cache
def peer(library, task=TASK, seed=0):
    """Kept, so that SBX compiles only while warming up."""
    import torch

    torch.set_num_threads(1)
    return __import__(library).SAC("MlpPolicy", task, device="cpu", seed=seed)


def timed_learning(model, steps):
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    if type(model).__module__.startswith("sbx"):  # JAX returns before it has finished
        __import__("jax").block_until_ready(model.policy.actor_state.params)
    return time.perf_counter() - start


def peer_speed(library, rounds):
    return rounds * ROUND_STEPS / timed_learning(peer(library), rounds * ROUND_STEPS)


def steps():
    with ExitStack() as stack:
        contenders = {"gambol": (process(stack), gambol_speed, 3)}
        contenders |= {name: (process(stack), partial(peer_speed, library), 1) for name, library in PEERS.items()}
        speeds = in_turns(contenders)
    keep(NAME, "steps per second", speeds | {name: metadata.version(name) for name in ("stable-baselines3", "sbx-rl")})


def scaling():
    """The buffer is filled without learning. Then each checkpoint follows 200 steps with their updates."""
    import gambol

    figures = {}
    for size in (20_000, 200_000):
        rows = []
        with tempfile.TemporaryDirectory() as folder:
            filling = {"steps": size, "learning_starts": size, "buffer_size": size, "n_steps": 200}
            gambol.train("Pendulum-v1", algo="sac", out=folder, checkpoint_every=2000, **filling | QUIET)
            gambol.resume(folder, steps=size + 3200, checkpoint_every=200, callback=rows.append, quiet=True)
        learning = [row["time/time_elapsed"] - row["time/log_seconds"] for row in rows]
        saving = [row["time/log_seconds"] for row in rows]
        figures[size] = {
            "ms a step": round(1e3 * median_difference(learning) / 200, 2),
            "ms a checkpoint": round(1e3 * median_difference(saving), 1),
        }
    keep(NAME, "scaling", figures)


def median_difference(totals):
    return statistics.median(after - before for before, after in pairwise(totals))


def peer_curve(library, task, seed):
    """(seconds of training, return without noise) at each interval."""
    import gymnasium
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = peer(library, task, seed)
    curve = []
    seconds = 0.0
    for _ in range(RACE_STEPS // RACE_INTERVAL):
        seconds += timed_learning(model, RACE_INTERVAL)
        env = Monitor(gymnasium.make(task))
        env.reset(seed=EVALUATION_SEED)
        curve.append([round(seconds), round(float(evaluate_policy(model, env, RACE_EPISODES)[0]))])
    return curve


def gambol_curve(task, seed):
    import gambol

    curve = []

    def watch(metrics):
        if "eval/mean_reward" in metrics:
            seconds = metrics["time/time_elapsed"] - metrics["time/eval_seconds"]
            curve.append([round(seconds), round(metrics["eval/mean_reward"])])

    options = {"steps": RACE_STEPS, "eval_every": RACE_INTERVAL, "eval_episodes": RACE_EPISODES}
    gambol.train(task, algo="sac", seed=seed, callback=watch, **QUIET | options)
    return curve


def race(seeds=range(5)):
    """Curves that are in the results already are not measured again."""
    contenders = {"gambol": gambol_curve} | {name: partial(peer_curve, library) for name, library in PEERS.items()}
    for task in RACE_TASKS:
        means = {}
        for name, curve in contenders.items():
            keys = {seed: f"race {task} {name} {seed}" for seed in seeds}
            for seed, key in keys.items():
                if key not in kept(NAME):
                    with ExitStack() as stack:
                        keep(NAME, key, process(stack).submit(curve, task, seed).result())
            points = zip(*(kept(NAME)[key] for key in keys.values()), strict=True)
            means[name] = [[statistics.fmean(column) for column in zip(*point, strict=True)] for point in points]
        _, goal = means["Stable-Baselines3"][-1]
        for name, curve in means.items():
            seconds = next((seconds for seconds, value in curve if value >= goal), None)
            print(f"{task}: {name} reaches a mean return of {goal:.0f} after {seconds} s")


if __name__ == "__main__":
    parts = {"steps": steps, "scaling": scaling, "race": race}
    for part in chosen_parts(__doc__, parts, work=NAME).parts:
        parts[part]()
