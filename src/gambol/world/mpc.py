"""Model-predictive control: a planner as an actor."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from gambol.config.world import CONTEXT, ControlOptions, PlanOptions
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.runs.seeds import derive_seeds
from gambol.spaces.flat import flatten_action, unflatten_action
from gambol.spaces.observations import Observations, join_observations
from gambol.world.model_view import FRAMES, STATES
from gambol.world.network import Context, VideoNetwork
from gambol.world.planning import image_cost, plan_actions


class Planner(Protocol):
    """Plans rows of actions from a `ModelView`'s last observations, which are joined along axis 0, oldest first."""

    def plan(
        self, recent: Observations, *, steps: int, last_action: np.ndarray | None, warm_start: np.ndarray, seed: int
    ) -> np.ndarray: ...


class GoalImagePlanner:
    """Plans with a video model towards a uint8 (cameras, H, W, 3) goal."""

    def __init__(self, network: VideoNetwork, goal: np.ndarray, options: PlanOptions) -> None:
        assert network.layout.actions.space is not None
        self._network = network
        self._space = network.layout.actions.space
        self._goal = frames_to_tensor(goal, network.device)
        self._options = options

    def plan(
        self, recent: Observations, *, steps: int, last_action: np.ndarray | None, warm_start: np.ndarray, seed: int
    ) -> np.ndarray:
        """Return a row of actions for each of the next `steps`, as the action space can take them."""
        network = self._network
        context = Context(
            frames=frames_to_tensor(recent[FRAMES][None], network.device),
            states=to_tensor(network.layout.state.standardize(recent[STATES][None]), network.device),
        )
        options = replace(self._options, seed=seed)
        rows = plan_actions(
            network, context, self._goal, options, steps=steps, last_action=last_action, warm_start=warm_start
        )
        return np.stack([flatten_action(self._space, unflatten_action(self._space, row)) for row in rows])

    def distance(self, observations: Observations) -> float:
        """How far an observation is from the goal, by the cost that planning lowers."""
        return image_cost(frames_to_tensor(observations[FRAMES], self._network.device), self._goal).item()


@dataclass(frozen=True, kw_only=True)
class PlannerState:
    """What a `PlannerActor` remembers of an episode."""

    step: int = 0
    recent: tuple[Observations, ...] = ()
    last_action: np.ndarray | None = None
    remaining: np.ndarray = field(default_factory=lambda: np.empty(0))  # the rest of the last plan


class PlannerActor:
    """An actor for one `ModelView`. It follows its plan, and plans again every few steps from what is left of it.

    It looks `horizon` steps ahead, and no further than the episode's last step.
    """

    def __init__(self, planner: Planner, options: ControlOptions, *, horizon: int, seed: int) -> None:
        self._planner = planner
        self._options = options
        self._horizon = horizon
        self._seed = seed

    def initial_state(self, envs: int) -> PlannerState:
        return PlannerState()

    def act(self, observations: Observations, state: PlannerState) -> tuple[np.ndarray, PlannerState]:
        """Take the plan's next action, after planning again if that is due or the plan has run out."""
        earlier = state.recent or (observations,) * CONTEXT  # an episode starts as a scene at rest
        recent = (*earlier[1:], observations)
        plan = state.remaining
        if state.step % self._options.replan_every == 0 or len(plan) == 0:
            (seed,) = derive_seeds(self._seed, "planning", count=1, step=state.step)
            plan = self._planner.plan(
                join_observations(recent),
                steps=min(self._horizon, self._options.steps - state.step),
                last_action=state.last_action,
                warm_start=state.remaining,
                seed=seed,
            )
        return plan[:1], PlannerState(step=state.step + 1, recent=recent, last_action=plan[0], remaining=plan[1:])
