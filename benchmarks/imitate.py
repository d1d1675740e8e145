"""`gambol imitate` with its defaults, on the example arm, Pendulum, human demonstrations of PushT and LeRobot data.

The defaults were chosen on PushT and on the arm, with seeds from 100 on and other starts than these. Pendulum and the
LeRobot data had no part in that. Each result is kept as it comes, so --keep adds further --seeds to those in the file.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gym_pusht  # noqa: F401 (registers the env)
import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from harness import EVALUATION_SEED, SHARED, keep, kept

import gambol

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from robot_arm import PDController, make_env

NAME = "imitate"
EPISODES = 100
DEMONSTRATIONS = 30
PUSHT = SHARED / "pusht-human/pusht_cchi_v7_replay.zarr"
PUSHT_ENV = "gym_pusht/PushT-v0"

Figures = dict[str, Any]


def timed_imitation(data: Path, **options: Any) -> tuple[gambol.Agent, Figures]:
    """Train, and count all CPU time: reading the data, learning and validating."""
    started = time.process_time()
    agent = gambol.imitate(data, quiet=True, **options)
    figures = {name: value for name, value in agent.results.items() if name == "steps" or name.endswith("error")}
    return agent, figures | {"cpu_seconds": time.process_time() - started}


def play_pusht(agent: gambol.Agent, obs_type: str, *, episodes: int = EPISODES, seed: int = EVALUATION_SEED) -> Figures:
    """Diffusion Policy's score: the best reward within each episode of 300 steps. The episodes run side by side."""
    envs = [gymnasium.make(PUSHT_ENV, obs_type=obs_type) for _ in range(episodes)]
    space = envs[0].observation_space
    observations = [env.reset(seed=seed + index)[0] for index, env in enumerate(envs)]
    best = np.zeros(episodes)
    successes = np.zeros(episodes, bool)
    playing = np.ones(episodes, bool)
    state = None
    while playing.any():
        actions, state = agent.predict(concatenate(space, observations, create_empty_array(space, episodes)), state)
        for index in np.flatnonzero(playing):
            observations[index], reward, terminated, truncated, info = envs[index].step(actions[index])
            best[index] = max(best[index], reward)
            successes[index] = info["is_success"]
            playing[index] = not (terminated or truncated)
    return {"best_reward": best.mean(), "success_rate": successes.mean()}


def pusht_state(seed: int) -> Figures:
    agent, figures = timed_imitation(PUSHT, env=PUSHT_ENV, episodes=0, seed=seed)
    return figures | play_pusht(agent, "state")


def pusht_pixels(seed: int) -> Figures:
    """The frame and the pusher's position, which are the first two values of the data's state."""
    env = {"env": PUSHT_ENV, "env_kwargs": {"obs_type": "pixels_agent_pos"}, "episodes": 0}
    agent, figures = timed_imitation(PUSHT, state="state[0:2]", seed=seed, **env)
    return figures | play_pusht(agent, "pixels_agent_pos")


def demonstrators_return(act: Callable[[np.ndarray], np.ndarray], env: gymnasium.Env) -> float:
    """The mean return from the starts on which policies are measured."""
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
            is_over = terminated or truncated
    return total / EPISODES


def arm(seed: int) -> Figures:
    """Each seed has demonstrations of its own, and the policy is trained without the env."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "demos")
        gambol.record(PDController(), make_env, episodes=DEMONSTRATIONS, seed=seed, frames=False, out=data, quiet=True)
        agent, figures = timed_imitation(data, max_action_change=0.1, seed=seed)
    played = gambol.evaluate(agent, make_env, episodes=EPISODES, seed=EVALUATION_SEED, envs=EPISODES)
    outcome = {name: played[name] for name in ("return_mean", "success_rate", "jitter")}
    return figures | outcome | {"demonstrators_return": demonstrators_return(PDController(), make_env())}


def swing_up(observation: np.ndarray) -> np.ndarray:
    """Pump energy into a pendulum until it nears the top, and hold it there."""
    cosine, sine, speed = observation
    if cosine > 0.9:
        torque = -10 * np.arctan2(sine, cosine) - 2 * speed
    else:
        missing_energy = 15 * (1 - cosine) - speed**2 / 2
        torque = np.copysign(1, speed) * missing_energy
    return np.clip([torque], -2, 2).astype(np.float32)


def pendulum(seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "demos")
        gambol.record(swing_up, "Pendulum-v1", episodes=DEMONSTRATIONS, seed=seed, frames=False, out=data, quiet=True)
        agent, figures = timed_imitation(data, seed=seed)
    played = gambol.evaluate(agent, "Pendulum-v1", episodes=EPISODES, seed=EVALUATION_SEED, envs=EPISODES)
    teacher = demonstrators_return(swing_up, gymnasium.make("Pendulum-v1"))
    return figures | {"return_mean": played["return_mean"], "demonstrators_return": teacher}


def lerobot_state(seed: int) -> Figures:
    _, figures = timed_imitation(SHARED / "lerobot-v2.1", camera="none", seed=seed)
    return figures


def lerobot_camera(seed: int) -> Figures:
    _, figures = timed_imitation(SHARED / "lerobot-v2.1", seed=seed)
    return figures


# Each part's measurement, and its number of seeds.
PARTS: dict[str, tuple[Callable[[int], Figures], int]] = {
    "arm": (arm, 5),
    "pendulum": (pendulum, 3),
    "pusht-state": (pusht_state, 3),
    "pusht-pixels": (pusht_pixels, 3),
    "lerobot-state": (lerobot_state, 3),
    "lerobot-camera": (lerobot_camera, 3),
}


def summarize(part: str) -> None:
    runs = [figures for key, figures in kept(NAME).items() if key.startswith(f"{part}, ")]
    print(f"{part}, {len(runs)} seeds")
    for name in runs[0]:
        values = [figures[name] for figures in runs]
        print(f"  {name}: {statistics.fmean(values):.4g} ({', '.join(f'{value:.4g}' for value in values)})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
    parser.add_argument("--keep", action="store_true", help="measure only what the file lacks")
    flags = parser.parse_args()
    for part in flags.parts:
        measure, seeds = PARTS[part]
        for seed in flags.seeds or range(seeds):
            key = f"{part}, seed {seed}"
            if not (flags.keep and key in kept(NAME)):
                keep(NAME, key, {name: float(f"{value:.5g}") for name, value in measure(seed).items()})
        summarize(part)
