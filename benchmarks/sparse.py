"""Steps until 80% of the last 100 training episodes succeed, on four tasks with a sparse reward.

Every row of a task is the same agent, with its preset, and differs only in its signal. That stands alone, without the
noise and the other defaults that come with it; signals.py measures those.
A run ends there or at the task's budget. Its policy is then evaluated, sampling and greedily, on other episodes.
"""

import statistics
from typing import Any

from harness import QUIET, Benchmark, Case, mean

MAZE = "PointMaze_Medium-v3"
BUDGETS = {
    "MiniGrid-DoorKey-8x8-v0": 300_000,
    "MiniGrid-MultiRoom-N4-S5-v1": 300_000,
    MAZE: 400_000,
    "MiniGrid-KeyCorridorS3R3-v0": 300_000,
}
ROWS = ("none", "curiosity", "rnd", "e3b")
WANTED, WINDOW = 0.8, 100


def options(task: str, signals: str) -> dict[str, Any]:
    episodic = {"env_kwargs": {"continuing_task": False}} if task == MAZE else {}
    alone = {"noise": "COLOR_0.5" if task == MAZE else "WHITE", "fade_signals": False, "first_visits": False}
    signals = signals.replace("e3b", "e3b:lifelong=false")
    return {"steps": BUDGETS[task], "signals": signals} | alone | episodic


def steps_to_success(case: Case, seed: int) -> dict[str, Any]:
    import gambol

    rates = []

    def until_solved(metrics: dict[str, float]) -> bool:
        # The first episodes to end are the short ones, which succeeded.
        has_window = metrics["time/episodes"] >= WINDOW
        rates.append(metrics["rollout/success_rate"] if has_window else 0.0)
        return rates[-1] < WANTED

    agent = gambol.train(case.env, seed=seed, callback=until_solved, **QUIET | case.options)
    greedy, sampled = (
        gambol.evaluate(agent, episodes=case.episodes, seed=case.evaluation_seed, stochastic=stochastic)["success_rate"]
        for stochastic in (False, True)
    )
    return {"steps": agent.steps if rates[-1] >= WANTED else None, "greedy": greedy, "sampled": sampled}


def thousands(steps: float | None) -> str:
    return "–" if steps in (None, float("inf")) else f"{steps / 1000:.0f}k"


if __name__ == "__main__":
    benchmark = Benchmark("sparse", __doc__, steps_to_success)
    for task in BUDGETS:
        cases = [Case(f"{task} {signals}", task, options(task, signals), 30) for signals in ROWS]
        if task == MAZE:
            strong = options(task, "curiosity:strength=1") | {"fade_signals": True}
            cases.append(Case(f"{task} curiosity at 1, fading", task, strong, 30))
        for case, runs in zip(cases, benchmark.run(cases, range(5)).values(), strict=True):
            median = statistics.median(run["steps"] or float("inf") for run in runs)
            each = ", ".join(thousands(run["steps"]) for run in runs)
            rates = f"{mean(runs, 'sampled'):.0%} | {mean(runs, 'greedy'):.0%}"
            print(f"| {case.name} | {thousands(median)} | {each} | {rates} |", flush=True)
    benchmark.finish()
