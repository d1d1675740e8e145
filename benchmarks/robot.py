"""`--preset robot` on the arm of examples/robot_arm.py, alone and with 10 demonstrations, beside its PD controller.

The preset was tuned on the arm with seeds from 100 on, and never saw Reacher. The part "masks" counts illegal actions.
"""

import runpy
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from harness import EVALUATION_SEED, QUIET, Benchmark, Case, each, mean

from gambol.explore.noise_table import NOISES

ARM_FILE = Path(__file__).parent.parent / "examples/robot_arm.py"
ARM = "the arm"
DOORS = "locked doors"
EPISODES = 100
LOCKS = 1000  # different masks of `Doors`
MASKED = {"steps": 100_000, "envs": 32, "n_steps": 128, "n_epochs": 1, "batch_size": 512}

PARTS = {
    "demos": [Case("10 demonstrations, 5k steps", ARM, {"steps": 5000, "demos": 10}, EPISODES)],
    "alone": [Case("20k steps", ARM, {"steps": 20_000}, EPISODES)],
    "baselines": [Case(name, ARM, {"controller": name}, EPISODES) for name in ("PD controller", "standing still")],
    "held-out": [
        Case("Reacher, 10k steps", "Reacher-v5", {"steps": 10_000}, EPISODES),
        Case("Reacher, standing still", "Reacher-v5", {"controller": "standing still"}, EPISODES),
    ],
    "masks": [Case(f"masks, {noise}", DOORS, MASKED | {"noise": noise}, 0) for noise in NOISES],
}
SEEDS = {"demos": 5, "alone": 5}


class Doors(gymnasium.Env):
    """Locks a random half of its doors at each step. Trying a locked one pays, so that a policy is drawn to do it."""

    observation_space = gymnasium.spaces.Box(0, 1, (8,), np.float32)
    action_space = gymnasium.spaces.Discrete(8)

    def __init__(self, counts):
        self._counts = counts
        self._masks = np.random.default_rng(0).permuted(np.tile(np.arange(8) < 4, (LOCKS, 1)), axis=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._lock = int(self.np_random.integers(LOCKS))
        return self.action_masks().astype(np.float32), {}

    def step(self, action):
        is_illegal = not self.action_masks()[action]
        self._counts["steps"] += 1
        self._counts["illegal"] += is_illegal
        self._lock = (self._lock + 1) % LOCKS
        return self.action_masks().astype(np.float32), float(is_illegal), False, self._lock % 100 == 0, {}

    def action_masks(self):
        return self._masks[self._lock]


class ChangeMeter(gymnasium.Wrapper):
    """Keeps the largest change of an action, as a share of its range. An episode's first counts from 0."""

    largest = 0.0

    def reset(self, *, seed=None, options=None):
        self._last = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        change = np.abs(action.astype(float) - self._last) / (self.action_space.high - self.action_space.low)
        self.largest = max(self.largest, float(change.max()))
        self._last = action.astype(float)
        return self.env.step(action)


def play(controller, env, episodes):
    """The mean return and the success rate of a function from an observation to an action."""
    total = 0.0
    successes = 0
    for episode in range(episodes):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(controller(observation))
            total += reward
            is_over = terminated or truncated
        successes += info.get("is_success", False)
    return {"return": round(total / episodes, 2), "success": successes / episodes if "is_success" in info else None}


def measure(case, seed):
    import gambol

    options = dict(case.options)
    if case.env == DOORS:
        counts = {"steps": 0, "illegal": 0}
        gambol.train(lambda: Doors(counts), seed=seed, **QUIET | options)
        return counts

    arm = runpy.run_path(str(ARM_FILE))
    make_env = arm["make_env"] if case.env == ARM else lambda: gymnasium.make(case.env)
    env = ChangeMeter(make_env())
    if "controller" in options:
        at_rest = np.zeros(env.action_space.shape, np.float32)
        is_pd = options["controller"] == "PD controller"
        return play(arm["PDController"]() if is_pd else lambda _: at_rest, env, case.episodes)

    with tempfile.TemporaryDirectory() as folder:
        if "demos" in options:
            demos = Path(folder, "demos")
            episodes = options["demos"]
            gambol.record(
                arm["PDController"](), make_env, episodes=episodes, seed=seed, frames=False, out=demos, quiet=True
            )
            options["demos"] = demos
        agent = gambol.train(env, preset="robot", seed=seed, **QUIET | options)
    evaluation = gambol.evaluate(agent, make_env, episodes=case.episodes, seed=EVALUATION_SEED, envs=10)
    return {
        "return": round(evaluation["return_mean"], 2),
        "success": evaluation["success_rate"],
        "largest_change": round(env.largest, 7),
    }


if __name__ == "__main__":
    benchmark = Benchmark("robot", __doc__, measure, parts=PARTS)
    for part in benchmark.parts:
        for name, runs in benchmark.run(PARTS[part], benchmark.seeds or range(SEEDS.get(part, 1))).items():
            if part == "masks":
                print(f"| {name} | {runs[0]['steps']:,} | {runs[0]['illegal']} |", flush=True)
            else:
                success = "" if runs[0]["success"] is None else f"{mean(runs, 'success'):.0%}"
                print(f"| {name} | {mean(runs):.1f} | {success} | {each(runs)} |", flush=True)
