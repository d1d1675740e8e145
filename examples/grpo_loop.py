"""The motion reward in a GRPO loop of your own. The "model" has only to learn how fast a square slides.

It samples a group of futures for each clip, and moves towards those that the reward prefers.
"""

import torch

from gambol.motion import MotionReward

CLIPS = 2
GROUP = 8
HORIZON = 3
SIDE = 32
TRUE_SPEED = 2.0
generator = torch.Generator().manual_seed(0)
BACKGROUND = 0.4 * torch.rand(3, SIDE, SIDE, generator=generator)


def render(positions: torch.Tensor) -> torch.Tensor:
    """Frames (..., 3, H, W) of a white square whose middle is at each x."""
    pixels = torch.arange(SIDE)
    cover = (4.5 - (pixels - positions[..., None]).abs()).clamp(0, 1)[..., None, None, :]
    return BACKGROUND.lerp(torch.ones(()), cover * ((pixels - SIDE / 2).abs() < 4)[:, None])


reward = MotionReward("ssim", min_crop=16, dilation=5)
speed = torch.zeros((), requires_grad=True)
optimizer = torch.optim.SGD([speed], lr=0.3)
times = torch.arange(1, HORIZON + 1)
for step in range(40):
    starts = 8 + 8 * torch.rand(CLIPS, generator=generator)
    previous = render(starts)
    truth = render(starts[:, None] + TRUE_SPEED * times)
    speeds = speed.detach() + 0.5 * torch.randn(CLIPS, GROUP, generator=generator)
    candidates = render(starts[:, None, None] + speeds[..., None] * times)  # (clips, group, T, 3, H, W)

    parts = reward.components(candidates, truth, previous)
    if step == 0:
        reward.calibrate(parts)  # once, on the untuned model
    rewards = reward.combine(parts)
    advantages = (rewards - rewards.mean(dim=1, keepdim=True)) / (rewards.std(dim=1, keepdim=True) + 1e-8)

    optimizer.zero_grad()
    (-torch.distributions.Normal(speed, 0.5).log_prob(speeds) * advantages).mean().backward()
    optimizer.step()
    optimizer.param_groups[0]["lr"] *= 0.93

print(f"learnt speed: {speed.item():.2f}")
