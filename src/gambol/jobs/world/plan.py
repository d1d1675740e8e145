"""`world plan`: model-predictive control of a real env towards a goal image."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from gambol.actors.play import Observer, play, success_rate
from gambol.config.world_resolve import PlanConfig
from gambol.envs.batch import EnvStep
from gambol.envs.rendering import frames_per_second
from gambol.envs.source import EnvSource
from gambol.episodes.decoding import read_picture
from gambol.errors import InputError
from gambol.frames import VideoWriter, resize
from gambol.progress import progress
from gambol.report.predictions import draw_panels
from gambol.spaces.observations import Observations
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel
from gambol.world.model_view import FRAMES, ModelView
from gambol.world.mpc import GoalImagePlanner, PlannerActor


def plan(model: WorldModel, env: Any, config: PlanConfig, *, quiet: bool) -> dict[str, Any]:
    """Play episodes with a planner, and return what `gambol world plan --json` prints."""
    options = config.control
    layout = model.network.layout
    if model.action_space is None:
        raise InputError("planning needs actions, and this model's data had none")
    if len(options.goal) != len(model.cameras):
        raise InputError(f"--goal takes a picture for each of the model's cameras: {', '.join(model.cameras)}")
    goal = np.stack([resize(read_picture(Path(name).expanduser()), *model.size) for name in options.goal])
    planner = GoalImagePlanner(model.network, goal, config.planning)
    video = None if options.video is None else VideoWriter(Path(options.video))
    source = EnvSource.find(env, options.env_kwargs, wrappers=())

    outcomes = []
    with ExitStack() as stack:
        made: Any = stack.enter_context(closing(source.rendering().make()))
        view = ModelView(made, source.name, layout, max_steps=options.steps)
        stack.enter_context(using_threads(config.machine))
        if video is not None:
            stack.enter_context(video.recording(frames_per_second(made) / layout.stride))
        advance = stack.enter_context(progress("Planning", options.episodes * options.steps, "steps", quiet=quiet))
        distances = _GoalDistances(planner)
        observers = [distances, _StepCounter(advance, options.steps)]
        if video is not None:
            observers.append(_Filming(video, goal))
        for seed in range(config.planning.seed, config.planning.seed + options.episodes):
            actor = PlannerActor(planner, options, horizon=options.horizon or 2 * model.horizon, seed=seed)
            outcomes += play(actor, view, [seed], step_limit=options.steps, observers=observers)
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


class _StepCounter(Observer):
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


class _Filming(Observer):
    """Films what the model sees, beside the goal."""

    def __init__(self, video: VideoWriter, goal: np.ndarray) -> None:
        self._video = video
        self._goal = goal

    def on_reset(self, observations: Observations) -> None:
        self._add(observations)

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._add(step.final_observations)

    def _add(self, observations: Observations) -> None:
        self._video.add(draw_panels({"env": observations[FRAMES][0], "goal": self._goal}))
