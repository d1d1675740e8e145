"""Measuring how near to its goal a planner starts and ends."""

from typing import Any

import numpy as np

from gambol.actors.play import Observer
from gambol.envs.batch import EnvStep
from gambol.envs.viewer import Viewer
from gambol.spaces.observations import Observations
from gambol.world.planner import ModelPlanner

REACHED_WITHIN = 1 / 3  # of its first distance, by the model's own measure


class GoalDistances(Observer):
    """Measures how far from the goal each episode of one env starts and ends. Without a goal it measures nothing."""

    def __init__(self, planner: ModelPlanner, viewer: Viewer) -> None:
        self._at_start: list[float] = []
        self._at_end: list[float] = []
        self._planner = planner
        self._viewer = viewer

    def figures(self) -> dict[str, float | None]:
        distances: dict[str, Any] = {"start_distance": self._at_start, "end_distance": self._at_end}
        is_reached = [end <= REACHED_WITHIN * start for start, end in zip(self._at_start, self._at_end, strict=True)]
        columns = distances | {"goals_reached": is_reached}
        return {name: float(np.mean(values)) if values else None for name, values in columns.items()}

    def on_reset(self, observations: Observations) -> None:
        self._measure(observations, into=self._at_start)

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        if step.ended[0]:
            self._measure(step.final_observations, into=self._at_end)

    def _measure(self, observations: Observations, *, into: list[float]) -> None:
        if self._planner.objective.goal is not None:
            into.append(self._planner.distance(self._viewer.see(observations)))
