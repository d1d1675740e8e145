"""Planning with the control model. Each part adds to results/planning.json.

pusht, pusht-pixels, pusht-true   PushT's test: from pixels and the pusher's position, from pixels alone, from the state
fetch, fetch-true                 FetchPush from its camera, and from the true state
random                            each scene's tasks with random actions
pendulum                          a model of 5k steps of Pendulum's state: the planner, and a policy trained inside
speed                             imagined steps per second without decoding, beside the video model's

Data and models are kept in the work folder, and are not made again. Everything runs on one thread, and a budget counts
that thread's CPU time, so a busy machine changes little.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import harness
import numpy as np
import torch
from harness import EVALUATION_SEED, QUIET

import gambol
from gambol.episodes import open_episodes
from gambol.world import training
from gambol.world.sampling import GREEDY

ONE_THREAD = {"threads": 1, "quiet": True}
TASKS = 100
SPEED_ROWS = 256

keep = partial(harness.keep, "planning")


class Setup(NamedTuple):
    """What a model sees of a scene, and for how many minutes it learns."""

    scene: str
    state: tuple[str, ...]
    has_camera: bool
    minutes: float


SETUPS = {
    "pusht": Setup("pusht", state=("agent",), has_camera=True, minutes=5),
    "pusht-pixels": Setup("pusht", state=(), has_camera=True, minutes=5),
    "pusht-true": Setup("pusht", state=("agent", "block"), has_camera=False, minutes=2),
    "fetch": Setup("fetch", state=("agent",), has_camera=True, minutes=5),
    "fetch-true": Setup("fetch", state=("agent", "block"), has_camera=False, minutes=2),
}


def scene_module(name):
    return __import__(f"{name}_tasks")


def data(scene, work):
    folder = work / f"{scene}-data"
    if not folder.exists():
        scene_module(scene).write_episodes(folder)
    return folder


def trained(out, episodes, **options):
    if not out.exists():
        gambol.train_world(episodes, out=out, **{"kind": "control"} | ONE_THREAD | options)
    return gambol.load(out)


def inputs_of(world, observations):
    """The frames and the states of some observations, as the model takes them."""
    frames = np.stack([seen["image"] for seen in observations]) if world.cameras else None
    names = world.network.layout.state_names
    states = np.stack([np.concatenate([seen[name] for name in names]) for seen in observations]) if names else None
    return frames, states


def planned_blocks(world, observations, goal, *, steps, every, seed, **options):
    """Blocks of actions, planned anew after `every` of them. The caller appends what it observes after each."""
    frames, states = inputs_of(world, [goal])
    goal_frame = None if frames is None else frames[0]
    goal_state = None if states is None else states[0]
    last_action = None
    plan = []
    for step in range(steps):
        if step % every == 0:
            context, state = inputs_of(world, observations[-2:])
            plan = world.plan(
                context,
                goal_frame,
                state=state,
                goal_state=goal_state,
                steps=min(world.horizon, steps - step),
                last_action=last_action,
                guess=plan if len(plan) else None,
                seed=seed + step,
                **options,
            )
        last_action = plan[0]
        plan = plan[1:]
        yield last_action


def solves(module, scene, task, blocks_for):
    scene.place(task.goal)
    goal = scene.observe()
    scene.place(task.start)
    observations = [scene.observe()] * 2
    for block in blocks_for(observations, goal):
        for action in module.actions_of(block):
            scene.step(action)
            if scene.has_reached(task.goal):
                return True
        observations.append(scene.observe())
    return False


def success(world, module, *, count=TASKS, ahead=25, every=1, for_tuning=False, scene=None, **options):
    """The share of tasks that are solved within twice the steps that their goal lies ahead, and a task's CPU time."""
    scene = scene or module.Scene()
    tasks = module.tasks(count, ahead=ahead, for_tuning=for_tuning)
    steps = 2 * ahead // module.BLOCK
    start = time.process_time()
    solved = [
        solves(module, scene, task, partial(planned_blocks, world, steps=steps, every=every, seed=100 * n, **options))
        for n, task in enumerate(tasks)
    ]
    return {"success": np.mean(solved).item(), "seconds": round((time.process_time() - start) / count, 2)}


def errors(world):
    """The model's errors on held-out clips, as shares of those of repeating the last frame."""
    rows = gambol.evaluate_world(world, **ONE_THREAD)
    names = [name for name in ("roi_mae", "state_error") if rows["model"].get(name) is not None]
    return {name: round(rows["model"][name] / rows["repeat_last"][name], 3) for name in names}


def goals(name, work, seed):
    setup = SETUPS[name]
    module = scene_module(setup.scene)
    reading = {"state": list(setup.state) or None, "camera": "image" if setup.has_camera else "none"}
    world = trained(work / f"{name}-{seed}", data(setup.scene, work), minutes=setup.minutes, seed=seed, **reading)
    figures = {"minutes": setup.minutes, "errors": errors(world), "25 ahead": success(world, module)}
    if setup.scene == "pusht":
        figures["25 between plans"] = success(world, module, every=5)
    if setup.scene == "pusht" and setup.state:
        figures["75 ahead"] = success(world, module, ahead=75)
    keep(f"{name}, seed {seed}", figures)


def random_blocks(recorded, random, observations, goal):
    """As many blocks as a planner gets, each drawn from those of the training data."""
    yield from random.choice(recorded, 10)


def at_random(work, seed):
    figures = {}
    for name in ("pusht", "fetch", "clutter"):
        module = scene_module(name)
        scene = module.Scene()
        recorded = np.concatenate([np.load(file)["action"] for file in sorted(data(name, work).glob("*.npz"))[:200]])
        blocks_for = partial(random_blocks, recorded, np.random.default_rng(seed))
        figures[name] = np.mean([solves(module, scene, task, blocks_for) for task in module.tasks(TASKS)]).item()
    keep(f"random, seed {seed}", figures)


def pendulum(work, seed):
    """The 5,000 steps are of coloured noise. Neither the planner nor the policy gets any other from the real env."""
    env = "Pendulum-v1"
    episodes = work / f"pendulum-data-{seed}"
    if not episodes.exists():
        gambol.record(None, env, steps=5000, frames=False, seed=seed, out=episodes, quiet=True)
    world = trained(work / f"pendulum-{seed}", episodes, camera="none", state="observation", minutes=1, seed=seed)
    agent = gambol.train(world, steps=500_000, envs=64, seed=seed, **QUIET | {"vector": "auto"})
    players = {"planner": world, "policy": agent}
    returns = {
        name: round(gambol.evaluate(player, env, episodes=20, seed=EVALUATION_SEED)["return_mean"], 1)
        for name, player in players.items()
    }
    keep(f"pendulum, seed {seed}", returns)


@torch.no_grad()
def latent_steps(network, batch):
    moment = network.start(network.context_of(batch))
    actions = network.actions_of(batch)
    start = time.process_time()
    for action in actions.unbind(dim=1):
        moment = network.step(moment, action).moment
    return time.process_time() - start


@torch.no_grad()
def token_steps(network, batch):
    digits = network.tokenizer.encode(network.context_of(batch).frames)
    controls = network.controls(network.actions_of(batch), network.states_of(batch)[:, 1:])
    prefix = network.dynamics.start(digits)
    start = time.process_time()
    for step in range(network.options.horizon):
        hidden = network.dynamics.advance(prefix, digits[:, -2:], controls[:, step])
        digits = torch.cat([digits, network.dynamics.sample(hidden, digits[:, -1], GREEDY)[0][:, None]], dim=1)
    return time.process_time() - start


def speed(work, seed):
    """Each kind's best rate over several sizes of batch. Learning does not change it, so the models hardly learn."""
    episodes = data("clutter", work)
    clips = open_episodes(episodes, state="none").clips(7, quiet=True)
    rates = {}
    for kind, seconds in (("control", latent_steps), ("video", token_steps)):
        network = gambol.train_world(episodes, kind=kind, steps=2, clips=2, seed=seed, **ONE_THREAD).network
        batches = {rows: clips.take(np.arange(rows)) for rows in (SPEED_ROWS // 16, SPEED_ROWS // 4, SPEED_ROWS)}
        steps = network.options.horizon
        rates[kind] = round(max(rows * steps / seconds(network, batch) for rows, batch in [*batches.items()] * 3))
    keep("imagined steps per second", rates)


PARTS = {name: partial(goals, name) for name in SETUPS}
PARTS |= {"random": at_random, "pendulum": pendulum, "speed": speed}


def main(description, parts):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", metavar="PART", choices=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--work", type=Path, default=Path("runs/planning"), help="where data and models are kept")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    training.time = SimpleNamespace(monotonic=time.process_time)
    for part in arguments.parts:
        for seed in arguments.seeds:
            parts[part](arguments.work, seed)


if __name__ == "__main__":
    main(__doc__, PARTS)
