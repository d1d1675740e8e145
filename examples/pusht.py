"""PushT for a world model: an env that draws clean 64×64 frames, and a walk that keeps the block moving.

    python examples/pusht.py data/pusht --steps 60000

Noise alone seldom touches the block, and a model cannot learn what its data never shows.
"""

import argparse

import gym_pusht  # noqa: F401 (registers the env)
import gymnasium as gym
import numpy as np
from PIL import Image

import gambol

ARENA = 512
SIDE = 64


class PushT(gym.Wrapper):
    """Observes (agent x, y, block x, y, angle). PushT's own `render` marks the last action, so this draws without.

    With `textured`, each episode has a floor of its own, and each frame has a camera's noise.
    """

    def __init__(self, textured: bool) -> None:
        size = {"observation_width": ARENA, "observation_height": ARENA}
        super().__init__(gym.make("gym_pusht/PushT-v0", obs_type="pixels", max_episode_steps=100, **size))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)
        self._textured = textured

    def reset(self, *, seed=None, options=None):
        self._picture, info = self.env.reset(seed=seed, options=options)
        self._random = np.random.default_rng(seed)
        layers = (self._random.integers(140, 256, (cells, cells, 3), np.uint8) for cells in (4, 24))
        self._floor = np.mean([Image.fromarray(a).resize((SIDE, SIDE), Image.BICUBIC) for a in layers], axis=0)
        return np.r_[info["pos_agent"], info["block_pose"]], info

    def step(self, action):
        self._picture, *outcome, info = self.env.step(action)
        return np.r_[info["pos_agent"], info["block_pose"]], *outcome, info

    def render(self):
        frame = np.array(Image.fromarray(self._picture).reduce(ARENA // SIDE))
        if not self._textured:
            return frame
        floor_share = np.array(Image.fromarray(self._picture[..., 0] == 255).convert("L").reduce(ARENA // SIDE)) / 255
        frame = frame + floor_share[..., None] * (self._floor - 255) + self._random.normal(0, 5, frame.shape)
        return frame.round().clip(0, 255).astype(np.uint8)


def make(textured: bool = False) -> gym.Env:
    return PushT(textured)


def block_centre(observation: np.ndarray) -> np.ndarray:
    """The pose gives the middle of the T's top edge, and its centre of mass lies 45 units down the stem."""
    return observation[2:4] + 45 * np.array([-np.sin(observation[4]), np.cos(observation[4])])


def walk(seed: int):
    """Aims a little ahead of the agent, along a heading that wanders and drifts towards the block."""
    random = np.random.default_rng(seed)
    lead = np.zeros(2)

    def act(observation: np.ndarray) -> np.ndarray:
        way = block_centre(observation) - observation[:2]
        lead[:] = 0.85 * lead + 6 * way / (np.linalg.norm(way) + 1) + 16 * random.standard_normal(2)
        return (observation[:2] + lead).clip(20, ARENA - 20).astype(np.float32)

    return act


def draw_goal(env: gym.Env, seed: int, steps: int = 12) -> np.ndarray:
    """Where the walk has got to from the start that `seed` gives."""
    observation, _ = env.reset(seed=seed)
    act = walk(seed)
    for _ in range(steps):
        observation, *_ = env.step(act(observation))
    return env.render()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--textured", action="store_true")
    parser.add_argument("--goal", help="also save a picture to plan towards, from the start of seed 1002")
    flags = parser.parse_args()
    env = make(flags.textured)
    print(gambol.record(walk(flags.seed), env, steps=flags.steps, seed=flags.seed, out=flags.out))
    if flags.goal:
        Image.fromarray(draw_goal(env, 1002)).save(flags.goal)
