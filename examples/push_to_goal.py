"""Learn from a camera how a block moves, and push it to where a picture shows it. `make demo-world` runs this.

    python examples/push_to_goal.py record data/pushes
    gambol world train data/pushes --kind control --state observation --minutes 6 --out runs/pushes
    python examples/push_to_goal.py plan runs/pushes --video plans.gif

The model gets frames, the pusher's position and the actions of a script that pokes the block at random. It is never
told where the block is. The physics are gym-pusht's.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gym_pusht.envs import PushTEnv
from PIL import Image, ImageDraw

import gambol

ARENA = 512
SIDE = 64  # of the camera's frames
FILM_SIDE = 256
HOLD = 5  # PushT's steps for which one action is held, so that things move visibly between frames
OUTLINE = np.array([(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)])
PUSHER_RADIUS = 15
STRIDE = 60  # the farthest that the script moves in one step
EPISODE_STEPS = 30
GOAL_STEPS = 5  # how many steps the script takes from a task's start to its goal
BUDGET = 2 * GOAL_STEPS
MAX_GAP = 20
MAX_TURN = np.pi / 9
FIRST_TASK_SEED = 1_000_000


def corners(state: np.ndarray) -> np.ndarray:
    """The block's corners. A state is the pusher's position, the block's position and the block's angle."""
    cos = np.cos(state[4])
    sin = np.sin(state[4])
    return state[2:4] + OUTLINE @ [[cos, sin], [-sin, cos]]


def draw(state: np.ndarray, side: int, goal: np.ndarray | None = None) -> np.ndarray:
    picture = Image.new("RGB", (ARENA, ARENA), "white")
    pen = ImageDraw.Draw(picture)
    layers = [] if goal is None else [(goal, "palegreen", "palegreen")]
    for shown, block_colour, pusher_colour in [*layers, (state, "slategrey", "royalblue")]:
        pen.polygon(corners(shown).ravel().tolist(), fill=block_colour)
        pen.ellipse([*shown[:2] - PUSHER_RADIUS, *shown[:2] + PUSHER_RADIUS], fill=pusher_colour)
    return np.array(picture.reduce(ARENA // side))


def is_near(state: np.ndarray, goal: np.ndarray, *, with_pusher: bool = True) -> bool:
    """The test of success that DINO-WM and LeWorldModel use on PushT."""
    positions = slice(0 if with_pusher else 2, 4)
    turn = (state[4] - goal[4] + np.pi) % (2 * np.pi) - np.pi
    return bool(np.linalg.norm((state - goal)[positions]) < MAX_GAP and abs(turn) < MAX_TURN)


class Physics(PushTEnv):
    """PushT without its own reward, which would take half of a step's time."""

    def _get_coverage(self) -> float:
        return 0.0


class Table(gym.Env):
    """An action is the place that the pusher heads for. The observation is the pusher's position, and nothing else.

    With a `goal`, an episode succeeds as soon as the state is near it.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(0, ARENA, (2,))

    def __init__(self, goal: np.ndarray | None = None) -> None:
        self._physics = Physics(obs_type="state")
        self._goal = goal
        self._time_limit = HOLD * (EPISODE_STEPS if goal is None else BUDGET)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        """The pusher starts beside the block."""
        super().reset(seed=seed)
        random = self.np_random
        start = np.r_[0, 0, random.uniform(160, ARENA - 160, 2), random.uniform(-np.pi, np.pi)]
        placed, _ = self._physics.reset(options={"reset_to_state": start})
        heading = random.uniform(-np.pi, np.pi)
        start[:2] = corners(placed).mean(axis=0) + 100 * np.array([np.cos(heading), np.sin(heading)])
        self.states = [self._physics.reset(options={"reset_to_state": start})[0]]
        return self.states[-1][:2].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        for _ in range(HOLD):
            state, *_ = self._physics.step(action.tolist())
            self.states.append(state)
            is_success = self._goal is not None and is_near(state, self._goal)
            if is_success:
                break
        is_over = len(self.states) > self._time_limit
        return state[:2].astype(np.float32), float(is_success), is_success, is_over, {"is_success": is_success}

    def render(self) -> np.ndarray:
        return draw(self.states[-1], SIDE)


def poking(table: Table, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """A script that heads for random places on and around the block, and keeps each for a few steps."""
    random = np.random.default_rng(seed)
    offset = random.normal(0, 60, 2)

    def act(pusher: np.ndarray) -> np.ndarray:
        if random.random() < 0.4:
            offset[:] = random.normal(0, 60, 2)
        way = corners(table.states[-1]).mean(axis=0) + offset - pusher
        way *= min(1, random.uniform(0.3, 1) * STRIDE / np.linalg.norm(way))
        return (pusher + way).clip(60, ARENA - 60).astype(np.float32)

    return act


class Task(NamedTuple):
    seed: int
    goal: np.ndarray


def tasks(first_seed: int) -> Iterator[Task]:
    """A goal is where the script gets to. Seeds are taken in order, but for those in which the block needs no push."""
    table = Table()
    for seed in itertools.count(first_seed):
        pusher, _ = table.reset(seed=seed)
        act = poking(table, seed)
        for _ in range(GOAL_STEPS):
            pusher, *_ = table.step(act(pusher))
        if not is_near(table.states[0], table.states[-1], with_pusher=False):
            yield Task(seed, table.states[-1])


def record(flags: argparse.Namespace) -> None:
    table = Table()
    print(gambol.record(poking(table, flags.seed), table, steps=flags.steps, seed=flags.seed, out=flags.out))


def plan(flags: argparse.Namespace) -> None:
    world = gambol.load(flags.model)
    film = []
    successes = 0
    for seed, goal in itertools.islice(tasks(flags.seed), flags.tasks):
        table = Table(goal)
        planner = world.planner(draw(goal, SIDE), goal_state=goal[:2])
        successes += gambol.evaluate(planner, table, episodes=1, seed=seed)["success_rate"]
        frames = [draw(state, FILM_SIDE, goal) for state in table.states]
        film += frames[:1] * 5 + frames + frames[-1:] * 10
    if flags.video:
        first, *others = map(Image.fromarray, film)
        first.save(flags.video, save_all=True, append_images=others, duration=70, loop=0)
    print(f"The block and the pusher reached their goal in {successes:.0f} of {flags.tasks} tasks.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    recording = commands.add_parser("record", help="record the script's pokes")
    recording.add_argument("out")
    recording.add_argument("--steps", type=int, default=20_000)
    recording.add_argument("--seed", type=int, default=0)
    recording.set_defaults(command=record)
    planning = commands.add_parser("plan", help="plan towards goals that the model has never seen")
    planning.add_argument("model")
    planning.add_argument("--tasks", type=int, default=20)
    planning.add_argument("--seed", type=int, default=FIRST_TASK_SEED)
    planning.add_argument("--video", help="film every task into this .gif file, with its goal in green")
    planning.set_defaults(command=plan)
    arguments = parser.parse_args()
    arguments.command(arguments)
