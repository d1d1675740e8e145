"""A small drawn task for the benchmarks of objects."""

import gymnasium as gym
import numpy as np
from PIL import Image

REACH = 2.0


class Chase(gym.Env):
    """A blue disc on a mottled floor earns the pixels by which it nears an orange square, which jumps when caught.

    Standing still or wandering earns 0, so returns can be compared as ratios.
    `colours` are the square's and the disc's.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, side=32, jumps=True, colours=((240, 140, 30), (30, 70, 220))):
        self._colours = colours
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space, self._side, self._jumps = gym.spaces.Box(-1, 1, (2,)), side, jumps
        mottle = np.random.default_rng(0).integers(90, 150, (8, 8, 3), np.uint8)
        self._floor = np.float32(Image.fromarray(mottle).resize((side, side), Image.BICUBIC))
        self._ys, self._xs = np.ogrid[:side, :side]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place, self._goal, self._steps = self._anywhere(), self._anywhere(), 0
        return self.render(), {}

    def step(self, action):
        before = np.linalg.norm(self._goal - self._place)
        self._place, self._steps = (self._place + REACH * action).clip(2, self._side - 3), self._steps + 1
        after = np.linalg.norm(self._goal - self._place)
        if after < 4 and self._jumps:
            self._goal = self._anywhere()
        return self.render(), before - after, False, self._steps == 50, {}

    def render(self):
        return self.draw_things(self._floor)

    def draw_things(self, floor):
        square = 3 - np.maximum(np.abs(self._xs - self._goal[0]), np.abs(self._ys - self._goal[1]))
        disc, frame = 3.5 - np.hypot(self._xs - self._place[0], self._ys - self._place[1]), np.float32(floor)
        for depth, colour in zip((square, disc), self._colours, strict=True):
            frame = frame + depth.clip(0, 1)[..., None] * (colour - frame)
        return frame.astype(np.uint8)

    def _anywhere(self):
        return self.np_random.uniform(3, self._side - 4, 2)
