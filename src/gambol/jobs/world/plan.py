"""`world plan`: model-predictive control of a real env towards a goal image."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from gambol.actors.play import Observer
from gambol.config.world_resolve import PlanConfig
from gambol.envs.rendering import frames_per_second
from gambol.envs.source import EnvSource
from gambol.episodes.decoding import read_picture
from gambol.errors import InputError
from gambol.frames import VideoWriter, resize
from gambol.progress import progress
from gambol.report.planning import GoalFilming, StepCounter
from gambol.world.goal_episodes import play_towards_goal
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel
from gambol.world.model_view import ModelView
from gambol.world.mpc import GoalImagePlanner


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

    with ExitStack() as stack:
        made: Any = stack.enter_context(closing(source.rendering().make()))
        view = ModelView(made, source.name, layout, max_steps=options.steps)
        stack.enter_context(using_threads(config.machine))
        if video is not None:
            stack.enter_context(video.recording(frames_per_second(made) / layout.stride))
        advance = stack.enter_context(progress("Planning", options.episodes * options.steps, "steps", quiet=quiet))
        observers: list[Observer] = [StepCounter(advance, options.steps)]
        if video is not None:
            observers.append(GoalFilming(video, goal))
        return play_towards_goal(
            planner, view, options, model_horizon=model.horizon, first_seed=config.planning.seed, observers=observers
        )
