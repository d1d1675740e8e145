"""PushT's planning test, as DINO-WM and LeWorldModel run it, and replayed demonstrations to learn from.

A task starts at a moment of a held-out human demonstration, and its goal is the scene some steps later. It succeeds if
at any step the pusher's and the block's positions together are within 20 of the goal's, and the angle within π/9.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pygame
import zarr
from gym_pusht.envs import PushTEnv
from harness import SHARED
from scipy.ndimage import gaussian_filter1d

DEMONSTRATIONS = SHARED / "pusht-human/pusht_cchi_v7_replay.zarr"
HELD_OUT = 20  # the last demonstrations, which give the tasks
FOR_TUNING = 10  # those before them, which gave the tasks on which the defaults were chosen
PASSES = 14
BLOCK = 5  # actions in one step of the model
SIDE = 64
ARENA = 512
MAX_GAP = 20
MAX_TURN = np.pi / 9


class Scene(PushTEnv):
    """gym-pusht's physics and drawing, without its costly reward, and shrunk without aliasing."""

    def __init__(self):
        super().__init__(obs_type="state", observation_width=SIDE, observation_height=SIDE)

    def place(self, state):
        """The angle comes first, since turning the block moves its origin."""
        self.reset(seed=0)
        self.agent.position = tuple(state[:2])
        self.agent.velocity = (0, 0)
        self.block.angle = state[4]
        self.block.position = tuple(state[2:4])
        self.space.step(self.dt)

    def observe(self):
        """The frame, the pusher's position and the block's pose, by their names in the data."""
        state = self.get_obs().astype(np.float32)
        block = np.array([*state[2:4], np.cos(state[4]), np.sin(state[4])])
        return {"image": self._render(), "agent": state[:2], "block": block}

    def has_reached(self, goal):
        state = self.get_obs()
        turn = (state[4] - goal[4] + np.pi) % (2 * np.pi) - np.pi
        return np.linalg.norm(state[:4] - goal[:4]) < MAX_GAP and abs(turn) < MAX_TURN

    def _get_coverage(self):
        return 0.0

    def _get_img(self, screen, width, height, render_action=False):
        pixels = np.frombuffer(pygame.image.tobytes(screen, "RGBX"), np.uint8).reshape(ARENA, ARENA, 4)
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)[..., :3].copy()


class Task(NamedTuple):
    start: np.ndarray
    goal: np.ndarray


def actions_of(block):
    return block.reshape(BLOCK, -1)


def demonstrations():
    """Each demonstration's states and actions."""
    store = zarr.open(DEMONSTRATIONS, mode="r")
    ends = store["meta/episode_ends"][:-1]
    return list(zip(np.split(store["data/state"][:], ends), np.split(store["data/action"][:], ends), strict=True))


def tasks(count, *, ahead=25, for_tuning=False):
    """Moments that are drawn evenly from all of the held-out demonstrations."""
    held_out = demonstrations()[-HELD_OUT - FOR_TUNING : -HELD_OUT] if for_tuning else demonstrations()[-HELD_OUT:]
    moments = [Task(states[t], states[t + ahead]) for states, _ in held_out for t in range(len(states) - ahead)]
    return [moments[index] for index in np.random.default_rng(0).choice(len(moments), count, replace=False)]


def varied(start, actions, random, *, turns):
    """A demonstration that is shifted, perhaps turned about the centre, and given smooth noise on its actions."""
    angle = random.uniform(0, 2 * np.pi) if turns else 0.0
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    shift = random.uniform(-25, 25, 2)

    def move(points, margin):
        return ((points - ARENA / 2) @ rotation + ARENA / 2 + shift).clip(margin, ARENA - margin)

    noise = gaussian_filter1d(random.standard_normal(actions.shape), sigma=2, axis=0)
    noise *= random.uniform(0, 20) / noise.std()
    return np.r_[move(start[:2], 20), move(start[2:4], 20), start[4] + angle], move(actions, 12) + noise


def replays(*, held_out=False, passes=PASSES):
    """Replay the demonstrations that give no tasks, or else the held-out ones. A row of `action` holds a block."""
    random = np.random.default_rng(0)
    scene = Scene()
    chosen = demonstrations()[-HELD_OUT:] if held_out else demonstrations()[: -HELD_OUT - FOR_TUNING]
    for turn in range(passes):
        for states, actions in chosen:
            first = random.integers(BLOCK)
            start, actions = varied(states[first], actions[first:], random, turns=turn % 2 == 1)
            blocks = actions[: len(actions) // BLOCK * BLOCK].clip(0, ARENA).reshape(-1, BLOCK, 2)
            scene.place(start)
            observations = [scene.observe()]
            for block in blocks:
                for action in block:
                    scene.step(action)
                observations.append(scene.observe())
            columns = {name: np.stack([seen[name] for seen in observations]) for name in observations[0]}
            yield columns | {"action": blocks.reshape(len(blocks), -1).astype(np.float32)}


def write_episodes(folder: Path):
    folder.mkdir(parents=True)
    for number, episode in enumerate(replays()):
        np.savez_compressed(folder / f"{number:04}.npz", **episode)
