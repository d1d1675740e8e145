"""PushT's kind of planning test with a small object and a busy background: a disc pushes a puck over a cluttered floor.

The puck covers 0.3% of a frame. The floor is strewn with shapes of its size, and the camera is noisy. A task starts at
a moment of an episode that no model has seen, from which a noisy script moved the puck by at least 8 pixels in
25 steps. It succeeds if at any step the puck is within 3 pixels of where the script left it.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import EVALUATION_SEED
from PIL import Image, ImageDraw
from scripted import write_scripted_episodes

BLOCK = 5  # the steps for which one action of the model is held
EPISODES = 600
EPISODE_BLOCKS = 30
SIDE = 64
PUSHER_RADIUS = 4
PUCK_RADIUS = 2
SPEED = 1.0  # pixels a step, at an action of 1
CAMERA_NOISE = 6  # of 255
SHAPES = 120
MAX_GAP = 3
LEAST_PUSH = 8
YS, XS = np.ogrid[:SIDE, :SIDE]


class Moment(NamedTuple):
    pusher: np.ndarray
    puck: np.ndarray


class Task(NamedTuple):
    start: Moment
    goal: Moment


def cluttered_floor():
    random = np.random.default_rng(0)
    floor = Image.fromarray(random.integers(60, 200, (8, 8, 3), np.uint8)).resize((4 * SIDE, 4 * SIDE), Image.BICUBIC)
    pen = ImageDraw.Draw(floor)
    for _ in range(SHAPES):
        circle = (*random.uniform(0, 4 * SIDE, 2), random.uniform(5, 14))
        pen.regular_polygon(circle, int(random.integers(3, 7)), fill=tuple(random.integers(0, 256, 3).tolist()))
    return np.float32(floor.reduce(4))


def cover(place, radius):
    """How much of each pixel a disc covers."""
    return (radius + 0.5 - np.hypot(XS - place[0], YS - place[1])).clip(0, 1)


class Scene:
    def __init__(self):
        self._floor = cluttered_floor()
        self._random = np.random.default_rng(0)

    def place(self, moment):
        self.moment = moment

    def step(self, action):
        pusher, puck = self.moment
        pusher = (pusher + SPEED * action).clip(PUSHER_RADIUS, SIDE - 1 - PUSHER_RADIUS)
        gap = np.linalg.norm(puck - pusher)
        if gap < PUSHER_RADIUS + PUCK_RADIUS:
            puck = pusher + (puck - pusher) * (PUSHER_RADIUS + PUCK_RADIUS) / gap
        self.moment = Moment(pusher, puck.clip(PUCK_RADIUS, SIDE - 1 - PUCK_RADIUS))

    def draw(self, moment):
        """A frame without the camera's noise."""
        frame = self._floor
        for place, radius, colour in zip(
            moment, (PUSHER_RADIUS, PUCK_RADIUS), ((30, 70, 220), (240, 140, 30)), strict=True
        ):
            frame = frame + cover(place, radius)[..., None] * (colour - frame)
        return frame

    def observe(self):
        frame = self.draw(self.moment) + self._random.normal(0, CAMERA_NOISE, self._floor.shape)
        pusher, puck = np.float32(self.moment)
        return {"image": frame.round().clip(0, 255).astype(np.uint8), "agent": pusher, "block": puck}

    def has_reached(self, goal):
        return np.linalg.norm(self.moment.puck - goal.puck) < MAX_GAP


def actions_of(block):
    """The scripted data holds one action for a block, and a loop's has five."""
    return np.broadcast_to(block.reshape(-1, 2), (BLOCK, 2))


def scripted_move(moment, target):
    """Go around the puck until it lies between the pusher and the target, and then push."""
    way = target - moment.puck
    here = moment.pusher - moment.puck
    angle = np.arctan2(here[1], here[0])
    turn = (np.arctan2(-way[1], -way[0]) - angle + np.pi) % (2 * np.pi) - np.pi
    if abs(turn) < 0.4:
        return -here - 2 * way / np.linalg.norm(way)
    angle += turn.clip(-1.1, 1.1)
    return 8 * np.array([np.cos(angle), np.sin(angle)]) - here


def random_start(random):
    puck = random.uniform(16, SIDE - 16, 2)
    heading = random.uniform(-np.pi, np.pi)
    return Moment(puck + 11 * np.array([np.cos(heading), np.sin(heading)]), puck)


def scripted_episode(scene, seed):
    """Yields each action before the scene takes it."""
    random = np.random.default_rng(seed)
    scene.place(random_start(random))
    noise = random.uniform(0.1, 1.5)
    target = scene.moment.puck
    for _ in range(EPISODE_BLOCKS):
        while np.linalg.norm(target - scene.moment.puck) < 4:
            target = random.uniform(14, SIDE - 14, 2)
        action = ((scripted_move(scene.moment, target) + random.normal(0, noise, 2)) / (BLOCK * SPEED)).clip(-1, 1)
        yield action
        for own in actions_of(action):
            scene.step(own)


def pushes(count, *, blocks, for_tuning=False):
    """From each episode that has any, one stretch of moments in which the puck moves far enough, and its actions.

    Each stretch starts one moment early, as a model's context does.
    """
    scene = Scene()
    random = np.random.default_rng(0)
    seed = EVALUATION_SEED // 2 if for_tuning else EVALUATION_SEED
    found = []
    while len(found) < count:
        moments, actions = zip(*((scene.moment, action) for action in scripted_episode(scene, seed)), strict=True)
        starts = [
            start
            for start in range(1, len(moments) - blocks)
            if np.linalg.norm(moments[start + blocks].puck - moments[start].puck) >= LEAST_PUSH
        ]
        if starts:
            start = random.choice(starts)
            found.append((moments[start - 1 : start + blocks + 1], np.float32(actions[start : start + blocks])))
        seed += 1
    return found


def tasks(count, *, ahead=25, for_tuning=False):
    return [Task(moments[1], moments[-1]) for moments, _ in pushes(count, blocks=ahead // BLOCK, for_tuning=for_tuning)]


def puck_error(world, count=200, *, for_tuning=False):
    """The error of predicted frames where the puck is or was at the context's end, as a share of that of repeating."""
    scene = Scene()
    errors = np.zeros(2)
    for moments, actions in pushes(count, blocks=world.horizon, for_tuning=for_tuning):
        context = []
        for moment in moments[:2]:
            scene.place(moment)
            context.append(scene.observe()["image"])
        for predicted, moment in zip(world.predict(np.stack(context), actions), moments[2:], strict=True):
            weights = np.maximum(cover(moment.puck, PUCK_RADIUS), cover(moments[1].puck, PUCK_RADIUS))[..., None]
            errors += [(weights * np.abs(frame - scene.draw(moment))).sum() for frame in (predicted, context[-1])]
    return round(errors[0] / errors[1], 3)


def write_episodes(folder: Path, episodes=EPISODES):
    write_scripted_episodes(folder, Scene(), scripted_episode, episodes=episodes, save=np.savez)
