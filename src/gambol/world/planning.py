"""Actions towards a goal image, by the cross-entropy method with coloured noise (iCEM; Pinneri et al. 2020)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.world import PlanOptions
from gambol.explore import make_noise
from gambol.nets.tensors import to_tensor
from gambol.world.network import Network, Past
from gambol.world.rollout import Rollout
from gambol.world.sampling import Sampler

_MOMENTUM, _KEPT_ELITES, _SHRINK = 0.1, 0.3, 1.25
_ON_THE_WAY = 0.25  # the weight of the mean cost, beside 1 for the last frame's


def image_cost(frames: Tensor, goal: Tensor) -> Tensor:
    """(N,) distances of (N, cameras, 3, H, W) frames from the goal.

    Plain pixels say nothing until two things overlap. Blurred ever wider, they also say which way is nearer.
    """
    gaps = (frames - goal).flatten(0, 1)
    total = torch.linalg.vector_norm(gaps.view(len(frames), -1), dim=1)
    while min(gaps.shape[-2:]) >= 8:
        gaps = 4 * functional.avg_pool2d(gaps, 4, 2, 1)  # keeps the sum, so that each scale counts alike
        total = total + torch.linalg.vector_norm(gaps.reshape(len(frames), -1), dim=1)
    return total / goal.numel() ** 0.5


@torch.no_grad()
def plan(
    network: Network,
    past: Past,
    goal: Tensor,
    steps: int,
    options: PlanOptions,
    last: np.ndarray | None = None,
    guess: np.ndarray | None = None,
) -> np.ndarray:
    """(steps, width) rows of actions for one context. `last` led to it, and `guess` is what is left of a plan.

    The search starts from how the training data's actions go on after `last`, since a model is true only there.
    """
    coding, count = network.layout.actions, options.population
    memory = coding.spread.memory[np.arange(steps).clip(max=len(coding.spread.memory) - 1)]
    mean = memory * (_guess_last_action(network, past) if last is None else coding.encode(last))
    std = np.sqrt(1 - memory**2) + 0.01
    if guess is not None and len(guess):
        mean = coding.encode(guess[np.arange(steps).clip(max=len(guess) - 1)])
    elites, costs = np.empty((0, steps, coding.features), np.float32), np.empty(0, np.float32)
    spec = f"COLOR_{options.noise}_{max(2, 2 * steps)}"
    noise = make_noise(spec, (count, coding.features), options.seed)
    for _ in range(options.iterations):
        eps = torch.stack([noise.sample() for _ in range(2 * steps)], dim=1)[:count, :steps].numpy()
        eps[0] = 0
        tried = coding.encode(coding.decode(mean + std * eps))
        kept = round(_KEPT_ELITES * len(elites))
        costs = np.r_[costs[:kept], _costs(network, past, goal, to_tensor(tried, network.device))]
        order = costs.argsort(kind="stable")[: options.elites]
        elites, costs = np.concatenate([elites[:kept], tried])[order], costs[order]
        mean += (1 - _MOMENTUM) * (elites.mean(axis=0) - mean)
        std += (1 - _MOMENTUM) * (elites.std(axis=0) - std)
        count = min(count, max(2 * options.elites, round(count / _SHRINK)))
    return coding.decode(elites[0])


def _guess_last_action(network: Network, past: Past) -> np.ndarray:
    digits, states = network.tokenizer.encode(past.frames), network.state_features(past.states)[:, 0]
    unknown = states.new_zeros(1, network.layout.actions.features)
    return network.readout(digits[:, 0], digits[:, 1], unknown, states).action[0].cpu().numpy()


def _costs(network: Network, past: Past, goal: Tensor, actions: Tensor) -> np.ndarray:
    costs = []
    for some in actions.split(network.frames_at_once):
        rollout = Rollout(network, past)
        rollout.select(torch.zeros(len(some), dtype=torch.long, device=some.device))
        each = torch.stack([image_cost(rollout.step(action, Sampler()).frames, goal) for action in some.unbind(dim=1)])
        costs.append(each[-1] + _ON_THE_WAY * each.mean(dim=0))
    return torch.cat(costs).cpu().numpy()
