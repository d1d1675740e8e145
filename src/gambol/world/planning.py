"""Planning with a video model, by the cross-entropy method with coloured noise (Pinneri et al. 2020)."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.world import PlanOptions
from gambol.explore import make_noise
from gambol.nets.tensors import to_tensor
from gambol.world.actions import ActionFeatures
from gambol.world.base import Context, GoalScene, stack_steps
from gambol.world.imagination import Imagination, Present
from gambol.world.network import VideoNetwork
from gambol.world.objective import Candidates, Objective, reward_costs, state_distances
from gambol.world.sampling import GREEDY

_MOMENTUM = 0.1  # how much of the search's mean and std an iteration keeps
_KEPT_ELITES = 0.3  # the share of the elites that compete again in the next iteration
_POPULATION_DECAY = 1.25
_MIN_STD = 0.01
_RUNNING_COST_WEIGHT = 0.25  # of the mean cost over all frames, beside 1 for the last frame's
_SMALLEST_BLURRED_SIDE = 8


def image_cost(frames: Tensor, goal: Tensor) -> Tensor:
    """The (N,) distances of (N, cameras, 3, H, W) frames from the goal, summed over a pyramid of blurs.

    Plain pixels say nothing until two things overlap. Blurred ever wider, they also say which way is nearer.
    """
    gaps = (frames - goal).flatten(0, 1)
    total = torch.linalg.vector_norm(gaps.view(len(frames), -1), dim=1)
    while min(gaps.shape[-2:]) >= _SMALLEST_BLURRED_SIDE:
        # The factor keeps the sum over pixels, so that each scale counts alike.
        gaps = 4 * functional.avg_pool2d(gaps, kernel_size=4, stride=2, padding=1)
        total = total + torch.linalg.vector_norm(gaps.reshape(len(frames), -1), dim=1)
    return total / goal.numel() ** 0.5


def goal_distances(frames: Tensor, states: Tensor, goal: GoalScene) -> Tensor:
    """The (N,) distances of frames and their states from one goal."""
    distances = states.new_zeros(len(states))
    if goal.frames is not None:
        distances += image_cost(frames, goal.frames[0])
    if goal.states is not None:
        distances += state_distances(states, goal.states)
    return distances


@torch.no_grad()
def plan_actions(
    network: VideoNetwork,
    context: Context,
    objective: Objective,
    options: PlanOptions,
    *,
    steps: int,
    last_action: np.ndarray | None = None,
    warm_start: np.ndarray | None = None,
    number: int = 0,
) -> np.ndarray:
    """Plan (steps, width) rows of actions for one context, which has this `number` in a user's batch.

    `last_action` led to the context, and `warm_start` is what is left of an earlier plan. Without a warm start, the
    search starts from how the training data's actions go on after the last one, since a model is true only there.
    """
    actions = network.layout.actions
    correlation = _extend(actions.stats.autocorrelation, steps)
    if warm_start is not None and len(warm_start):
        mean = actions.encode(_extend(warm_start, steps))
    elif last_action is not None:
        mean = correlation * actions.encode(last_action)
    else:
        mean = correlation * _infer_last_action(network, context)
    std = np.sqrt(1 - correlation**2) + _MIN_STD
    return cross_entropy_method(partial(_costs, network, context, objective, number), actions, mean, std, options)


def cross_entropy_method(
    cost: Callable[[np.ndarray], np.ndarray],
    actions: ActionFeatures,
    mean: np.ndarray,
    std: np.ndarray,
    options: PlanOptions,
) -> np.ndarray:
    """The rows of the cheapest sequence of actions that iCEM finds. It knows nothing of the model behind `cost`.

    `cost` takes (N, steps, features) and returns (N,). The search starts from a (steps, features) `mean` and `std`.
    """
    steps = len(mean)
    population = options.population
    elites = np.empty((0, steps, actions.features), np.float32)
    elite_costs = np.empty(0, np.float32)
    period = 2 * steps  # coloured noise is periodic, so only half a period is used
    noise = make_noise(f"COLOR_{options.noise}_{period}", (population, actions.features), options.seed)
    for _ in range(options.iterations):
        eps = torch.stack([noise.sample() for _ in range(period)], dim=1)[:population, :steps].numpy()
        eps[0] = 0  # the mean itself is a candidate
        candidates = actions.encode(actions.decode(mean + std * eps))
        kept = round(_KEPT_ELITES * len(elites))
        costs = np.concatenate([elite_costs[:kept], cost(candidates)])
        cheapest = costs.argsort(kind="stable")[: options.elites]
        elites = np.concatenate([elites[:kept], candidates])[cheapest]
        elite_costs = costs[cheapest]
        mean = mean + (1 - _MOMENTUM) * (elites.mean(axis=0) - mean)
        std = std + (1 - _MOMENTUM) * (elites.std(axis=0) - std)
        population = min(population, max(2 * options.elites, round(population / _POPULATION_DECAY)))
    return actions.decode(elites[0])


def _extend(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` rows. If there are too few, the last one repeats."""
    return rows[np.arange(count).clip(max=len(rows) - 1)]


def _infer_last_action(network: VideoNetwork, context: Context) -> np.ndarray:
    """The features of the action between the context's two frames, by the inverse dynamics head."""
    digits = network.tokenizer.encode(context.frames)  # the quantised channels of the FSQ tokens
    states = network.state_features(context.states)[:, 0]
    unknown_action = states.new_zeros(1, network.layout.actions.features)
    return network.readout(digits[:, 0], digits[:, 1], unknown_action, states).action[0].cpu().numpy()


def _costs(
    network: VideoNetwork, context: Context, objective: Objective, number: int, candidates: np.ndarray
) -> np.ndarray:
    parts = to_tensor(candidates, network.device).split(network.frames_at_once)
    return torch.cat([_costs_of_part(network, context, objective, number, part) for part in parts]).cpu().numpy()


def _costs_of_part(
    network: VideoNetwork, context: Context, objective: Objective, number: int, actions: Tensor
) -> Tensor:
    rows = torch.zeros(len(actions), dtype=torch.long, device=actions.device)
    needs_outcomes = objective.seeks_reward or objective.cost is not None
    imagination = Imagination(network, Present.of(network, context), with_outcomes=needs_outcomes)
    imagination.select(rows)
    steps = [imagination.step(action, GREEDY) for action in actions.unbind(dim=1)]
    costs = actions.new_zeros(len(actions))
    if objective.goal is not None:
        distances = torch.stack([goal_distances(step.frames, step.states, objective.goal) for step in steps])
        costs += distances[-1] + _RUNNING_COST_WEIGHT * distances.mean(dim=0)
    if not needs_outcomes:
        return costs
    futures = stack_steps(steps)
    if objective.seeks_reward:
        return reward_costs(network.layout, futures.rewards, futures.ends)
    candidates = Candidates(
        network.layout,
        contexts=rows + number,
        actions=actions,
        states=futures.states,
        rewards=futures.rewards,
        decode=lambda: futures.frames,
    )
    return costs + objective.user_costs(candidates, network.device)
