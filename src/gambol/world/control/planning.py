"""The costs that a control model's search lowers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import PlanOptions
from gambol.nets.tensors import to_tensor
from gambol.world.base import Context, GoalScene
from gambol.world.control.dynamics import Goal, Moment
from gambol.world.control.network import ControlNetwork
from gambol.world.control.search import Rollouts, search
from gambol.world.objective import Candidates, Objective, reward_costs

_LEARNT_WEIGHT = 0.3  # of log(1 + the learnt steps to the goal), beside 1 for the distance in the latent
_RUNNING_WEIGHT = 0.5  # of the mean cost over all steps, beside 1 for the last step's


@torch.no_grad()
def plan_in_latent(
    network: ControlNetwork,
    context: Context,
    objective: Objective,
    options: PlanOptions,
    *,
    steps: int,
    last_actions: np.ndarray | None = None,
    warm_starts: np.ndarray | None = None,
    start: Moment | None = None,
) -> np.ndarray:
    """Plan (B, steps, width) rows of actions for B contexts at once. `start` overrides the moment that they show."""
    actions = network.layout.actions

    def features(rows: np.ndarray | None) -> Tensor | None:
        return None if rows is None else to_tensor(actions.encode(rows), network.device)

    if start is None:
        start = network.start(context, features(last_actions))
    goal = None if objective.goal is None else encode_goal(network, objective.goal, context)
    cost = partial(_costs, network, objective, goal, context, start)
    # The proposal has learnt from whole states only.
    guide = goal if goal is not None and _gives_whole_parts(network, goal) else None
    found = search(network, start, cost, options, steps=steps, goal=guide, guess=features(warm_starts))
    return actions.decode(found.cpu().numpy())


def encode_goal(network: ControlNetwork, scene: GoalScene, context: Context) -> Goal:
    """The goal as a latent, with the marks of what it gives."""
    count = len(context.states)
    points = context.states.new_full((count, len(network.cameras), network.options.points, 2), torch.nan)
    if scene.frames is not None:
        points = network.find_points(scene.frames)
    states = torch.full_like(context.states[:, -1], torch.nan) if scene.states is None else scene.states
    latent = network.units.join(points, states)
    return Goal(latent.nan_to_num(), is_given=(~latent.isnan()).float())


def latent_distances(latents: Tensor, goal: Goal) -> Tensor:
    """The root mean square of the gaps between (N, T, latent) latents and N goals, over what those give."""
    weights = goal.is_given / goal.is_given.sum(dim=1, keepdim=True)
    return ((latents - goal.latent[:, None]).square() * weights[:, None]).sum(dim=2).sqrt()


def goal_costs(goal: Goal, rollouts: Rollouts) -> Tensor:
    """How far each future stays from its goal, most of all at its end."""
    distances = latent_distances(rollouts.latents, goal.select(rollouts.problems))
    if rollouts.log_steps is not None:
        distances = distances + _LEARNT_WEIGHT * rollouts.log_steps
    return distances[:, -1] + _RUNNING_WEIGHT * distances.mean(dim=1)


def _gives_whole_parts(network: ControlNetwork, goal: Goal) -> bool:
    is_given = network.units.states_of(goal.is_given)
    return bool((is_given == is_given[:, :1]).all())


def _costs(
    network: ControlNetwork,
    objective: Objective,
    goal: Goal | None,
    context: Context,
    start: Moment,
    rollouts: Rollouts,
) -> Tensor:
    if objective.seeks_reward:
        return reward_costs(network.layout, rollouts.rewards, rollouts.ends)
    costs = rollouts.rewards.new_zeros(len(rollouts.problems))
    if goal is not None:
        costs += goal_costs(goal, rollouts)
    if objective.cost is not None:
        costs += objective.user_costs(_candidates(network, context, start, rollouts), network.device)
    return costs


def _candidates(network: ControlNetwork, context: Context, start: Moment, rollouts: Rollouts) -> Candidates:
    rows = rollouts.problems
    points = network.points_of(rollouts.latents)
    return Candidates(
        network.layout,
        contexts=rows,
        actions=rollouts.actions,
        states=network.units.states_of(rollouts.latents),
        rewards=rollouts.rewards,
        points=points,
        decode=lambda: network.decode(points, context.frames[rows, -1], network.points_of(start.latent[rows])),
    )
