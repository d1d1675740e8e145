"""Planning in the latent, for a batch of moments at once, by the cross-entropy method with coloured noise.

The search varies actions around those of the proposal, which looks anew at each imagined moment. So a candidate that
strays early is steered back later, and far fewer candidates are needed than for fixed sequences of actions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import PlanOptions
from gambol.explore.colored import power_spectrum
from gambol.nets.tensors import to_tensor
from gambol.world.control.dynamics import Goal, Moment
from gambol.world.control.network import ControlNetwork

_MOMENTUM = 0.1  # how much of the search's mean and std an iteration keeps
_STD_AROUND_PROPOSAL = 0.5  # in units of the data's offsets
_STD_WITHOUT_PROPOSAL = 1.5
_CPU_ROWS = 1024  # imagined at once, so that the activations stay in the cache
_GPU_ROWS = 2**18


class Rollouts(NamedTuple):
    """N imagined futures of T steps. Rewards are in standard units."""

    problems: Tensor  # (N,): the row of the batch that each belongs to
    actions: Tensor  # (N, T, features)
    latents: Tensor  # (N, T, latent), after each action
    rewards: Tensor
    ends: Tensor  # probabilities
    log_steps: Tensor | None  # (N, T): the learnt distance of each latent from the goal, if there is one


Cost = Callable[[Rollouts], Tensor]  # (N,)


@torch.no_grad()
def search(
    network: ControlNetwork,
    start: Moment,
    cost: Cost,
    options: PlanOptions,
    *,
    steps: int,
    goal: Goal | None = None,
    guess: Tensor | None = None,
    std: float | None = None,
) -> Tensor:
    """Return the features (B, steps, features) of the cheapest actions that the search finds for each of B moments.

    With a `goal` the proposal guides the search. `guess` is up to `steps` actions for each, which compete too.
    Without a goal, the search also starts from them. `std` is that of the first variations, in the data's offsets.
    """
    count = len(start.latent)
    features = network.layout.actions.features
    problems = torch.arange(count, device=network.device)
    random = np.random.default_rng(options.seed)
    mean = start.latent.new_zeros(count, 1, steps, features)
    spread = torch.full_like(mean, std or (_STD_WITHOUT_PROPOSAL if goal is None else _STD_AROUND_PROPOSAL))
    guessed = None if guess is None else _variations_of(network, start, guess[:, :steps], goal, steps=steps)
    if guessed is not None and goal is None:
        mean = guessed[:, None]
    best = guessed
    for _ in range(options.iterations):
        noise = _coloured_noise((count, options.population, steps, features), beta=options.noise, random=random)
        variations = mean + spread * (to_tensor(noise, network.device) @ network.units.correlation_root)
        variations[:, 0] = mean[:, 0]
        if best is not None:
            variations[:, -1] = best
        actions, costs = _try(network, start, variations, cost, goal)
        cheapest = costs.nan_to_num(nan=torch.inf).argsort(dim=1, stable=True)[:, : options.elites]
        elites = variations[problems[:, None], cheapest]
        best = elites[:, 0]
        mean = mean.lerp(elites.mean(dim=1, keepdim=True), 1 - _MOMENTUM)
        spread = spread.lerp(elites.std(dim=1, keepdim=True, correction=0), 1 - _MOMENTUM)
    return actions[problems, cheapest[:, 0]]


def _try(
    network: ControlNetwork, start: Moment, variations: Tensor, cost: Cost, goal: Goal | None
) -> tuple[Tensor, Tensor]:
    """The actions (B, population, T, features) that variations of that shape come to, and their costs."""
    shape = variations.shape[:2]
    problems = torch.arange(shape[0], device=network.device).repeat_interleave(shape[1])
    size = _CPU_ROWS if network.device.type == "cpu" else _GPU_ROWS
    actions = []
    costs = []
    for rows, own in zip(problems.split(size), variations.flatten(0, 1).split(size), strict=True):
        rollouts = _roll_out(network, start.select(rows), own, None if goal is None else goal.select(rows), rows)
        actions.append(rollouts.actions)
        costs.append(cost(rollouts))
    return torch.cat(actions).unflatten(0, shape), torch.cat(costs).view(shape)


def _roll_out(
    network: ControlNetwork, moment: Moment, variations: Tensor, goal: Goal | None, problems: Tensor
) -> Rollouts:
    units = network.units
    advice = None if goal is None else network.proposal.forward(units, moment, goal)
    outcomes = []
    log_steps = []
    for variation in variations.unbind(dim=1):
        offsets = variation if advice is None else advice.offset + variation
        outcomes.append(network.step(moment, units.actions_of(offsets, moment.latent)))
        moment = outcomes[-1].moment
        if goal is not None:
            advice = network.proposal.forward(units, moment, goal)
            log_steps.append(advice.log_steps)
    return Rollouts(
        problems=problems,
        actions=torch.stack([outcome.moment.last_action for outcome in outcomes], dim=1),
        latents=torch.stack([outcome.moment.latent for outcome in outcomes], dim=1),
        rewards=torch.stack([outcome.reward for outcome in outcomes], dim=1),
        ends=torch.stack([outcome.end_logit for outcome in outcomes], dim=1).sigmoid(),
        log_steps=torch.stack(log_steps, dim=1) if log_steps else None,
    )


def _variations_of(
    network: ControlNetwork, moment: Moment, actions: Tensor, goal: Goal | None, *, steps: int
) -> Tensor:
    """The variations that come to these actions. Those after the last action are 0."""
    variations = actions.new_zeros(len(actions), steps, actions.shape[-1])
    for step, action in enumerate(actions.unbind(dim=1)):
        variations[:, step] = network.units.offsets_of(action, moment.latent)
        if goal is not None:
            variations[:, step] -= network.proposal.forward(network.units, moment, goal).offset
        moment = network.step(moment, action).moment
    return variations


def _coloured_noise(shape: tuple[int, int, int, int], *, beta: float, random: np.random.Generator) -> np.ndarray:
    """Noise that is correlated along axis 2. It is periodic, so only half a period is used."""
    period = 2 * shape[2]
    white = random.standard_normal((*shape[:2], period, shape[3]), np.float32)
    gain = np.sqrt(power_spectrum(beta, period))[:, None]
    return np.fft.irfft(np.fft.rfft(white, axis=2) * gain, period, axis=2)[:, :, : shape[2]].astype(np.float32)
