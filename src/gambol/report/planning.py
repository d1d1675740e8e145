"""Watching a planner act: its progress bar and its video."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gambol.actors.play import Observer
from gambol.envs.batch import EnvStep
from gambol.envs.viewer import FRAMES, Viewer
from gambol.frames import VideoWriter
from gambol.report.predictions import draw_panels
from gambol.spaces.observations import Observations


class StepCounter(Observer):
    """Advances a progress bar by `steps` for each episode, however early it ends."""

    def __init__(self, advance: Callable[[int], None], steps: int) -> None:
        self._advance = advance
        self._steps = steps
        self._steps_left = steps

    def on_reset(self, observations: Observations) -> None:
        self._steps_left = self._steps

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._advance(self._steps_left if step.ended[0] else 1)
        self._steps_left -= 1


class GoalFilming(Observer):
    """Films what the model sees, beside any goal."""

    def __init__(self, video: VideoWriter, viewer: Viewer, goal: np.ndarray | None) -> None:
        self._viewer = viewer
        self._video = video
        self._goal = {} if goal is None else {"goal": goal}

    def on_reset(self, observations: Observations) -> None:
        self._add(observations)

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._add(step.final_observations)

    def _add(self, observations: Observations) -> None:
        self._video.add(draw_panels({"env": self._viewer.see(observations)[FRAMES][0]} | self._goal))
