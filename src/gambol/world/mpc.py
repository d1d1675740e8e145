"""Model-predictive control: a planner as an actor."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from gambol.config.world import CONTEXT
from gambol.envs.viewer import Viewer
from gambol.errors import InputError
from gambol.runs.seeds import derive_seeds
from gambol.spaces.observations import Observations, join_observations
from gambol.world.control.tracking import Belief
from gambol.world.planner import ModelPlanner


class Search(Protocol):
    """Plans rows of actions from what a `Viewer` last saw, which is joined along axis 0, oldest first."""

    def track(self, belief: Belief | None, recent: Observations, last_action: np.ndarray | None) -> Belief | None: ...

    def plan(
        self,
        recent: Observations,
        *,
        steps: int,
        last_action: np.ndarray | None,
        warm_start: np.ndarray,
        seed: int,
        belief: Belief | None,
    ) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class PlannerState:
    """What a `PlannerActor` remembers of an episode."""

    step: int = 0  # of the model
    recent: tuple[Observations, ...] = ()
    last_action: np.ndarray | None = None
    belief: Belief | None = None
    remaining: np.ndarray = field(default_factory=lambda: np.empty(0))  # the rest of the last plan
    pending: tuple[np.ndarray, ...] = ()  # the env's actions that are left of the model's last one


class PlannerActor:
    """An actor for one real env. It follows its plan, and plans again every few steps from what is left of it.

    It looks `horizon` steps of the model ahead, and no further than an episode's last, if it knows their number.
    """

    def __init__(
        self, search: Search, viewer: Viewer, *, horizon: int, replan_every: int, steps: int | None, seed: int
    ) -> None:
        self.viewer = viewer
        self._search = search
        self._replan_every = replan_every
        self._steps = steps
        self._horizon = horizon
        self._seed = seed

    def initial_state(self, envs: int) -> PlannerState:
        return PlannerState()

    def act(self, observations: Observations, state: PlannerState) -> tuple[np.ndarray, PlannerState]:
        """Take the env's next action. With a stride, the model sees only the frames at which its own actions begin."""
        if not state.pending:
            state = self._next_step(self.viewer.see(observations), state)
        return state.pending[0], replace(state, pending=state.pending[1:])

    def _next_step(self, seen: Observations, state: PlannerState) -> PlannerState:
        """Begin the plan's next action, after planning again if that is due or the plan has run out."""
        earlier = state.recent or (seen,) * CONTEXT  # an episode starts as a scene at rest
        recent = (*earlier[1:], seen)
        context = join_observations(recent)
        belief = self._search.track(state.belief, context, state.last_action)
        plan = state.remaining
        if state.step % self._replan_every == 0 or len(plan) == 0:
            (seed,) = derive_seeds(self._seed, "planning", count=1, step=state.step)
            plan = self._search.plan(
                context,
                steps=self._horizon if self._steps is None else max(1, min(self._horizon, self._steps - state.step)),
                last_action=state.last_action,
                warm_start=state.remaining,
                seed=seed,
                belief=belief,
            )
        return PlannerState(
            step=state.step + 1,
            recent=recent,
            last_action=plan[0],
            belief=belief,
            remaining=plan[1:],
            pending=tuple(self.viewer.action_rows(plan[0])),
        )


class Controller:
    """A planner in a user's own control loop. `Planner.controller` makes one."""

    def __init__(self, actor: PlannerActor) -> None:
        self._actor = actor

    def predict(self, observation: Any, state: PlannerState | None = None) -> tuple[Any, PlannerState]:
        """Return the env's next action for one observation, and the state to pass to the next call.

        Call it at every step of the env, whatever the model's stride. A `state` of None starts an episode.
        """
        viewer = self._actor.viewer
        if not isinstance(state, PlannerState | None):
            raise InputError("state must be what predict returned, or None at the start of an episode")
        rows, state = self._actor.act(viewer.observation_layout.stack([observation]), state or PlannerState())
        return viewer.action_layout.to_list(rows)[0], state


class Planner:
    """What `WorldModel.planner` returns. Give it to `gambol.evaluate` or `gambol.record`, or call `controller`.

    Its other members may change.
    """

    def __init__(self, search: ModelPlanner, *, horizon: int | None, replan_every: int | None) -> None:
        self.search = search
        self.view = search.network.layout.view
        self._horizon = horizon or search.default_horizon
        self._replan_every = replan_every or search.default_interval

    def controller(self, env: gymnasium.Env, *, seed: int = 0) -> Controller:
        """A controller for your own loop. It reads the spaces of `env`, and calls its `render` if that is a camera."""
        return Controller(self.actor(env, "the env", seed=seed))

    def actor(
        self, env: gymnasium.Env | VectorEnv, name: str, *, seed: int, time_limit: int | None = None
    ) -> PlannerActor:
        """An actor for this env. `time_limit` is the number of its steps after which nothing counts."""
        return PlannerActor(
            self.search,
            Viewer(env, name, self.view),
            horizon=self._horizon,
            replan_every=self._replan_every,
            steps=None if time_limit is None else math.ceil(time_limit / self.view.stride),
            seed=seed,
        )
