"""SAC's speed on one thread. Run it on a quiet machine.

steps     steps per second beside Stable-Baselines3's SAC and SBX's, each at its own defaults
scaling   the time of a step and of a checkpoint, with a buffer and with one ten times as large
race-ENV  the time to the return that Stable-Baselines3's SAC has at 100k steps; run off_policy.py's walkers first
"""

import math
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
RACE_EPISODES = 5
RACE_SEEDS = (0,)  # of the peers, since one run of Stable-Baselines3 takes 40 minutes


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


def peer_curve(library, task, seed, *, goal=math.inf, patience=math.inf):
    """(steps, CPU seconds, return without noise) at each interval, until the goal is reached or time is up."""
    import gymnasium
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = peer(library, task, seed)
    warm_up = 200  # SBX compiles during its first updates, and that is not counted
    timed_learning(model, warm_up)
    curve = []
    seconds = 0.0
    for steps in range(RACE_INTERVAL, RACE_STEPS + 1, RACE_INTERVAL):
        start = time.process_time()
        timed_learning(model, steps - model.num_timesteps)
        seconds += time.process_time() - start
        env = Monitor(gymnasium.make(task))
        env.reset(seed=EVALUATION_SEED)
        value = float(evaluate_policy(model, env, RACE_EPISODES)[0])
        curve.append([steps, round(seconds), round(value)])
        print(library, task, curve[-1], flush=True)
        if value >= goal or seconds > patience:
            break
    return curve


def peer_curves(name, task, **limits):
    """Curves that are in the results already are not measured again."""
    keys = {seed: f"race {task} {name} {seed}" for seed in RACE_SEEDS}
    for seed, key in keys.items():
        if key not in kept(NAME):
            with ExitStack() as stack:
                keep(NAME, key, process(stack).submit(peer_curve, PEERS[name], task, seed, **limits).result())
    return [kept(NAME)[key] for key in keys.values()]


def seconds_to(goal, curves):
    """When the mean of the curves first reaches the goal, or None if it never does."""
    for points in zip(*curves, strict=False):
        _, seconds, value = (statistics.fmean(column) for column in zip(*points, strict=True))
        if value >= goal:
            return seconds
    return None


def race(task):
    """SBX is stopped once it has taken twice gambol's time, which settles the comparison."""
    reference = peer_curves("Stable-Baselines3", task)
    goal = statistics.fmean(value for *_, (_, _, value) in reference)
    whole = statistics.fmean(seconds for *_, (_, seconds, _) in reference)
    runs = kept("off_policy")[task]["seeds"].values()
    ours = seconds_to(goal, [run["curve"] for run in runs if "curve" in run])
    print(f"{task}: Stable-Baselines3 has {goal:.0f} after {whole:.0f} s, and gambol after {ours} s")
    if ours is not None:
        curves = peer_curves("SBX", task, goal=goal, patience=2 * ours)
        print(f"{task}: SBX has it after {seconds_to(goal, curves)} s. Its last points are {[c[-1] for c in curves]}")


if __name__ == "__main__":
    parts = {"steps": steps, "scaling": scaling} | {f"race-{task}": partial(race, task) for task in RACE_TASKS}
    for part in chosen_parts(__doc__, parts, work=NAME).parts:
        parts[part]()
