"""Every part in one go: explore by curiosity, record, mine objects, train and tune a world model, and plan with it.

    python examples/whole_loop.py OUT [--scale 1]

The plan brakes a frictionless pendulum, from a picture of it hanging down. No step sees the env's reward.
It takes 11 minutes on one core, and needs the `video` extra.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from PIL import Image

from gambol.episodes import open_episodes

ENV = "Pendulum-v1"


def gambol(*words):
    print("\n$ gambol", *words, flush=True)
    subprocess.run([sys.executable, "-m", "gambol", *map(str, words)], check=True)


def distance_from_rest(episode):
    """After each step: least where the pendulum hangs straight down, and no torque's arrow is drawn."""
    return episode.states[1:, 0] + 0.05 * abs(episode.actions[:, 0])


def whole_loop(out, scale, gambol=gambol):
    def some(count, least=2):
        return max(least, round(scale * count))

    explorer, data, objects, world, tuned = (out / name for name in ("explorer", "data", "objects", "world", "tuned"))
    curious = "--signals", "curiosity", "extrinsic:strength=0", "--noise", "pink", "--final-episodes", 0
    gambol("train", ENV, *curious, "--steps", some(50_000), "--out", explorer)
    gambol("record", explorer, "--stochastic", "--steps", some(12_000, 200), "--out", data)
    gambol("objects", "mine", data, "--stride", 4, "--out", objects)
    pasting = ("--objects", objects, "--recolor")
    evaluation = ("--clips", some(256))
    gambol("world", "train", data, *pasting, "--steps", some(5000), *evaluation, "--out", world)
    gambol("world", "tune", world, "--steps", some(150), *evaluation, "--out", tuned)

    episode = min(open_episodes(data), key=lambda episode: distance_from_rest(episode).min())
    goal = out / "goal.png"
    Image.fromarray(episode.frames["image"][1 + distance_from_rest(episode).argmin()]).save(goal)
    gambol("world", "plan", tuned, ENV, "--goal", goal, "--steps", some(100), "--video", out / "plan.gif")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every budget")
    whole_loop(**vars(parser.parse_args()))
