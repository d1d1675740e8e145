"""Planning with either kind of model."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gambol.config.world import PlanOptions
from gambol.envs.viewer import FRAMES, STATES
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.spaces.flat import flatten_action, unflatten_action
from gambol.spaces.observations import Observations
from gambol.world.base import Context, WorldNetwork
from gambol.world.control.network import ControlNetwork
from gambol.world.control.planning import encode_goal, latent_distances, plan_in_latent
from gambol.world.control.tracking import Belief, Tracker
from gambol.world.network import VideoNetwork
from gambol.world.objective import Objective
from gambol.world.planning import goal_distances, plan_actions

_HORIZON_WITHOUT_PROPOSAL = 30


@dataclass(frozen=True)
class ModelPlanner:
    """A model, what its plans are for, and how it searches. With a `tracker`, it plans from a belief."""

    network: WorldNetwork
    objective: Objective
    options: PlanOptions
    tracker: Tracker | None = None

    def __post_init__(self) -> None:
        self.objective.check(self.network.layout)

    @property
    def default_horizon(self) -> int:
        """The learnt distance sees past a short horizon. Nothing does that for a reward, but latents are cheap."""
        horizon = self.network.options.horizon
        if not isinstance(self.network, ControlNetwork):
            return 2 * horizon
        return horizon if self.objective.goal is not None else max(horizon, _HORIZON_WITHOUT_PROPOSAL)

    @property
    def default_interval(self) -> int:
        """The steps between plans."""
        return 1 if isinstance(self.network, ControlNetwork) and self.objective.goal is not None else 2

    def plan_batch(
        self,
        context: Context,
        *,
        steps: int,
        last_actions: np.ndarray | None,
        warm_starts: np.ndarray | None,
        belief: Belief | None = None,
    ) -> np.ndarray:
        """Plan (B, steps, width) rows of actions for B contexts. A video model takes them one by one."""
        network = self.network
        objective = self.objective
        if isinstance(network, ControlNetwork):
            return plan_in_latent(
                network,
                context,
                objective,
                self.options,
                steps=steps,
                last_actions=last_actions,
                warm_starts=warm_starts,
                start=None if belief is None else belief.moment,
            )
        assert isinstance(network, VideoNetwork)
        plans = []
        for row in range(len(context.frames)):
            one = slice(row, row + 1)
            rows = plan_actions(
                network,
                Context(context.frames[one], context.states[one]),
                replace(objective, goal=None if objective.goal is None else objective.goal.select(one)),
                self.options,
                steps=steps,
                last_action=None if last_actions is None else last_actions[row],
                warm_start=None if warm_starts is None else warm_starts[row],
                number=row,
            )
            plans.append(rows)
        return np.stack(plans)

    def track(self, belief: Belief | None, recent: Observations, last_action: np.ndarray | None) -> Belief | None:
        """Return one env's belief after a step of the model, or None without a tracker."""
        if self.tracker is None:
            return None
        features = None
        if last_action is not None:
            features = to_tensor(self.network.layout.actions.encode(last_action[None]), self.network.device)
        return self.tracker.update(belief, self._context(recent), features)

    def plan(
        self,
        recent: Observations,
        *,
        steps: int,
        last_action: np.ndarray | None,
        warm_start: np.ndarray,
        seed: int,
        belief: Belief | None,
    ) -> np.ndarray:
        """Return a row of actions for each of the next `steps` of one env, as the action space can take them."""
        (rows,) = replace(self, options=replace(self.options, seed=seed)).plan_batch(
            self._context(recent),
            steps=steps,
            last_actions=None if last_action is None else last_action[None],
            warm_starts=warm_start[None] if len(warm_start) else None,
            belief=belief,
        )
        space = self.network.layout.actions.space
        assert space is not None
        return np.stack([flatten_action(space, unflatten_action(space, row)) for row in rows])

    @torch.no_grad()
    def distance(self, observations: Observations) -> float:
        """How far an observation is from the goal: in a control model's latent, or else in blurred pixels."""
        goal = self.objective.goal
        assert goal is not None
        context = self._context(observations)
        if isinstance(self.network, ControlNetwork):
            return latent_distances(self.network.encode(*context), encode_goal(self.network, goal, context)).item()
        return goal_distances(context.frames[0], context.states[0], goal).item()

    def _context(self, recent: Observations) -> Context:
        network = self.network
        return Context(
            frames=frames_to_tensor(recent[FRAMES][None], network.device),
            states=to_tensor(network.layout.state.standardize(recent[STATES][None]), network.device),
        )
