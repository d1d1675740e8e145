"""The world model: its errors, tuning, planning and speed. Each part adds to results/world.json.

    python benchmarks/world.py PART... [--work DIR]

Data and runs are kept in the work folder, and are not made again. Everything runs on one thread, and a budget counts
that thread's CPU time, so a busy machine changes little. PushT and Pendulum are evaluated on recordings of their own,
from a seed that nothing was chosen on.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import harness
import numpy as np
import torch
from harness import EVALUATION_SEED, QUIET, SHARED

import gambol
from gambol.config.world_resolve import resolve_evaluation
from gambol.episodes import open_episodes
from gambol.world import training
from gambol.world.data import clips_to_evaluate, open_for_model
from gambol.world.evaluation import WorldEvaluator
from gambol.world.imagination import imagine
from gambol.world.model import describe_source
from gambol.world.sampling import Sampler

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import pusht

LEROBOT = SHARED / "lerobot-v2.1"
ONE_THREAD = {"threads": 1, "quiet": True}
BASES = {"pusht": 15, "textured": 10, "lerobot": 1.5, "pendulum": 3}  # minutes of training
TUNING_MINUTES = {"pusht": 1, "textured": 1, "lerobot": 1 / 3}
_PLAIN = {"keep_motion": False}
_PUBLISHED = _PLAIN | {"credit": "rollout", "group": 16, "batch_size": 1}
WAYS = {
    "motion": _PLAIN,
    "global": _PLAIN | {"reward": "global"},
    "keep-motion": {},
    "motion-rollout": _PUBLISHED,
    "global-rollout": _PUBLISHED | {"reward": "global"},
}
_ALWAYS = ("motion", "global", "likelihood")
TUNINGS = {
    "pusht": (*_ALWAYS, "motion-rollout"),
    "textured": (*_ALWAYS, "motion-rollout", "global-rollout"),
    "lerobot": _ALWAYS,
}
FIGURES = ("mae", "roi_mae", "delta_loss", "psnr", "ssim", "repeated_frames", "motion_share")


keep = partial(harness.keep, "world")


def is_kept(name):
    return KEEP and name in harness.kept("world")


def data(name, for_evaluation=False):
    if name == "lerobot":
        return None if for_evaluation else LEROBOT
    out, seed = (
        WORK / (name + "-evaluation" * for_evaluation),
        EVALUATION_SEED if for_evaluation else name == "textured",
    )
    if not out.exists():
        options = {"out": out, "seed": int(seed), "quiet": True}
        if name == "pendulum":
            gambol.record(None, "Pendulum-v1", steps=4000 if for_evaluation else 20_000, **options)
        else:
            steps = 5000 if for_evaluation else 60_000
            gambol.record(pusht.walk(int(seed)), pusht.make(name == "textured"), steps=steps, **options)
    return out


def base(name, minutes=None):
    minutes = minutes or BASES[name]
    if not (out := WORK / f"{name}-{minutes}").exists():
        stride = 6 if name == "lerobot" else 1
        gambol.train_world(data(name), minutes=minutes, stride=stride, greedy="likeliest", out=out, **ONE_THREAD)
    return out


def evaluated(world, name, **options):
    found = gambol.evaluate_world(world, data(name, for_evaluation=True), clips=400, **ONE_THREAD, **options)
    rows = {row: figures for row, figures in found.items() if isinstance(figures, dict)}
    return {row: {key: float(f"{figures[key]:.4g}") for key in FIGURES} for row, figures in rows.items()}


def sampled(world, name, temperatures=(0, 1)):
    """Only the model's own rows, which takes a third of the time."""
    config = resolve_evaluation(data(name, for_evaluation=True), {"clips": 400}, describe_source(world))
    opened = open_for_model(config.data, world.network.layout, horizon=world.horizon, quiet=True)
    evaluator = WorldEvaluator(world.network, clips_to_evaluate(opened, world.provenance), config.metrics)
    rows = [evaluator.sampling(str(at), Sampler.seeded(0, temperature=at)) for at in temperatures]
    return {at: {key: float(f"{row[key]:.4g}") for key in FIGURES} for at, row in evaluator.measure(rows).items()}


def train(name, minutes=None):
    run = base(name, minutes)
    steps = json.loads((run / "summary.json").read_text())["results"]["steps"]
    keep(f"train {run.name}", {"steps": steps} | evaluated(run, name, report=WORK / f"{run.name}.html"))


def search():
    found = gambol.evaluate_world(base("pusht"), data("pusht", True), clips=100, search=16, **ONE_THREAD)
    keep(
        "search",
        {row: float(f"{figures['roi_mae']:.4g}") for row, figures in found.items() if isinstance(figures, dict)},
    )


def tune(name):
    """Each way of going on gets the same minutes from the same base."""
    run, budget = base(name), {"minutes": TUNING_MINUTES[name], "validations": 1, "clips": 48} | ONE_THREAD
    if not is_kept(f"tune {name} base"):
        keep(f"tune {name} base", sampled(gambol.load(run), name, (0, 0.25, 0.5, 0.75, 1)))
    for seed in (1, 2, 3):
        for way in TUNINGS[name]:
            if not is_kept(key := f"tune {name} {way} {seed}"):
                if way == "likelihood":
                    same = {"init": run, "tokenizer_share": 0, "learning_rate": 0.001}
                    world = gambol.train_world(data(name), seed=seed, **same, **budget)
                else:
                    world = gambol.tune_world(run, seed=seed, **WAYS[way], **budget)
                keep(key, {"steps": world.steps} | sampled(world, name))


def tune_longer():
    """With the default budget."""
    for way in ("motion", "keep-motion"):
        world = gambol.tune_world(base("pusht"), seed=1, clips=48, **WAYS[way], **ONE_THREAD)
        keep(f"tune pusht {way} 3 minutes", {"steps": world.steps} | sampled(world, "pusht"))


def block_moves(states):
    changes = np.abs(np.diff(states, axis=0))
    return (changes[:, 2:4].max(axis=1) > 0.5) | (
        np.minimum(changes[:, 4], 2 * np.pi - changes[:, 4] % (2 * np.pi)) > 0.01
    )


def collect():
    """The share of steps in which the block moves."""

    def share(folder):
        episodes = open_episodes(folder, camera="none")
        return round(float(np.concatenate([block_moves(episode.states) for episode in episodes]).mean()), 3)

    env, found = "gym_pusht/PushT-v0", {"scripted walk": share(data("pusht"))}
    for signal in ("noise", "curiosity", "e3b"):
        if not (out := WORK / f"collected-{signal}").exists():
            signals = ["extrinsic:strength=0", signal]
            agent = None if signal == "noise" else gambol.train(env, steps=60_000, signals=signals, **QUIET)
            gambol.record(agent, env, steps=6000, frames=False, stochastic=agent is not None, out=out, quiet=True)
        found[signal] = share(out)
    keep("collect", found)


def keypoints(state):
    """The agent, and the three ends of the T."""
    cos, sin = np.cos(state[4]), np.sin(state[4])
    return np.r_[[state[:2]], state[2:4] + np.array([[-60, 15], [60, 15], [0, 120]]) @ [[cos, sin], [-sin, cos]]]


def plan(minutes, tasks, name, **options):
    """From a recorded moment towards the frame 10 steps later, where the block has moved by 2 pixels or more."""
    world, env, distances = gambol.load(base("pusht", minutes)), pusht.make(), {}

    for number, episode in enumerate(open_episodes(WORK / name)):
        frames, states, random = episode.frames["image"], episode.states, np.random.default_rng(number)
        moved = [
            np.linalg.norm(keypoints(a) - keypoints(b), axis=1)[1:].mean()
            for a, b in zip(states, states[10:], strict=False)
        ]
        if not (starts := [at for at, far in enumerate(moved) if far >= 16 and at]):
            continue
        start, walk = random.choice(starts), pusht.walk(number)
        for way in ("planned", "uniform", "walk", "still"):
            state, _ = env.reset(seed=episode.seed)
            for action in episode.actions[:start]:
                state, *_ = env.step(action)
            np.testing.assert_allclose(state, states[start], atol=1e-3)
            seen, action, ahead = list(frames[start - 1 : start + 1]), None, []
            for step in range(10):
                if way == "planned" and step % 2 == 0:
                    known = {"last_action": action, "guess": ahead, "seed": step}
                    ahead = list(world.plan(seen[-2:], frames[start + 10], steps=10 - step, **known, **options))
                others = {"uniform": random.uniform(0, 512, 2), "walk": walk(state), "still": state[:2]}
                state, *_ = env.step(action := ahead.pop(0) if way == "planned" else others[way])
                seen.append(env.render())
            gaps = np.linalg.norm(keypoints(state) - keypoints(states[start + 10]), axis=1)
            distances.setdefault(way, []).append((gaps.mean(), gaps[0], gaps[1:].mean()))
        if len(distances["planned"]) == tasks:
            break
    means = {
        way: dict(zip(("all", "agent", "block"), np.mean(rows, 0).round(1).tolist(), strict=True))
        for way, rows in distances.items()
    }
    return {"tasks": len(distances["planned"])} | means


def speed():
    """Frames a second, as the best of five turns."""
    world, env = (
        gambol.load(base("pusht")),
        gym.make("gym_pusht/PushT-v0", obs_type="pixels", observation_width=64, observation_height=64),
    )
    env.reset(seed=0)
    batch = open_episodes(data("pusht", True), state="none").clips(7, quiet=True).take(np.arange(32) * 100)
    contexts, actions = batch.frames["image"][:, :2], batch.actions[:, 1:]
    runs = {
        "pusht renders": lambda: [env.unwrapped.get_obs() for _ in range(160)],
        "32 clips": lambda: world.predict(contexts, actions, temperature=1),
        "one clip": lambda: [world.predict(*pair, temperature=1) for pair in zip(contexts, actions, strict=True)],
    }
    sequential = gambol.train_world(data("pusht", True), order="sequential", steps=2, clips=2, **ONE_THREAD)
    few = open_episodes(data("pusht", True), state="none").clips(7, quiet=True).take([0, 100])
    given = world.network, world.network.context_of(few), world.network.actions_of(few)
    runs["2 groups of 16"] = lambda: imagine(*given, Sampler(temperature=1), copies=16)
    for order, model in (("parallel", world), ("sequential", sequential)):
        for is_cached in (True, False):
            runs[f"tokens, {order}, cache {is_cached}"] = lambda m=model, c=is_cached: sample_tokens(m.network, few, c)
    seconds = {name: [] for name in runs}
    for turn in range(5):
        for name, run in runs.items():
            if not turn or seconds[name][0] < 5:
                started = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - started)
    keep("speed", {name: round(160 / min(times), 1) for name, times in seconds.items()})


@torch.no_grad()
def sample_tokens(network, batch, is_cached):
    """Groups of 16, without decoding. Without the cache, each draw runs the transformer over all that came before."""
    dynamics, sampler, rows = (
        network.dynamics,
        Sampler(temperature=1),
        torch.arange(len(batch.starts)).repeat_interleave(16),
    )
    context = network.tokenizer.encode(network.context_of(batch).frames)
    controls = network.controls(network.actions_of(batch), network.states_of(batch)[:, 1:])
    digits = context[rows]
    for step in range(5):
        if is_cached and not step:
            hidden = dynamics.advance(prefix := dynamics.start(context), context, controls[:, 0])[rows]
            prefix = prefix.select(rows)
        elif is_cached:
            hidden = dynamics.advance(prefix, digits[:, -2:], controls[rows, step])
        else:
            for _ in range(1 if dynamics.sequencer is None else 64):
                hidden = dynamics.hidden(digits, controls[rows, : step + 1])[:, -1]
        digits = torch.cat([digits, dynamics.sample(hidden, digits[:, -1], sampler)[0][:, None]], dim=1)


def presets():
    """A few real steps of each, on the robot's episodes."""
    for preset, options in (
        ("tiny", {}),
        ("small", {}),
        ("base", {"batch_size": 1, "tokenizer_batch": 4, "accumulate": 2}),
    ):
        rows = []
        world = gambol.train_world(
            LEROBOT,
            preset=preset,
            stride=6,
            steps=6,
            tokenizer_share=0.5,
            validations=1,
            clips=2,
            callback=rows.append,
            **options | ONE_THREAD,
        )
        losses = [round(value, 3) for row in rows for name, value in row.items() if name.endswith("/loss")]
        weights = {
            part: sum(p.numel() for p in getattr(world.network, part).parameters())
            for part in ("tokenizer", "dynamics")
        }
        keep(
            f"preset {preset}",
            {"size": world.size, "losses": losses, "seconds": round(world.results["seconds"], 1)} | weights,
        )


PARTS = {
    "collect": collect,
    **{f"train-{name}": lambda name=name: train(name) for name in BASES},
    "train-long": lambda: train("pusht", 60),
    "search": search,
    **{f"tune-{name}": lambda name=name: tune(name) for name in TUNING_MINUTES},
    "tune-longer": tune_longer,
    "plan": lambda: keep("plan", plan(60, 30, data("pusht", for_evaluation=True).name)),
    "speed": speed,
    "presets": presets,
}

if __name__ == "__main__":
    arguments = harness.chosen_parts(__doc__, PARTS, "benchmark-world")
    WORK, KEEP = arguments.work, arguments.keep
    torch.set_num_threads(1)
    training.time = SimpleNamespace(monotonic=time.process_time)
    for part in arguments.parts:
        PARTS[part]()
