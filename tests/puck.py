"""A drawn env with known dynamics, its data, and small world models of it."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import gambol

SIDE, REACH = 24, 3
SMALL = {"width": 32, "layers": 2, "attend_every": 2, "tokenizer_width": 32, "tokenizer_layers": 1, "tokens": 1}
BRIEF = SMALL | {"steps": 6, "horizon": 3, "clips": 4, "batch_size": 2, "tokenizer_batch": 4, "validations": 1}


def draw(place, size=(SIDE, SIDE)):
    ys, xs = np.ogrid[: size[0], : size[1]]
    cover = (4 - np.hypot(xs - place[0], ys - place[1])).clip(0, 1)[..., None]
    return np.uint8(cover * [220, 40, 40] + (1 - cover) * [30, 60, 120])


def find(frame):
    """The puck's (x, y)."""
    weights = (frame[..., 0] - 80.0).clip(0)
    return np.array([weights.sum(axis=0), weights.sum(axis=1)]) @ np.arange(len(frame)) / max(weights.sum(), 1e-9)


class Puck(gymnasium.Env):
    """An action moves it by up to 3 pixels. The reward is its x over the side, and it may end at the right wall."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode="rgb_array", length=20, ends=False):
        self.render_mode, self._length, self._ends = render_mode, length, ends
        self.observation_space, self.action_space = spaces.Box(0, SIDE, (2,), np.float64), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self._steps = self.np_random.uniform(4, SIDE - 8, 2), 0
        return self.place.copy(), {}

    def step(self, action):
        self.place, self._steps = (self.place + REACH * np.asarray(action)).clip(3, SIDE - 4), self._steps + 1
        has_ended = bool(self._ends and self.place[0] > SIDE - 6)
        return self.place.copy(), self.place[0] / SIDE, has_ended, self._steps >= self._length, {}

    def render(self):
        return draw(self.place)


def record(out, steps=200, seed=0, **env):
    gambol.record(
        None, Puck(**env), out=out, steps=steps, size=None, noise="COLOR_0.5", noise_std=0.7, seed=seed, quiet=True
    )
    return out


def write(folder, episodes=6, length=9, size=(SIDE, SIDE), cameras=("image",), seed=0, **arrays):
    """Episodes of a puck at random places. Each of `arrays` is a function of a generator and a number of rows."""
    folder.mkdir()
    random = np.random.default_rng(seed)
    for episode in range(episodes):
        films = {name: [draw(random.uniform(0, size[::-1]), size) for _ in range(length)] for name in cameras}
        rows = {name: make(random, length - (name != "state")) for name, make in arrays.items()}
        np.savez(folder / f"{episode}.npz", **films, **rows)
    return folder


def floats(width):
    return lambda random, rows: random.normal(size=(rows, width))


def train(data, **options):
    return gambol.train_world(data, quiet=True, threads=1, **BRIEF | options)


def train_control(data, **options):
    small = {"width": 32, "layers": 1, "tokenizer_width": 16, "tokenizer_layers": 1, "points": 4}
    brief = small | {"steps": 6, "horizon": 3, "clips": 4, "batch_size": 16, "tokenizer_batch": 6, "validations": 1}
    return gambol.train_world(data, kind="control", quiet=True, threads=1, **brief | options)


def shaken(world, seed=0):
    """With every weight random, so that no path through it is idle."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weights in (each for each in world.network.parameters() if each.requires_grad):
            weights.add_(torch.randn(weights.shape, generator=generator) / max(4, weights[0].numel() ** 0.5))
    return world
