"""Robustness to distractors that training never saw. Each part adds to results/distractors.json.

planning-ROW   PushT's planning test, with distractors over all that the planner sees but its goal
policy-ROW     PPO from pixels, with distractors on the floor, under the task's own things
curiosity      curiosity's reward where only distractors move
cost           the share of a training step that pasting takes

The distractors are three at a time of a robot's hand and a can. A ROW says what training has: nothing, shifts (policy
only), shapes, cars, their mix, or as the ceiling, the test's own distractors.
"""

import contextlib
import io
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import gymnasium
import harness
import numpy as np
import pusht_tasks
import torch
from chase import Chase
from gymnasium import spaces
from harness import EVALUATION_SEED, QUIET, SHARED
from planning import ONE_THREAD, SETUPS, TASKS, data, main, solves, success, trained

import gambol
from gambol import cli
from gambol.objects import Distractors, ObjectCache, PasteObjects
from gambol.objects.observations import Paster
from gambol.objects.painting import draw
from gambol.signals import Curiosity, Transitions

SOURCES = {"cars": [SHARED / "video/car-detection.mp4"], "robot": [SHARED / "lerobot-v2.1", "--stride", 3]}
PLANNING_MINUTES = 4  # of going on with objects
POLICY = {"steps": 40_000, "frame_stack": 2, "gamma": 0.8, "noise": "white", "n_steps": 64, "batch_size": 128}
POLICY |= {"n_epochs": 3, "learning_rate": 1e-3, "image_features": 128}
COLOURS = ((220, 30, 200), (60, 220, 40))  # unlike the hand and the can, which would otherwise pass for the task's
LARGEST_SHIFT = 2
SEEN = spaces.Dict(image=spaces.Box(0, 255, (64, 64, 3), np.uint8), agent=spaces.Box(-np.inf, np.inf, (2,)))

keep = partial(harness.keep, "distractors")


def mined(name, work):
    out = work / f"{name}.objects"
    if not out.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(["objects", "mine", *map(str, SOURCES[name]), "--out", str(out), "--quiet"]) == 0
    return out


def pasting(row, work):
    """The options of training for a row."""
    return {
        "nothing": {},
        "shifts": {"objects": "shapes"},
        "shapes": {"objects": "shapes"},
        "cars": {"objects": mined("cars", work), "shape_share": 0},
        "mix": {"objects": mined("cars", work)},
        "ceiling": {"objects": mined("robot", work), "shape_share": 0},
    }[row]


class DistractedPushT(pusht_tasks.Scene):
    """A task places its goal and then its start. Only what is seen after the start has distractors."""

    def __init__(self, objects):
        super().__init__()
        self._distractors = Distractors(ObjectCache.load(objects))
        self._random = np.random.default_rng(0)
        self._placed = 0

    def place(self, state):
        super().place(state)
        self._placed += 1
        self._gliders = self._distractors.launch((pusht_tasks.SIDE,) * 2, self._random)
        self._time = 0

    def observe(self):
        seen = super().observe()
        if self._placed % 2 == 0:
            draw(self._gliders, seen["image"], self._time)
            self._time += 1
        return seen


def tracked_blocks(world, observations, goal, *, steps, seed):
    """As `planned_blocks`, by the controller of a planner that tracks."""
    env = SimpleNamespace(observation_space=SEEN, action_space=world.action_space)
    planner = world.planner(goal["image"], goal_state=goal["agent"], track=True)
    actor = planner.actor(env, "PushT", seed=seed, time_limit=steps)
    state = actor.initial_state(envs=1)
    for _ in range(steps):
        seen = {name: observations[-1][name] for name in SEEN}
        rows, state = actor.act(actor.viewer.observation_layout.stack([seen]), state)
        yield actor.viewer.action_layout.to_list(rows)[0]


def tracked_success(world, scene, *, for_tuning=False):
    solved = [
        solves(pusht_tasks, scene, task, partial(tracked_blocks, world, steps=10, seed=100 * number))
        for number, task in enumerate(pusht_tasks.tasks(TASKS, for_tuning=for_tuning))
    ]
    return np.mean(solved).item()


def planning(row, work, seed):
    """Every row goes on from the same model, which has learnt from clean frames, as in planning.py."""
    episodes = data("pusht", work)
    clean = work / f"pusht-{seed}"
    world = trained(clean, episodes, state=["agent"], minutes=SETUPS["pusht"].minutes, seed=seed)
    if row != "nothing":
        options = {"init": clean, "tokenizer_share": 0, "minutes": PLANNING_MINUTES, "seed": seed} | pasting(row, work)
        world = trained(work / f"pusht-{row}-{seed}", episodes, **options)
    scenes = {"clean": None, "distracted": DistractedPushT(mined("robot", work))}
    figures = {name: success(world, pusht_tasks, scene=scene)["success"] for name, scene in scenes.items()}
    if row != "nothing":
        figures["tracked"] = tracked_success(world, DistractedPushT(mined("robot", work)))
    if row == "mix":
        figures["tracked, clean"] = tracked_success(world, pusht_tasks.Scene())
    keep(f"planning {row}, seed {seed}", figures)


def chase(distractors=None):
    env = Chase(colours=COLOURS)
    if distractors is None:
        return env
    return gymnasium.wrappers.TransformObservation(PasteObjects(env, distractors), env.draw_things, None)


def shifted(paster, observations):
    """Takes the place of pasting: each row is moved by a few pixels, with its edges repeated."""

    def shift(frames):
        for axis, by in zip((-3, -2), paster.random.integers(-LARGEST_SHIFT, LARGEST_SHIFT + 1, 2), strict=True):
            frames = frames.take(np.arange(frames.shape[axis]) + by, axis, mode="clip")
        return frames

    return {name: torch.from_numpy(np.stack([*map(shift, rows.numpy())])) for name, rows in observations.items()}


def policy(row, work, seed):
    """The ceiling acts among the test's distractors. The other rows act on clean frames."""
    envs = {"clean": chase, "distracted": partial(chase, mined("robot", work))}
    env, options = (envs["distracted"], {}) if row == "ceiling" else (chase, pasting(row, work))
    with patch.object(Paster, "__call__", shifted) if row == "shifts" else contextlib.nullcontext():
        agent = gambol.train(env, seed=seed, **POLICY | QUIET | options)
    returns = {name: gambol.evaluate(agent, each, episodes=100, seed=EVALUATION_SEED) for name, each in envs.items()}
    keep(f"policy {row}, seed {seed}", {name: round(each["return_mean"], 1) for name, each in returns.items()})


def transitions(env, *, moves, count, seed):
    env.action_space.seed(seed)
    seen, _ = env.reset(seed=seed)
    steps = []
    for _ in range(count):
        action = env.action_space.sample() * moves
        after, _, _, is_over, _ = env.step(action)
        steps.append((seen, action, after))
        seen = env.reset()[0] if is_over else after
    return Transitions(*(torch.from_numpy(np.stack(column)) for column in zip(*steps, strict=True)))


def curiosity(work, seed):
    """Both sides learn from the same undisturbed steps. Rewards are shares of that where the agent moves."""
    env = chase()
    kinds = {"agent": (env, True), "distractors": (chase(mined("robot", work)), False), "nothing": (env, False)}
    tests = {
        name: transitions(each, moves=moves, count=1500, seed=EVALUATION_SEED) for name, (each, moves) in kinds.items()
    }
    batches = [transitions(env, moves=True, count=512, seed=100 * seed + number) for number in range(20)]
    for row in ("nothing", "mix"):
        signal = Curiosity(env.observation_space, env.action_space, seed=seed, epochs=2, batch_size=64)
        if row == "mix":
            objects = Distractors(ObjectCache.load(mined("cars", work)), shape_share=0.5)
            signal.augment = Paster(env.observation_space, objects, seed)
        for batch in batches * 6:
            signal.update(batch)
        rewards = {name: signal.reward(batch).mean().item() for name, batch in tests.items()}
        keep(f"curiosity {row}, seed {seed}", {name: round(rewards[name] / rewards["agent"], 3) for name in rewards})


def cost(work, seed):
    """Pasting's share of the CPU time between the first and the last update that paste."""
    objects = pasting("mix", work)
    control = {"kind": "control", "steps": 200, "tokenizer_share": 0.01, "validations": 1, "clips": 2} | ONE_THREAD
    jobs = {
        "policy": partial(gambol.train, partial(Chase, 64), frame_stack=3, steps=6144, **QUIET | objects),
        "control": partial(gambol.train_world, data("pusht", work), state=["agent"], **control | objects),
    }
    shares = {
        "policy": share_of_time(jobs["policy"], Paster, "__call__", tag="train/invariance_loss"),
        "control": share_of_time(jobs["control"], Distractors, "glide_over", tag="invariance/loss"),
    }
    keep("pasting's share of a step", shares)


def share_of_time(job, owner, method, *, tag):
    original = getattr(owner, method)
    spent = []
    marks = []

    def timing(*arguments, **keywords):
        started = time.process_time()
        result = original(*arguments, **keywords)
        spent.append(time.process_time() - started)
        return result

    def mark(metrics):
        if tag in metrics:
            marks.append((time.process_time(), sum(spent)))

    with patch.object(owner, method, timing):
        job(callback=mark)
    whole, within = np.subtract(marks[-1], marks[0]).tolist()
    return round(within / whole, 3)


ROWS = ("nothing", "shapes", "cars", "mix", "ceiling")
PARTS = {f"planning-{row}": partial(planning, row) for row in ROWS}
PARTS |= {f"policy-{row}": partial(policy, row) for row in (*ROWS, "shifts")}

if __name__ == "__main__":
    main(__doc__, PARTS | {"curiosity": curiosity, "cost": cost})
