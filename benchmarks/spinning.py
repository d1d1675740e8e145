"""What curiosity pays for on DoorKey, where the view is partial, with and without first visits.

All rows take white noise and no fading. The figures are of the last training episodes of a short run.
"""

from statistics import fmean
from typing import Any

import gymnasium
from harness import QUIET, Benchmark, Case, mean

TASK = "MiniGrid-DoorKey-8x8-v0"
TURNS = (0, 1)  # MiniGrid's actions left and right
STEPS = 120_000
EPISODES = 16
CURIOSITY = {"signals": "curiosity", "noise": "WHITE", "fade_signals": False}
ROWS = {
    "no signal": {},
    "curiosity, paid at every step": CURIOSITY | {"first_visits": False},
    "curiosity, paid at first visits": CURIOSITY | {"first_visits": True},
}


class Tracks(gymnasium.Wrapper):
    """Adds each episode's share of turns, the number of cells that it entered and its success to `ended`."""

    def __init__(self, env: gymnasium.Env, ended: list[dict[str, float]]) -> None:
        super().__init__(env)
        self._ended = ended
        self._is_turn: list[bool] = []
        self._cells: set[tuple[int, ...]] = set()

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._is_turn.append(action in TURNS)
        self._cells.add(tuple(self.unwrapped.agent_pos))
        if terminated or truncated:
            self._ended.append({"turns": fmean(self._is_turn), "cells": len(self._cells), "success": terminated})
            self._is_turn.clear()
            self._cells.clear()
        return observation, reward, terminated, truncated, info


def measure(case: Case, seed: int) -> dict[str, float]:
    import gambol

    ended: list[dict[str, float]] = []
    gambol.train(case.env, seed=seed, wrappers=[lambda env: Tracks(env, ended)], **QUIET | case.options)
    return {key: round(mean(ended[-case.episodes :], key), 3) for key in ("turns", "cells", "success")}


if __name__ == "__main__":
    benchmark = Benchmark("spinning", __doc__, measure)
    cases = [Case(name, TASK, options | {"steps": STEPS}, EPISODES) for name, options in ROWS.items()]
    for name, runs in benchmark.run(cases, range(3)).items():
        print(f"| {name} | {mean(runs, 'turns'):.0%} | {mean(runs, 'cells'):.1f} | {mean(runs, 'success'):.0%} |")
    benchmark.finish()
