"""The object cache: mining, robustness, curiosity and cost. Each part adds to results/objects.json.

    python benchmarks/objects.py PART... [--work DIR]

Training pastes cars. The distractors are the robot's hand and can, which no training or tuning has seen.
"""

import contextlib
import io
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import harness
import numpy as np
import torch
from chase import Chase
from harness import EVALUATION_SEED, QUIET, SHARED
from PIL import Image, ImageDraw

import gambol
from gambol.cli import main
from gambol.episodes import open_episodes
from gambol.objects import Distractors, ObjectCache, PasteObjects, mine
from gambol.objects.observations import Paster
from gambol.objects.slivers import SliverFilter, thickness
from gambol.signals import Curiosity, Transitions
from gambol.world.stages.supervised import SupervisedStage

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import scenes

SEEDS, SHIFT = (0, 1, 2), 2
SOURCES = {"cars": [SHARED / "video/car-detection.mp4"], "robot": [SHARED / "lerobot-v2.1", "--stride", 3]}
POLICY = {"steps": 40_000, "frame_stack": 2, "gamma": 0.8, "noise": "white", "n_steps": 64, "batch_size": 128}
POLICY |= {"n_epochs": 3, "learning_rate": 1e-3, "image_features": 128}
WORLD = {"steps": 1500, "horizon": 3, "tokenizer_batch": 24, "validations": 2, "clips": 16, "threads": 1, "quiet": True}
keep = partial(harness.keep, "objects")


def mined(name):
    if not (out := WORK / name).exists():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["objects", "mine", *map(str, SOURCES[name]), "--out", str(out), "--quiet"]) == 0
    return out


def shapes():
    """Polygons of random plain colours, with the whole range of sizes and speeds."""
    cache, random = ObjectCache(500, seed=0), np.random.default_rng(0)
    while not cache.ready:
        angles, mask = np.sort(random.uniform(0, 2 * np.pi, random.integers(4, 12))), Image.new("L", (64, 64))
        radii = random.uniform(4, 15) * random.uniform(0.6, 1, len(angles))
        ImageDraw.Draw(mask).polygon((32 + radii * [np.cos(angles), np.sin(angles)]).T.ravel().tolist(), 255)
        cache.push(
            np.array(mask)[None, None], np.tile(random.random((1, 3, 1, 1)), (64, 64)), random.normal(0, 3, (1, 2))
        )
    return cache


def shifted(frames, random):
    """(..., H, W, 3), all moved by the same few pixels, with their edges repeated."""
    for axis, by in zip((-3, -2), random.integers(-SHIFT, SHIFT + 1, 2), strict=True):
        frames = frames.take(np.arange(frames.shape[axis]) + by, axis, mode="clip")
    return frames


def shift_observations(paster, observations):
    return {
        name: torch.from_numpy(np.stack([shifted(row, paster.random) for row in rows.numpy()]))
        for name, rows in observations.items()
    }


def augmentations():
    cars = {"objects": mined("cars")}
    return {"none": {}, "shifts": cars, "shapes": {"objects": shapes()}, "cache": cars}


def compare(kind, measure):
    for seed in SEEDS:
        for name, options in augmentations().items():
            if not (KEEP and f"{kind} {name} {seed}" in harness.kept("objects")):
                keep(f"{kind} {name} {seed}", measure(name, options, seed))


def policy(name, options, seed):
    """Shifts take the place of pasting, in the same consistency loss."""
    with patch.object(Paster, "__call__", shift_observations) if name == "shifts" else contextlib.nullcontext():
        agent = gambol.train(Chase, seed=seed, **POLICY | QUIET | options)
    return {
        label: round(
            gambol.evaluate(agent, Chase, episodes=100, seed=EVALUATION_SEED, distractors=them)["return_mean"], 1
        )
        for label, them in (("clean", None), ("distracted", mined("robot")))
    }


def recording(name, steps, seed):
    if not (out := WORK / name).exists():
        gambol.record(None, Chase(jumps=False), steps=steps, size=None, seed=seed, out=out, quiet=True)
    return out


def world(name, options, seed):
    """For shifts, each episode of the data is moved as a whole, since a world model must say where things are."""
    data = recording("chase", 20_000, 0)
    if name == "shifts":
        original, data, options, random = data, WORK / "chase-shifted", {}, np.random.default_rng(0)
        data.mkdir(exist_ok=True)
        for at, episode in enumerate(open_episodes(original)):
            np.savez(data / f"{at}.npz", image=shifted(episode.frames["image"], random), action=episode.actions)
    model, test = gambol.train_world(data, seed=seed, **WORLD | options), recording("chase-test", 3000, EVALUATION_SEED)
    found = gambol.evaluate_world(model, test, distractors=mined("robot"), clips=200, threads=1, quiet=True)
    figures = found["outside_distractors"] | {"whole frame": found["model"]["mae"]}
    return {key: float(f"{value:.3g}") for key, value in figures.items()}


def transitions(env, moves, count, seed):
    env.action_space.seed(seed)
    steps, (seen, _) = [], env.reset(seed=seed)
    for _ in range(count):
        after, _, _, is_over, _ = env.step(action := env.action_space.sample() * moves)
        steps.append((seen, action, after))
        seen = env.reset()[0] if is_over else after
    return Transitions(*(torch.from_numpy(np.stack(column)) for column in zip(*steps, strict=True)))


def curiosity():
    """Both sides learn from the same undisturbed steps. Rewards are multiples of the mean reward of training."""
    env, distracted = Chase(), PasteObjects(Chase(), mined("robot"))
    kinds = {"distractors move": (distracted, 0), "the agent moves": (env, 1), "nothing moves": (env, 0)}
    tests = {label: transitions(*kind, 1500, EVALUATION_SEED) for label, kind in kinds.items()}
    for seed in SEEDS:
        batches = [transitions(env, 1, 512, 100 * seed + at) for at in range(20)]
        for name in ("none", "cache"):
            signal = Curiosity(env.observation_space, env.action_space, seed=seed, epochs=2, batch_size=64)
            if name == "cache":
                signal.augment = Paster(env.observation_space, Distractors(ObjectCache.load(mined("cars"))), seed)
            for batch in batches * 6:
                signal.score(batch)
                losses = signal.update(batch)
            found = {label: signal.reward(batch).mean().item() / signal._mean for label, batch in tests.items()}
            found["inverse loss"] = losses["Losses/Curiosity Inverse Loss"]
            keep(f"curiosity {name} {seed}", {label: float(f"{value:.3g}") for label, value in found.items()})


def mining():
    kinds = {"plain": {}, "shadows": {"shadows": True}, "exposure": {"exposure": 0.12}, "noisy": {"noise": 6}}
    for name, options in (kinds | {"64×64": {"size": (64, 64)}}).items():
        found = []
        for seed in range(10, 20):
            frames, labels, motions = scenes.scene(seed, **options)
            mine(frames, cache := ObjectCache(min_size=1))
            found.append(scenes.compare(cache, labels, motions))
        ious, errors = map(np.concatenate, zip(*found, strict=True))
        figures = {"iou": ious.mean(), "motion_error": errors.mean(), "within_half": (errors < 0.5).mean()}
        keep(
            f"mining {name}", {"found": len(ious), "of": 460} | {key: round(float(x), 3) for key, x in figures.items()}
        )


def mined_without_and_with_the_filter(videos):
    """One pass fills both caches: the first with every moving part, the second with those that are no slivers."""
    everything, whole = (ObjectCache(10_000, min_size=1) for _ in range(2))
    verdicts, judge = [], SliverFilter.is_sliver

    def note_and_keep(*arguments):
        verdicts.append(judge(*arguments))
        return False

    with patch.object(SliverFilter, "is_sliver", note_and_keep):
        for frames in videos:
            mine(frames, everything)
    whole.add_sprites(sprite for sprite, dropped in zip(everything.sprites, verdicts, strict=True) if not dropped)
    return {"unfiltered": everything, "filtered": whole}


def is_thin(sprite):
    return thickness(cv2, sprite.rgba()[..., 3] > 0) <= 0.1 * min(sprite.frame)


def slivers():
    """Gives [slivers, all objects], without the filter and with it.

    In a rendered scene, a sliver has an IoU below 0.5. Real video has no true masks, so there every thin part counts.
    """
    bars = {"slow arm": (24, 8), "arm that half clears its place": (16, 12), "thin rod": (2, 30)}
    for name, (width, swing) in bars.items():
        counts = {"unfiltered": np.zeros(2, int), "filtered": np.zeros(2, int)}
        for seed in range(10, 15):
            frames, masks = scenes.swinging(seed, width, swing)
            for kind, cache in mined_without_and_with_the_filter([frames]).items():
                counts[kind] += (scenes.best_ious(cache, masks) < 0.5).sum(), len(cache)
        keep(f"slivers {name}", {kind: pair.tolist() for kind, pair in counts.items()})
    real = {
        "lerobot, stride 3": ("lerobot-v2.1", {"stride": 3}),
        "bair": ("bair", {}),
        "rt1": ("rt1", {}),
        "cars": ("video/car-detection.mp4", {}),
    }
    for name, (path, options) in real.items():
        data = open_episodes(SHARED / path, **options)
        caches = mined_without_and_with_the_filter(data.frames(index) for index in range(len(data)))
        keep(f"slivers {name}", {kind: [sum(map(is_thin, each.sprites)), len(each)] for kind, each in caches.items()})


def memory():
    """The video's cars, again and again until there are 500."""
    (film,) = open_episodes(SOURCES["cars"][0], size=(384, 832))[0].frames.values()
    mine(film, cache := ObjectCache(500, seed=0))
    while not cache.ready:
        cache.add_sprites(cache.sprites)
    cache.save(WORK / "500")
    keep("memory", {"megabytes": round(cache.nbytes / 1e6, 1), "file": round((WORK / "500").stat().st_size / 1e6, 1)})


@contextlib.contextmanager
def timed(owner, method, spent):
    def timing(*arguments):
        started, result = time.process_time(), original(*arguments)
        spent.append(time.process_time() - started)
        return result

    original = getattr(owner, method)
    with patch.object(owner, method, timing):
        yield


def cost():
    """CPU seconds from the second update to the last, as the least of three turns."""
    data = WORK / "chase-64"
    if not data.exists():
        gambol.record(None, Chase(64), steps=2000, out=data, quiet=True)
    jobs = {
        "policy": (partial(gambol.train, partial(Chase, 64), frame_stack=3, steps=3072, **QUIET), Paster, "__call__"),
        "world": (
            partial(gambol.train_world, data, steps=120, validations=1, clips=2, threads=1, quiet=True),
            SupervisedStage,
            "_paste",
        ),
    }
    for name, (job, *pasting) in jobs.items():
        turns = {"plain": [], "objects": []}
        for way in [*turns] * 3:
            marks, spent = [], []

            def mark(_, marks=marks, spent=spent):
                marks.append((time.process_time(), sum(spent)))

            with timed(*pasting, spent):
                job(callback=mark, **({"objects": mined("cars")} if way == "objects" else {}))
            turns[way].append(np.subtract(marks[-1], marks[0]).tolist())
        (plain, _), (whole, painting) = (min(each) for each in turns.values())
        keep(f"cost {name}", {"pasting": round(painting / plain, 3), "in all": round(whole / plain - 1, 3)})


PARTS = {"mining": mining, "slivers": slivers, "memory": memory, "cost": cost, "curiosity": curiosity}
PARTS |= {"policy": partial(compare, "policy", policy), "world": partial(compare, "world", world)}

if __name__ == "__main__":
    arguments = harness.chosen_parts(__doc__, PARTS, "benchmark-objects")
    WORK, KEEP = arguments.work, arguments.keep
    torch.set_num_threads(1)
    for part in arguments.parts:
        PARTS[part]()
