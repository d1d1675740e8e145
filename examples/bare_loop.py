"""gambol's noise in a training loop of your own: REINFORCE on MountainCarContinuous-v0, with white noise and with pink.

Only a car that reaches the flag learns anything but to save fuel, and white noise seldom gets one there.
"""

import gymnasium as gym
import numpy as np
import torch

from gambol.explore import make_noise

ENVS = 16
STEPS = 400
STD = 0.7
GAMMA = 0.995


def train(noise_name, updates=8):
    """Return the share of cars that reached the flag in the first update, and in the last."""
    envs = gym.make_vec("MountainCarContinuous-v0", num_envs=ENVS)
    noise = make_noise(noise_name, shape=(ENVS, 1), seed=0)
    weights = torch.zeros(2, 1, requires_grad=True)
    scale = torch.tensor([1.0, 50.0])  # The speed is much smaller than the position.
    optimizer = torch.optim.Adam([weights], lr=0.1)
    shares = []
    for update in range(updates):
        observations, _ = envs.reset(seed=update * ENVS)
        is_driving = np.ones(ENVS, bool)
        log_probs = 0
        returns = np.zeros(ENVS)
        for step in range(STEPS):
            mean = torch.from_numpy(observations) * scale @ weights
            actions = (mean + STD * noise.sample()).detach()  # in place of torch.randn
            log_probs += torch.distributions.Normal(mean, STD).log_prob(actions)[:, 0] * torch.tensor(is_driving)
            observations, rewards, has_arrived, _, _ = envs.step(actions.clamp(-1, 1).numpy())
            returns += GAMMA**step * rewards * is_driving
            is_driving &= ~has_arrived
        optimizer.zero_grad()
        (-log_probs * torch.from_numpy(returns - returns.mean())).mean().backward()
        optimizer.step()
        shares.append(1 - is_driving.mean())
    return shares[0], shares[-1]


if __name__ == "__main__":
    for name in ("white", "pink"):
        first, last = train(name)
        print(f"{name}: {first:.0%} of the cars arrive at first, and {last:.0%} in the end")
