"""Signals at their defaults, on tasks with one far reward.

A run is evaluated after each tenth of its budget. It stops once all episodes of an evaluation, and 90% of its last
training episodes, have succeeded. Success is then measured on other episodes: as `gambol eval` plays them by default,
with sampled actions, and with the likeliest action alone.
Tuning used seeds from 100 on, and never saw MultiRoom.
"""

from dataclasses import replace
from functools import partial
from typing import Any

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


def case_of(env: str, signals: str, *, steps: int, episodes: int) -> Case:
    episodic = {"env_kwargs": {"continuing_task": False}} if env == TASKS["point"] else {}
    # Without noise, all episodes in a winding maze are the same.
    periodic = {"eval_every": steps // 10, "eval_episodes": 1 if env in MAZES else 50}
    return Case(f"{env} {signals}", env, {"signals": signals, "steps": steps} | periodic | episodic, episodes)


PARTS = {
    f"{maze.replace(' ', '')}-{signals}": case_of(maze, signals, steps=steps, episodes=10)
    for maze, steps in zip(MAZES, (200_000, 600_000), strict=True)
    for signals in ("rnd", "e3b")
} | {
    f"{task}-{signals}": case_of(env, signals, steps=1_000_000, episodes=100)
    for task, env in TASKS.items()
    for signals in ("none", "curiosity", "rnd", "e3b")
}


def is_unsolved(metrics: dict[str, float]) -> bool:
    return metrics.get("eval/success_rate", 0) < 1 or metrics.get("rollout/success_rate", 0) < SOLVED


def measure(case: Case, seed: int) -> dict[str, Any]:
    import gambol

    env = MAZES.get(case.env, case.env)
    agent = gambol.train(env, seed=seed, callback=is_unsolved, **QUIET | case.options)

    def success(*, stochastic: bool) -> float:
        results = gambol.evaluate(agent, env, episodes=case.episodes, seed=case.evaluation_seed, stochastic=stochastic)
        return results["success_rate"]

    figures = {"steps": agent.steps, "success": success(stochastic=False), "sampled": success(stochastic=True)}
    if not agent.policy.breaks_loops:
        return figures | {"likeliest": figures["success"]}
    control = agent.policy.control
    control.options = replace(control.options, break_loops=False)  # The option has no effect on training.
    return figures | {"likeliest": success(stochastic=False)}


def row(name: str, runs: list[dict[str, Any]]) -> str:
    solved = sum(run["success"] >= SOLVED for run in runs)
    steps = ", ".join(f"{run['steps'] / 1000:.0f}k" for run in runs)
    rates = " | ".join(f"{mean(runs, key):.0%}" for key in ("success", "sampled", "likeliest"))
    return f"| {name} | {solved} of {len(runs)} | {steps} | {rates} |"


if __name__ == "__main__":
    benchmark = Benchmark("signals", __doc__, measure, parts=PARTS)
    for name, runs in benchmark.run([PARTS[part] for part in benchmark.parts], benchmark.seeds or range(5)).items():
        print(row(name, runs))
