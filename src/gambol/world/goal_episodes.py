"""Playing episodes of a real env with a planner, and measuring how near to the goal they end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gambol.actors.play import Observer, play, success_rate
from gambol.config.world import ControlOptions
from gambol.envs.batch import EnvStep
from gambol.spaces.observations import Observations
from gambol.world.model_view import ModelView
from gambol.world.mpc import GoalImagePlanner, PlannerActor


def play_towards_goal(
    planner: GoalImagePlanner,
    view: ModelView,
    options: ControlOptions,
    *,
    model_horizon: int,
    first_seed: int,
    observers: Sequence[Observer],
) -> dict[str, Any]:
    """Play an episode for each seed from `first_seed` on, and return their mean figures.

    Unless the options set a horizon, the planner looks twice as far ahead as the model was trained to.
    """
    distances = _GoalDistances(planner)
    horizon = options.horizon or 2 * model_horizon
    outcomes = []
    for seed in range(first_seed, first_seed + options.episodes):
        actor = PlannerActor(planner, options, horizon=horizon, seed=seed)
        outcomes += play(actor, view, [seed], step_limit=options.steps, observers=[distances, *observers])
    return {
        "episodes": len(outcomes),
        "start_distance": float(np.mean(distances.at_start)),
        "end_distance": float(np.mean(distances.at_end)),
        "return_mean": float(np.mean([outcome.total_reward for outcome in outcomes])),
        "success_rate": success_rate([outcome.success for outcome in outcomes]),
    }


class _GoalDistances(Observer):
    """Measures how far from the goal each episode starts and ends."""

    def __init__(self, planner: GoalImagePlanner) -> None:
        self.at_start: list[float] = []
        self.at_end: list[float] = []
        self._planner = planner

    def on_reset(self, observations: Observations) -> None:
        self.at_start.append(self._planner.distance(observations))

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        if step.ended[0]:
            self.at_end.append(self._planner.distance(step.final_observations))
