"""Train a small optical-flow network on nothing but pasted objects, whose motion is known exactly.

    python examples/optical_flow.py VIDEO

It mines the first three quarters of the video, and is tested on objects from the rest.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

from gambol.episodes import open_episodes
from gambol.objects import ObjectCache, mine, paste_pair

SIZE, REACH = (48, 64), 4


class FlowNet(nn.Module):
    """Compares each pixel with its neighbours in the second frame, and reads the flow from those costs."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d((2 * REACH + 1) ** 2, 32, 1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, padding=2, dilation=2), nn.ReLU()),
            nn.Conv2d(32, 2, 3, padding=1),
        )

    def forward(self, first, second):
        around = functional.pad(second, [REACH] * 4, mode="replicate").unfold(2, SIZE[0], 1).unfold(3, SIZE[1], 1)
        costs = functional.avg_pool2d((around - first[:, :, None, None]).abs_().sum(dim=1).flatten(1, 2), 2)
        costs = (costs + 0.02).log()
        return functional.interpolate(self.layers(costs - costs.mean(dim=1, keepdim=True)), SIZE, mode="bilinear")


def batch(frames, cache, count, generator):
    """Each pair is one frame twice, so the scene's own flow is known to be 0."""
    still = frames[torch.randint(len(frames), (count,), generator=generator)]
    return paste_pair(still, still, cache.sample(2 * count), flow=torch.zeros(count, 2, *SIZE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video")
    parser.add_argument("--steps", type=int, default=500)
    flags = parser.parse_args()

    (film,) = open_episodes(flags.video, size=(2 * SIZE[0], 2 * SIZE[1]))[0].frames.values()
    caches, cut = [ObjectCache(seed=0, min_size=1) for _ in range(2)], 3 * len(film) // 4
    for cache, part in zip(caches, (film[:cut], film[cut:]), strict=True):
        mine(part, cache)
    frames = functional.avg_pool2d(torch.from_numpy(film).permute(0, 3, 1, 2) / 255, 2)

    generator, network = torch.manual_seed(0), FlowNet()
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(flags.steps):
        pair = batch(frames[:cut], caches[0], 4, generator)
        errors = (network(pair.first, pair.second) - pair.flow).norm(dim=1, keepdim=True)
        loss = errors[pair.objects & ~pair.occluded].mean() + errors[pair.valid & ~pair.occluded].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    tests = [batch(frames[cut:], caches[1], 1, generator) for _ in range(100)]
    first, second, flow, _, occluded, objects = map(torch.cat, zip(*tests, strict=True))
    with torch.no_grad():
        for name, guess in (("no motion", 0), ("the network", network(first, second))):
            print(
                f"end-point error of {name}: {(guess - flow).norm(dim=1, keepdim=True)[objects & ~occluded].mean():.2f}"
            )
