"""PushT's kind of planning test in three dimensions: FetchPush, seen from across the table.

Its actions are speeds, and the arm sometimes hides the block. A noisy script pushes the block to random places. A task
starts at a moment of an episode that no model has seen, from which the script moved the block by at least 10 cm in
25 steps. It succeeds if at any step the block is within FetchPush's own 5 cm of where the script left it.
"""

import os
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LP_NUM_THREADS", "0")  # a software renderer then stays on this thread

import cv2
import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np
from harness import EVALUATION_SEED
from scripted import write_scripted_episodes

gymnasium.register_envs(gymnasium_robotics)

BLOCK = 5  # the env's steps for which one action of the model is held
EPISODES = 400
EPISODE_BLOCKS = 30
SIDE = 64
CENTRE = np.array([1.33, 0.75])
MAX_GAP = 0.05
LEAST_PUSH = 0.1
METRES_PER_ACTION = 0.16  # how far the gripper goes while an action of 1 is held
PUSHING_HEIGHT = 0.425
STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Scene:
    def __init__(self):
        self.env = gymnasium.make("FetchPush-v4").unwrapped
        model = self.env.model
        model.vis.quality.offsamples = 0
        model.vis.quality.shadowsize = 0
        model.site_rgba[:, 3] = 0  # FetchPush's own target plays no part
        model.geom_rgba[model.geom_bodyid == model.body("robot0:mocap").id, 3] = 0
        self._renderer = mujoco.Renderer(model, 2 * SIDE, 2 * SIDE)
        self._camera = mujoco.MjvCamera()
        self._camera.lookat[:] = [*CENTRE, 0.45]
        self._camera.distance = 0.75
        self._camera.azimuth = 180
        self._camera.elevation = -40
        self.env.reset(seed=0)

    @property
    def gripper(self):
        return self.env.data.site("robot0:grip").xpos.copy()

    @property
    def block(self):
        return self.env.data.site("object0").xpos.copy()

    def moment(self):
        state = np.empty(mujoco.mj_stateSize(self.env.model, STATE))
        mujoco.mj_getState(self.env.model, self.env.data, state, STATE)
        return Moment(state, self.block)

    def place(self, moment):
        mujoco.mj_setState(self.env.model, self.env.data, moment.state, STATE)
        mujoco.mj_forward(self.env.model, self.env.data)

    def step(self, action):
        self.env.step(np.r_[action, 0].astype(np.float32))

    def observe(self):
        self._renderer.update_scene(self.env.data, self._camera)
        image = cv2.resize(self._renderer.render(), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return {"image": image, "agent": self.gripper.astype(np.float32), "block": self.block[:2].astype(np.float32)}

    def has_reached(self, goal):
        return np.linalg.norm(self.block - goal.block) < MAX_GAP


class Moment(NamedTuple):
    state: np.ndarray
    block: np.ndarray


class Task(NamedTuple):
    start: Moment
    goal: Moment


def actions_of(block):
    """The scripted data holds one action for a block, and a loop's has five."""
    return np.broadcast_to(block.reshape(-1, 3), (BLOCK, 3))


def scripted_move(gripper, block, target):
    """Go around the block until it lies between the gripper and the target, and then push."""
    way = target - block
    here = gripper - block
    angle = np.arctan2(here[1], here[0])
    turn = (np.arctan2(-way[1], -way[0]) - angle + np.pi) % (2 * np.pi) - np.pi
    if abs(turn) < 0.45:
        return block + 0.015 * way / np.linalg.norm(way) - gripper
    angle += turn.clip(-1.1, 1.1)
    return block + 0.075 * np.array([np.cos(angle), np.sin(angle)]) - gripper


def scripted_episode(scene, seed):
    """Yields each action before the scene takes it. An episode ends early if the block nears the table's edge."""
    random = np.random.default_rng(seed)
    scene.env.reset(seed=seed)
    noise = random.uniform(0.002, 0.025)
    target = scene.block[:2]
    for _ in range(EPISODE_BLOCKS):
        if np.abs(scene.block[:2] - CENTRE).max() > 0.2:
            return
        while np.linalg.norm(target - scene.block[:2]) < 0.04:
            target = CENTRE + random.uniform(-0.14, 0.14, 2)
        move = scripted_move(scene.gripper[:2], scene.block[:2], target)
        move *= min(1, 0.09 / np.linalg.norm(move))
        move = np.r_[move, PUSHING_HEIGHT - scene.gripper[2]] + random.normal(0, noise, 3) * [1, 1, 0.2]
        action = (move / METRES_PER_ACTION).clip(-1, 1)
        yield action
        for own in actions_of(action):
            scene.step(own)


def tasks(count, *, ahead=25, for_tuning=False):
    """One task from each episode that has any."""
    scene = Scene()
    random = np.random.default_rng(0)
    seed = EVALUATION_SEED // 2 if for_tuning else EVALUATION_SEED
    found = []
    while len(found) < count:
        moments = [scene.moment() for _ in scripted_episode(scene, seed)]
        pairs = [Task(*pair) for pair in zip(moments, moments[ahead // BLOCK :], strict=False)]
        pairs = [pair for pair in pairs if np.linalg.norm(pair.goal.block - pair.start.block) >= LEAST_PUSH]
        if pairs:
            found.append(pairs[random.integers(len(pairs))])
        seed += 1
    return found


def write_episodes(folder: Path, episodes=EPISODES):
    write_scripted_episodes(folder, Scene(), scripted_episode, episodes=episodes, save=np.savez_compressed)
