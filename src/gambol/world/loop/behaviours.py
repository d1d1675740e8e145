"""The three ways in which the loop acts: by noise, in search of surprise, and towards goals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gambol.actors.noise import NoiseActor
from gambol.config.world import CONTEXT, PlanOptions
from gambol.envs.viewer import FRAMES, STATES
from gambol.explore import make_noise
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.spaces.flat import flatten_action
from gambol.spaces.observations import Observations
from gambol.world.control.dynamics import Goal, Moment
from gambol.world.control.network import ControlNetwork
from gambol.world.control.planning import goal_costs, latent_distances
from gambol.world.control.search import Rollouts, search
from gambol.world.goal_episodes import REACHED_WITHIN
from gambol.world.loop.scene import Scene
from gambol.world.loop.surprise import Surprise

_NOISE_STD = 0.5  # on actions scaled to [-1, 1]
_SLOWEST_NOISE = 0.06  # Perlin's scale in a step of the model
_FASTEST_NOISE = 0.3

_EXPLORING = PlanOptions(population=96, iterations=1, elites=1, noise=1.0)
_EXPLORING_STEPS = 4
_EXPLORING_INTERVAL = 2
_EXPLORING_STD = 0.9  # in units of the data's offsets
_EFFORT_WEIGHT = 0.15  # of a squared offset, since the largest actions are always the worst predicted

_PRACTISING = PlanOptions(population=48, iterations=2, elites=6, noise=1.0)
_PATIENCE = 2  # a goal gets this many times the steps in which it was first reached


class Wandering:
    """Acts by noise alone. Unless a noise is named, each episode has Perlin noise of a speed of its own."""

    def __init__(self, scene: Scene, noise: str | None, random: np.random.Generator) -> None:
        self._scene = scene
        speed = np.exp(random.uniform(np.log(_SLOWEST_NOISE), np.log(_FASTEST_NOISE))) / scene.view.stride
        layout = scene.viewer.action_layout
        made = make_noise(noise or f"PERLIN_{speed:.5f}", shape=(1, layout.outputs), seed=int(random.integers(2**31)))
        self._actor = NoiseActor(layout, made, std=_NOISE_STD)

    def __call__(self, seen: Sequence[Observations], last_action: np.ndarray | None) -> np.ndarray:
        layout = self._scene.viewer.action_layout
        rows = np.concatenate([self._actor.act({}, None)[0] for _ in range(self._scene.view.stride)])
        return np.concatenate([flatten_action(layout.space, action) for action in layout.to_list(rows)])


class _Planning:
    """Follows an episode in the latent, and holds the rest of its last plan."""

    def __init__(self, network: ControlNetwork, random: np.random.Generator) -> None:
        self._network = network
        self._random = random
        self._latents: list[Tensor] = []
        self._plan = torch.empty(1, 0, network.layout.actions.features, device=network.device)

    def _encode(self, frames: np.ndarray, states: np.ndarray) -> Tensor:
        network = self._network
        standard = to_tensor(network.layout.state.standardize(states), network.device)
        return network.encode(frames_to_tensor(frames, network.device), standard)

    def _observe(self, seen: Observations, last_action: np.ndarray | None) -> Moment:
        """An episode starts as a scene at rest."""
        actions = self._network.layout.actions
        latent = self._encode(seen[FRAMES], seen[STATES])
        self._latents = [*(self._latents or [latent] * CONTEXT)[1:], latent]
        last = None if last_action is None else to_tensor(actions.encode(last_action[None]), self._network.device)
        return Moment.of(torch.stack(self._latents, dim=1), features=actions.features, last_action=last)

    def _seeded(self, options: PlanOptions) -> PlanOptions:
        return replace(options, seed=int(self._random.integers(2**31)))

    def _next_action(self) -> np.ndarray:
        features = self._plan[0, 0]
        self._plan = self._plan[:, 1:]
        return self._network.layout.actions.decode(features.cpu().numpy())


class Exploring(_Planning):
    """Imagines random futures, and follows the one in which the model expects to be most surprised."""

    def __init__(self, network: ControlNetwork, surprise: Surprise, random: np.random.Generator) -> None:
        super().__init__(network, random)
        self._surprise = surprise

    @torch.no_grad()
    def __call__(self, seen: Sequence[Observations], last_action: np.ndarray | None) -> np.ndarray:
        moment = self._observe(seen[-1], last_action)
        if (len(seen) - 1) % _EXPLORING_INTERVAL == 0:
            cost = partial(self._costs, moment)
            options = self._seeded(_EXPLORING)
            self._plan = search(self._network, moment, cost, options, steps=_EXPLORING_STEPS, std=_EXPLORING_STD)
        return self._next_action()

    def _costs(self, start: Moment, rollouts: Rollouts) -> Tensor:
        before = torch.cat([start.latent[rollouts.problems, None], rollouts.latents[:, :-1]], dim=1)
        effort = self._network.units.offsets_of(rollouts.actions, before).square().mean(dim=2)
        return (_EFFORT_WEIGHT * effort - self._surprise.forward(before, rollouts.actions, rollouts.latents)).mean(
            dim=1
        )


class Practising(_Planning):
    """Plans towards pictures of an earlier episode, one after another. They lie a horizon apart.

    Attributes:
        attempts: How many goals have been reached or given up.
        goal_times: For each step so far, the time in the earlier episode that it was heading for.
    """

    def __init__(
        self, network: ControlNetwork, frames: np.ndarray, states: np.ndarray, random: np.random.Generator
    ) -> None:
        super().__init__(network, random)
        self.attempts = 0
        self.reached = 0
        self.goal_times: list[int] = []
        self._horizon = min(network.options.horizon, len(frames) - 1)
        with torch.no_grad():
            self._goals = self._encode(frames[:: self._horizon], states[:: self._horizon])
        self._steps_left = _PATIENCE * self._horizon

    @torch.no_grad()
    def __call__(self, seen: Sequence[Observations], last_action: np.ndarray | None) -> np.ndarray:
        moment = self._observe(seen[-1], last_action)
        if self.attempts + 1 < len(self._goals) and last_action is not None:
            self._judge(moment.latent)
        number = min(self.attempts + 1, len(self._goals) - 1)
        goal = self._goal(number)
        self.goal_times.append(number * self._horizon)
        self._plan = search(
            self._network,
            moment,
            partial(goal_costs, goal),
            self._seeded(_PRACTISING),
            steps=self._horizon,
            goal=goal,
            guess=self._plan if self._plan.shape[1] else None,
        )
        self._steps_left -= 1
        return self._next_action()

    def _goal(self, number: int) -> Goal:
        latent = self._goals[number, None]
        return Goal(latent, is_given=torch.ones_like(latent))

    def _judge(self, latent: Tensor) -> None:
        """Go on to the next goal if this one is reached, or if its steps are spent."""
        both = torch.stack([latent, self._goals[self.attempts, None]], dim=1)
        left, whole = latent_distances(both, self._goal(self.attempts + 1))[0].tolist()
        is_reached = left <= REACHED_WITHIN * whole
        if is_reached or self._steps_left == 0:
            self.attempts += 1
            self.reached += is_reached
            self._steps_left = _PATIENCE * self._horizon
