"""`world plan`: model-predictive control of a real env towards a goal, or for the learnt reward."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from gambol.actors.evaluation import default_step_limit
from gambol.actors.play import Observer, play, success_rate
from gambol.config.world import ControlOptions
from gambol.config.world_resolve import PlanConfig, flat
from gambol.envs.local import LocalEnvs
from gambol.envs.rendering import frames_per_second
from gambol.envs.viewer import Viewer
from gambol.errors import InputError
from gambol.frames import VideoWriter
from gambol.jobs.players import read_goal_pictures, source_for
from gambol.progress import progress
from gambol.report.planning import GoalFilming, StepCounter
from gambol.world.goal_episodes import GoalDistances
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel

_STEPS_TOWARDS_GOAL = 50


def plan(model: WorldModel, env: Any, config: PlanConfig, *, quiet: bool) -> dict[str, Any]:
    """Play episodes with a planner, and return what `gambol world plan --json` prints."""
    options = config.control
    goal = read_goal_pictures(model, options.goal)
    planner = model.planner(
        goal,
        goal_state=options.goal_state or None,
        horizon=options.horizon,
        replan_every=options.replan_every,
        track=options.track,
        **flat(config.planning),
    )
    if options.video is not None and not model.cameras:
        raise InputError(
            "--video films what the model sees, and it has no camera. To film the env, use `gambol eval --video`."
        )
    video = None if options.video is None else VideoWriter(Path(options.video))
    source = source_for(planner, env, options.env_kwargs, wrappers=())

    with ExitStack() as stack:
        made: Any = stack.enter_context(closing(source.make()))
        viewer = Viewer(made, source.name, planner.view)
        steps = _episode_steps(made, options, stride=planner.view.stride)
        envs = LocalEnvs([TimeLimit(made, steps)], source.name, one_episode=True, owns=False)
        stack.enter_context(using_threads(config.machine))
        if video is not None:
            stack.enter_context(video.recording(frames_per_second(made)))
        advance = stack.enter_context(progress("Planning", options.episodes * steps, "steps", quiet=quiet))
        distances = GoalDistances(planner.search, viewer)
        observers: list[Observer] = [distances, StepCounter(advance, steps)]
        if video is not None:
            observers.append(GoalFilming(video, viewer, None if goal is None else np.stack(list(goal.values()))))
        outcomes = []
        for seed in range(config.planning.seed, config.planning.seed + options.episodes):
            # A goal should be reached by the last step. A reward is sought as if the episode went on.
            actor = planner.actor(made, source.name, seed=seed, time_limit=steps if options.is_given else None)
            outcomes += play(actor, envs, [seed], step_limit=steps, observers=observers)
    return {
        "episodes": len(outcomes),
        **distances.figures(),
        "return_mean": float(np.mean([outcome.total_reward for outcome in outcomes])),
        "success_rate": success_rate([outcome.success for outcome in outcomes]),
    }


def _episode_steps(env: Any, options: ControlOptions, *, stride: int) -> int:
    """How many of the env's own steps an episode may take."""
    if options.steps or options.is_given:
        return stride * (options.steps or _STEPS_TOWARDS_GOAL)
    return getattr(env.spec, "max_episode_steps", None) or default_step_limit(time_limit=None)
