"""How many actions are on time at 50 Hz while SAC learns beside them. Run it on an otherwise idle machine.

A seed takes 40 seconds. The parts:
  arm      the example arm on its own clock, which counts the ticks that got no command
  instant  the same arm with a `step` that returns at once, so that gambol keeps the time
  camera   the arm on its own clock with a camera of 64×64, which takes the torch path

Each run has the preset `robot`, and writes its metrics and checkpoints as any other does. Beside gambol's own count, a
wrapper on the env takes the time between each two actions.
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from harness import keep

import gambol

ARM = runpy.run_path(str(Path(__file__).parent.parent / "examples/robot_arm.py"))
RATE = 50
PARTS = ("arm", "instant", "camera")
SIDE = 64


class Stopwatch(gymnasium.Wrapper):
    """Keeps the milliseconds between the actions of an episode, and counts the ticks that the arm has missed."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.intervals: list[float] = []
        self.missed_ticks = 0
        self._last: float | None = None

    def reset(self, **arguments: Any) -> Any:
        self._last = None
        return self.env.reset(**arguments)

    def step(self, action: np.ndarray) -> Any:
        now = time.perf_counter()
        if self._last is not None:
            self.intervals.append(1000 * (now - self._last))
        self._last = now
        result = self.env.step(action)
        self.missed_ticks += result[-1]["missed_ticks"]
        return result


def with_camera(env: gymnasium.Env) -> gymnasium.Env:
    """Adds a picture of the joints' angles and of the goal, as a red and a green square."""

    def observe(state: np.ndarray) -> dict[str, np.ndarray]:
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        for channel, angles in enumerate((state[:2], state[4:])):
            x, y = np.clip((angles + 1) / 2 * SIDE, 0, SIDE - 4).astype(int)
            image[y : y + 4, x : x + 4, channel] = 255
        return {"image": image, "state": state}

    space = spaces.Dict(image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), state=env.observation_space)
    return gymnasium.wrappers.TransformObservation(env, observe, space)


def measure(part: str, seed: int, steps: int) -> dict[str, float]:
    stopwatch = Stopwatch(ARM["make_env"](real_time=part != "instant"))
    with tempfile.TemporaryDirectory() as folder:
        agent = gambol.train(
            with_camera(stopwatch) if part == "camera" else stopwatch,
            preset="robot",
            real_time=RATE,
            steps=steps,
            learning_starts=50,
            eval_every=steps // 2,
            eval_episodes=1,
            final_episodes=0,
            seed=seed,
            out=Path(folder, "run"),
            quiet=True,
        )
    intervals = np.array(stopwatch.intervals)
    keys = ("actions_on_time", "missed_deadlines", "worst_late_ms", "control_hz", "updates_per_step")
    figures = {key: agent.results[key] for key in keys} | {
        "updates_allowed": agent.options["updates_per_step"],
        "intervals_under_25_ms": np.mean(intervals <= 25),
        "interval_99_ms": np.percentile(intervals, 99),
        "missed_ticks": stopwatch.missed_ticks,
    }
    return {key: float(f"{value:.5g}") for key, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=["arm"], help=f"{', '.join(PARTS)}; arm if unset")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--steps", type=int, default=1600)
    flags = parser.parse_args()
    for part in flags.parts:
        if part not in PARTS:
            parser.error(f"unknown part {part}")
        shares = []
        for seed in flags.seeds:
            figures = measure(part, seed, flags.steps)
            keep("real_time", f"{part}, seed {seed}", figures)
            shares.append(figures["actions_on_time"])
        print(f"{part}: {np.mean(shares):.2%} of actions on time, and {min(shares):.2%} in the worst seed")
