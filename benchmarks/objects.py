"""Mining: its accuracy on rendered scenes, its slivers, and a cache's size. Each part adds to results/objects.json."""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import harness
import numpy as np
import torch
from harness import SHARED

from gambol.episodes import open_episodes
from gambol.objects import ObjectCache, mine
from gambol.objects.slivers import SliverFilter, thickness

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import scenes

CARS = SHARED / "video/car-detection.mp4"
keep = partial(harness.keep, "objects")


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
    (film,) = open_episodes(CARS, size=(384, 832))[0].frames.values()
    mine(film, cache := ObjectCache(500, seed=0))
    while not cache.ready:
        cache.add_sprites(cache.sprites)
    cache.save(WORK / "500")
    keep("memory", {"megabytes": round(cache.nbytes / 1e6, 1), "file": round((WORK / "500").stat().st_size / 1e6, 1)})


PARTS = {"mining": mining, "slivers": slivers, "memory": memory}

if __name__ == "__main__":
    arguments = harness.chosen_parts(__doc__, PARTS, "benchmark-objects")
    WORK = arguments.work
    torch.set_num_threads(1)
    for part in arguments.parts:
        PARTS[part]()
