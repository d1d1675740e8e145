"""Check that this checkout trains the same weights as another one, bit for bit.

    git worktree add ../release COMMIT
    python benchmarks/parity.py ../release                  # every case
    python benchmarks/parity.py ../release 'ppo*' 'world*'  # some

Each checkout runs the same tiny seeded cases in one process, through the public API alone. The other checkout's
results are kept, for as long as its source, this file and the installed packages stay the same.
"""

import argparse
import fnmatch
import hashlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from safetensors.numpy import load_file

import gambol

CHECKOUT = Path(__file__).resolve().parent.parent
SIDE = 24
AGENT = {"steps": 192, "envs": 2, "n_steps": 32, "hidden": [8], "preset": "none", "vector": "sync", "seed": 1}
AGENT |= {"eval_every": 0, "final_episodes": 2, "eval_step_limit": 30, "quiet": True}
PPO = {"batch_size": 24, "n_epochs": 2}
IMAGES = PPO | {"image_features": 16}
WORLD = {"width": 32, "layers": 2, "attend_every": 2, "tokenizer_width": 32, "tokenizer_layers": 1, "tokens": 1}
WORLD |= {"horizon": 3, "batch_size": 2, "tokenizer_batch": 4}
WORLD_RUN = {"steps": 8, "clips": 2, "validations": 1, "threads": 1, "seed": 1, "quiet": True}

Digests = dict[str, str]


class Disc(gymnasium.Env):
    """A disc that actions push about. It earns its x, and its episode ends at the right wall or after 20 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str = "rgb_array") -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, SIDE, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(4, SIDE / 2, 2).astype(np.float32)
        self.steps = 0
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position = (self.position + 3 * action).clip(3, SIDE - 4).astype(np.float32)
        self.steps += 1
        x = float(self.position[0])
        return self.position.copy(), x / SIDE, x > SIDE - 5, self.steps >= 20, {}

    def render(self) -> np.ndarray:
        ys, xs = np.ogrid[:SIDE, :SIDE]
        cover = (4 - np.hypot(xs - self.position[0], ys - self.position[1])).clip(0, 1)[..., None]
        return (cover * [220, 40, 40] + (1 - cover) * [30, 60, 120]).astype(np.uint8)


def mixed_disc() -> gymnasium.Env:
    """The disc, with a continuous action for x and a discrete one for y."""
    space = spaces.Dict(x=spaces.Box(-2, 1, (1,), np.float32), y=spaces.Discrete(3, start=-1))
    return gymnasium.wrappers.TransformAction(Disc(), lambda action: np.array([action["x"][0], action["y"]]), space)


def digest(*arrays: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def agent_digests(agent: Any) -> Digests:
    return {key: str(agent.results[key]) for key in ("weights_sha256", "return_mean", "sampled_return_mean")}


def train(env: Any, **options: Any) -> Digests:
    return agent_digests(gambol.train(env, **AGENT | options))


def train_and_resume() -> Digests:
    gambol.train(Disc, out="resumed", **AGENT | PPO | {"noise": "pink", "signals": ["rnd"]})
    return agent_digests(gambol.resume("resumed", env=Disc, steps=320, quiet=True))


@cache
def recording() -> str:
    gambol.record(None, Disc, out="recording", steps=240, size=None, noise="pink", seed=1, quiet=True)
    return "recording"


def record() -> Digests:
    episodes = list(gambol.episodes.open_episodes(recording()))
    digests = {"frames": digest(*(episode.frames["image"] for episode in episodes))}
    for name in ("actions", "rewards", "states", "terminated"):
        digests[name] = digest(*(getattr(episode, name) for episode in episodes))
    return digests


def squares() -> Any:
    """A cache of moving squares in random colours."""
    import torch

    generator = torch.Generator().manual_seed(1)
    count = 32
    masks = torch.zeros(count, 1, SIDE, SIDE)
    masks[..., 8:16, 8:16] = 1
    images = torch.rand(count, 3, SIDE, SIDE, generator=generator)
    objects = gambol.objects.ObjectCache(seed=1, min_size=1)
    objects.push(masks, images, 1 + torch.rand(count, 2, generator=generator))
    return objects


def world_digests(world: Any) -> Digests:
    world.save("world.safetensors")
    return {name: digest(array) for name, array in load_file("world.safetensors").items() if "weights" in name}


@cache
def trained_world() -> Any:
    return gambol.train_world(recording(), **WORLD | WORLD_RUN)


def train_world(**options: Any) -> Digests:
    return world_digests(gambol.train_world(recording(), **WORLD | WORLD_RUN | options))


def tune_world(**options: Any) -> Digests:
    return world_digests(gambol.tune_world(trained_world(), group=3, **WORLD_RUN | {"steps": 3} | options))


def on_both_backends(name: str, env: Any, **options: Any) -> dict[str, Callable[[], Digests]]:
    return {f"{name}-{backend}": partial(train, env, backend=backend, **options) for backend in ("compiled", "torch")}


CASES: dict[str, Callable[[], Digests]] = {
    **on_both_backends("ppo", Disc, **PPO),
    **on_both_backends("ppo-discrete", "CartPole-v1", lr_schedule="linear", clip_range_vf=0.2, ent_coef=0.01, **PPO),
    **on_both_backends("a2c", Disc, algo="a2c"),
    **on_both_backends("prior", Disc, prior="RBF_1", window=8, noise="PERLIN_0.1", **PPO),
    "mixed-actions": partial(train, mixed_disc, **PPO),
    "full-std": partial(train, Disc, std="CONT_FULL", noise="white", action_rate_penalty=0.1, **PPO),
    "memory-lstm": partial(train, Disc, memory="lstm", memory_size=8, **PPO),
    "memory-gru": partial(train, "CartPole-v1", memory="gru", memory_size=8, algo="a2c"),
    "pixels": partial(train, Disc, pixels=True, image_size=16, **IMAGES),
    "minigrid": partial(train, "MiniGrid-DoorKey-5x5-v0", **IMAGES),
    "signal-curiosity": partial(train, Disc, signals=["curiosity"], **PPO),
    "signal-rnd": partial(train, Disc, signals=["rnd"], **PPO),
    "signal-e3b": partial(train, mixed_disc, signals=["e3b"], **PPO),
    "signal-gail": lambda: train(Disc, signals=[f"gail:demos={recording()}"], **PPO),
    "objects": lambda: train(Disc, pixels=True, image_size=SIDE, objects=squares(), **IMAGES),
    "resume": train_and_resume,
    "workers": partial(train, Disc, workers=2, signals=["rnd"], **PPO),
    "record": record,
    "world-train": lambda: world_digests(trained_world()),
    "world-train-sequential": partial(train_world, order="sequential"),
    "world-train-objects": lambda: train_world(objects=squares()),
    "world-tune": tune_world,
    "world-tune-global": partial(tune_world, reward="global", credit="rollout"),
}


def run_cases(checkout: Path, names: list[str], out: Path) -> None:
    """Run in a child process, whose working folder is empty. A case that raises is left out of the results."""
    if not Path(gambol.__file__).is_relative_to(checkout):
        raise SystemExit(f"Python imported {gambol.__file__}, which is not in {checkout}")
    logging.getLogger("gambol").setLevel(logging.ERROR)
    results = {}
    for name in names:
        try:
            results[name] = CASES[name]()
        except Exception:
            print(f"{name} failed in {checkout}:\n{traceback.format_exc()}", file=sys.stderr)
    out.write_text(json.dumps(results))
    print(f"{checkout}: {len(names)} cases in {time.process_time():.0f} CPU seconds, without workers' time")


def measure(checkout: Path, names: list[str]) -> dict[str, Digests]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results.json")
        command = [sys.executable, Path(__file__).resolve(), checkout, *names, "--results", out]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(checkout / "src")}, check=True)
        return json.loads(out.read_text())


def measure_or_recall(checkout: Path, names: list[str], folder: Path) -> dict[str, Digests]:
    sources = [path.read_bytes() for path in (Path(__file__), *sorted(checkout.glob("src/**/*.py")))]
    packages = sorted({f"{each.name} {each.version}" for each in metadata.distributions() if each.name != "gambol"})
    path = folder / f"{digest(*sources, *packages)[:16]}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if missing := [name for name in names if name not in results]:
        results |= measure(checkout, missing)
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results))
    return results


def verdict(ours: Digests | None, theirs: Digests | None) -> str:
    if not ours or not theirs:
        return "FAILED"
    keys = sorted(ours.keys() | theirs.keys())
    differing = [key for key in keys if ours.get(key) != theirs.get(key)]
    return f"DIFFERS in {len(differing)} of {len(keys)}: {', '.join(differing[:3])}" if differing else "same"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("cases", nargs="*", default=["*"], help=f"names or patterns of: {', '.join(CASES)}")
    parser.add_argument("--cache", type=Path, default=CHECKOUT / "runs/parity", help="where its results are kept")
    parser.add_argument("--results", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    other = arguments.other.resolve()
    if not (other / "src/gambol").is_dir():
        parser.error(f"{other} is not a checkout of gambol")
    for pattern in arguments.cases:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"no case matches {pattern}")
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.cases)]
    if arguments.results:
        run_cases(other, names, arguments.results)
        return 0

    theirs = measure_or_recall(other, names, arguments.cache)
    ours = measure(CHECKOUT, names)
    verdicts = {name: verdict(ours.get(name), theirs.get(name)) for name in names}
    for name, text in verdicts.items():
        print(f"{name:24}{text}")
    return 0 if set(verdicts.values()) == {"same"} else 1


if __name__ == "__main__":
    sys.exit(main())
