"""gambol's noise in a training loop of your own: REINFORCE on MountainCarContinuous-v0, with white noise and with pink.

Only a car that reaches the flag learns anything but to save fuel, and white noise seldom gets one there.
"""

import gymnasium as gym
import numpy as np
import torch

from gambol.explore import make_noise

ENVS, STEPS, STD = 16, 400, 0.7


def train(noise_name, updates=8):
    """The share of cars that reached the flag in the first update, and in the last."""
    envs, noise = gym.make_vec("MountainCarContinuous-v0", ENVS), make_noise(noise_name, shape=(ENVS, 1), seed=0)
    weights, scale = torch.zeros(2, 1, requires_grad=True), torch.tensor([1.0, 50.0])
    optimizer, shares = torch.optim.Adam([weights], 0.1), []
    for update in range(updates):
        observations, is_driving, log_probs = envs.reset(seed=update * ENVS)[0], np.ones(ENVS, bool), 0
        returns = np.zeros(ENVS)
        for step in range(STEPS):
            mean = torch.from_numpy(observations) * scale @ weights
            actions = (mean + STD * noise.sample()).detach()  # in place of torch.randn
            log_probs += torch.distributions.Normal(mean, STD).log_prob(actions)[:, 0] * torch.tensor(is_driving)
            observations, rewards, has_arrived, _, _ = envs.step(actions.clamp(-1, 1).numpy())
            returns += 0.995**step * rewards * is_driving
            is_driving &= ~has_arrived
        optimizer.zero_grad()
        (-log_probs * torch.from_numpy(returns - returns.mean())).mean().backward()
        optimizer.step()
        shares.append(1 - is_driving.mean())
    return shares[0], shares[-1]


if __name__ == "__main__":
    for name in ("white", "pink"):
        print("{}: {:.0%} of the cars arrive at first, and {:.0%} in the end".format(name, *train(name)))
