"""Signals at their defaults, on tasks with one far reward. A run spends its whole budget.

Success is on new episodes, as `gambol eval` plays them by default, and with sampled actions. Tuning used seeds from
100 on, and never saw MultiRoom or PointMaze.
"""

from functools import partial

from harness import QUIET, Benchmark, Case, mean
from winding import WindingMaze

MAZES = {"maze 13": partial(WindingMaze, 13), "maze 21": partial(WindingMaze, 21)}
TASKS = {
    "door": "MiniGrid-DoorKey-8x8-v0",
    "rooms": "MiniGrid-MultiRoom-N4-S5-v1",
    "key": "MiniGrid-KeyCorridorS3R3-v0",
    "point": "PointMaze_Medium-v3",
}
SOLVED = 0.9


def cases(env, signals, *, steps, episodes):
    episodic = {"env_kwargs": {"continuing_task": False}} if env == TASKS["point"] else {}
    return [Case(f"{env} {name}", env, {"signals": name, "steps": steps} | episodic, episodes) for name in signals]


PARTS = {
    "maze-13": cases("maze 13", ("rnd", "e3b"), steps=200_000, episodes=5),
    "maze-21": cases("maze 21", ("rnd", "e3b"), steps=600_000, episodes=5),
} | {name: cases(env, ("none", "curiosity", "e3b"), steps=1_000_000, episodes=50) for name, env in TASKS.items()}


def measure(case, seed):
    import gambol

    env = MAZES.get(case.env, case.env)
    agent = gambol.train(env, seed=seed, **QUIET | case.options)
    play = partial(gambol.evaluate, agent, env, episodes=case.episodes, seed=case.evaluation_seed)
    return {"success": play()["success_rate"], "sampled": play(stochastic=True)["success_rate"]}


if __name__ == "__main__":
    benchmark = Benchmark("signals", __doc__, measure, parts=PARTS)
    for part in benchmark.parts:
        for name, runs in benchmark.run(PARTS[part], benchmark.seeds or range(5)).items():
            solved = sum(run["success"] >= SOLVED for run in runs)
            print(f"| {name} | {solved} of {len(runs)} | {mean(runs, 'success'):.0%} | {mean(runs, 'sampled'):.0%} |")
