"""The motion reward on real videos, and its speed. Run it on a quiet machine, with the test tools installed.

For each clip, one prediction freezes what moves, and another has the same whole-frame error, spread over the
background as a shift of brightness or as noise. The reward should prefer the second.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import save

from gambol.episodes import open_episodes
from gambol.motion import MotionReward, motion_regions

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from lpips_weights import write_backbone

CPU_SIZE, CLIPS = (96, 128), 8


def as_tensor(frames: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(frames).movedim(-1, -3) / 255


def prefers_spread(reward: MotionReward, video: torch.Tensor, is_noise: bool, equal: str) -> bool:
    """The background's error is found by bisection, such that the component `equal` is the frozen prediction's."""
    previous, truth = video[0], video[1:]
    masks = motion_regions(truth, previous).masks
    frozen = reward.components(torch.where(masks, previous, truth)[None], truth, previous)
    signs = torch.randint(2, truth.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1 if is_noise else 1
    low, high = 0.0, 0.5
    for _ in range(14):
        size = (low + high) / 2
        spread = reward.components((truth + size * signs * ~masks).clamp(0, 1)[None], truth, previous)
        low, high = (size, high) if spread[equal].mean() < frozen[equal].mean() else (low, size)
    return bool(reward.combine(spread) > reward.combine(frozen))


def preferences(path: str, rewards: dict[str, MotionReward]) -> dict[str, Any]:
    """How many clips of four frames, five a second, in which each reward prefers each spread error."""
    fps = open_episodes(path).fps or 5
    data = open_episodes(path, size=CPU_SIZE, stride=max(1, round(fps / 5)))
    clips = data.clips(4, quiet=True)
    videos = as_tensor(clips.take(range(0, len(clips), 2)).frames[data.cameras[0]])
    moving = [video for video in videos if not motion_regions(video[1:], video[0]).fallback.any()]
    chosen = moving[:: -(-len(moving) // CLIPS)]
    return {"clips": len(chosen)} | {
        f"{name}, equal {equal}, {kind}": sum(prefers_spread(reward, video, kind == "noise", equal) for video in chosen)
        for name, reward in rewards.items()
        for equal in ("global_loss", "mae")
        for kind in ("shift", "noise")
    }


def under_exposure(path: str) -> dict[str, Any]:
    """The regions, by how far a frame's median pixel has changed in brightness since the frame before."""
    video = as_tensor(next(iter(open_episodes(path, size=(216, 384))[0].frames.values())))
    masks, crops, fallback = motion_regions(video[1:], video[0])
    shifts = video.diff(dim=0).mean(dim=1).flatten(1).median(dim=1).values.abs()
    areas = masks.float().mean(dim=(1, 2, 3))
    boxes = torch.tensor([(y1 - y0) * (x1 - x0) for y0, y1, x0, x1 in crops]) / masks[0].numel()
    results = {}
    for low, high in ((0, 0.005), (0.005, 0.02), (0.02, 1)):
        within = (shifts >= low) & (shifts < high)
        results[f"{low} to {high}"] = {"frames": int(within.sum()), "fallback": int(fallback[within].sum())} | {
            name: round(shares[within & ~fallback].mean().item(), 3)
            for name, shares in (("mask", areas), ("crop", boxes))
        }
    return results


def speed(reward: MotionReward, side: int) -> dict[str, float]:
    """16 candidates of 7 frames at once, and in a loop that gives each its own call, and so encodes the truth again."""
    generator = torch.Generator().manual_seed(0)
    video = torch.rand(3, side, side, generator=generator).repeat(8, 1, 1, 1)
    for t, frame in enumerate(video):
        frame[:, 20:36, 10 + 3 * t : 26 + 3 * t] = 1
    candidates = (video[1:] + 0.02 * torch.randn(16, *video[1:].shape, generator=generator)).clamp(0, 1)
    ways = {
        "batched": lambda: reward(candidates, video[1:], video[0]),
        "loop": lambda: torch.cat([reward(one[None], video[1:], video[0]) for one in candidates]),
    }
    reward(candidates[:1], video[1:], video[0])
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for name in [*ways] * 5:
        start = time.perf_counter()
        ways[name]()
        seconds[name].append(time.perf_counter() - start)
    medians = {name: round(statistics.median(times), 3) for name, times in seconds.items()}
    return medians | {"ratio": round(medians["loop"] / medians["batched"], 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="real videos; the last one's exposure should shift. None times instead")
    paths = parser.parse_args().data
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        vgg, alex = (
            MotionReward(name, weights=write_backbone(name, Path(scratch))) for name in ("lpips-vgg", "lpips-alex")
        )
    if paths:
        rewards = {"ssim": MotionReward("ssim"), "lpips-alex": alex}
        results = {Path(path).name: preferences(path, rewards) for path in paths} | {
            "exposure": under_exposure(paths[-1])
        }
    else:
        results = {"lpips-vgg 64": speed(vgg, 64), "lpips-alex 64": speed(alex, 64), "lpips-alex 128": speed(alex, 128)}
    print(*results.items(), sep="\n")
    save("motion" if paths else "speed-motion", results)
