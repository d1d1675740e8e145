"""An env that refuses a second open copy and logs every call to robot.log, and one with gauges."""

import json
import os
import signal
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import Counter

ROBOT = f"{__file__}:Robot"
GAUGES = f"{__file__}:Gauges"
PPO = {"envs": 1, "hidden": [8], "n_steps": 16, "n_epochs": 1, "steps": 96, "eval_episodes": 2, "final_episodes": 2}
SAC = {"algo": "sac", "hidden": [16], "critic_hidden": [16], "batch_size": 16, "learning_starts": 16, "steps": 96}
SAC |= {"eval_episodes": 2, "final_episodes": 2}


def calls(*names):
    """The logged calls of these names, or all."""
    entries = map(json.loads, Path("robot.log").read_text().splitlines())
    return [entry for entry in entries if not names or entry["call"] in names]


def lives():
    """The openings and closings, in order."""
    return [entry["call"] for entry in calls("open", "close")]


class Robot(gymnasium.Env):
    """Observes the number of its episode, its step in it, and a random goal. Pays minus the distance to the goal.

    At its `at`-th step in all it commits the `fault`, or with "reset", at the first reset from then on.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, length=7, fault=None, at=0, counts_episodes=True, render_mode=None):
        os.mkdir("port")  # raises while another copy is open
        self.length = length
        self.fault = fault
        self.at = at
        self.counts_episodes = counts_episodes
        self.render_mode = render_mode
        self.episode = 0
        self.total = 0
        self.log("open")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.fault == "reset" and self.total >= self.at:
            raise RuntimeError("homing failed")
        self.episode += 1
        self.t = 0
        self.goal = self.np_random.uniform(-1, 1)
        self.log("reset", seed=seed, goal=self.goal)
        return self.observe(), {}

    def step(self, action):
        assert self.t < self.length, "stepped after the end of an episode"
        self.t += 1
        self.total += 1
        fault = self.fault if self.total == self.at else None
        if fault == "raise":
            raise RuntimeError("the motor burnt out")
        reward = -abs(float(action[0]) - self.goal)
        self.log("step", episode=self.episode, t=self.t, action=float(action[0]), reward=reward)
        if fault == "stall":
            time.sleep(0.05)
        if fault in ("SIGINT", "SIGKILL"):
            os.kill(os.getpid(), signal.Signals[fault])
        return self.observe(), reward, False, self.t == self.length, {"t": self.t}

    def observe(self):
        return np.float32([self.episode * self.counts_episodes, self.t, self.goal])

    def render(self):
        if self.fault == "render" and self.total >= self.at:
            raise RuntimeError("the camera fell off")
        return np.full((16, 16, 3), 10 * self.t, np.uint8)

    def close(self):
        os.rmdir("port")  # raises if it is closed twice
        self.log("close")

    def log(self, call, **details):
        entry = {"call": call, "thread": threading.get_ident(), "time": time.perf_counter(), **details}
        with open("robot.log", "a") as file:
            print(json.dumps(entry), file=file)


class Gauges(Counter):
    """Episodes of 4 steps. "t" counts them from 1, and "bonus" comes only with the last."""

    def __init__(self):
        super().__init__(length=4)

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"t": 1000}

    def step(self, action):
        *result, _ = super().step(action)
        t = int(self.count[0])
        info = {"t": t, "motor": {"is_hot": t > 3}, "mode": "auto", "pose": np.zeros(3), "<b>$x^$": 1}
        return *result, info | ({"bonus": 7.5} if t == 4 else {})


def stored_steps(run="run"):
    """The (observation, action, next observation) of each step in a SAC run's replay files, oldest first."""
    from gambol.storage import read_tree

    rows = {}
    for path in sorted(Path(run, "checkpoints/replay").iterdir()):
        export = read_tree(path)
        columns = export["rows"]
        (observations,) = (column for name, column in columns.items() if "observation" in name)
        (actions,) = (column for name, column in columns.items() if "action" in name)
        rows |= dict(enumerate(zip(observations, actions, columns["has_step"], strict=True), int(export["starts"][0])))
    return [(seen, action, rows[place + 1][0]) for place, (seen, action, has_step) in rows.items() if has_step]


def check_steps_happened(steps):
    """Each stored step is one that the robot took, with the observation that followed it."""
    taken = {(entry["episode"], entry["t"]): entry["action"] for entry in calls("step")}
    for (episode, t, goal), action, following in steps:
        assert following.tolist() == [episode, t + 1, goal]
        assert abs(taken[episode, t + 1] - action[0]) < 1e-6
