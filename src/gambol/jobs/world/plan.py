"""`world plan`: model-predictive control of a real env towards a goal image."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gambol.config.world import ControlOptions, MachineOptions, PlanOptions, flat, group_from
from gambol.envs.batch import episode_success
from gambol.envs.local import observe
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.envs.replay import ReplayableEnv
from gambol.envs.source import EnvSource
from gambol.episodes.images import read_picture
from gambol.episodes.pixels import to_rgb
from gambol.episodes.source import OBSERVATION
from gambol.errors import InputError
from gambol.frames import VideoWriter, resize
from gambol.jobs.seeds import derive_seeds
from gambol.jobs.world.learning import using_threads
from gambol.learn.evaluation import success_rate
from gambol.nets.tensors import frames_to_tensor
from gambol.progress import progress
from gambol.report.predictions import draw_panels
from gambol.spaces.observations import ObservationLayout
from gambol.spaces.tree import stored_name
from gambol.world.actions import from_row, row_width, to_row
from gambol.world.model import WorldModel
from gambol.world.planning import image_cost


def plan(model: WorldModel, env: Any, given: Mapping[str, Any], quiet: bool) -> dict[str, Any]:
    options, search = group_from(ControlOptions, given), group_from(PlanOptions, given)
    if model.action_space is None:
        raise InputError("planning needs actions, and this model's data had none")
    if len(options.goal) != len(model.cameras):
        raise InputError(f"--goal takes a picture for each of the model's cameras: {', '.join(model.cameras)}")
    goal = np.stack([resize(read_picture(Path(name).expanduser()), *model.size) for name in options.goal])
    video = None if options.video is None else VideoWriter(Path(options.video))
    source = EnvSource.find(env, options.env_kwargs, ())
    with ExitStack() as stack:
        made: Any = stack.enter_context(closing(source.rendering().make()))
        pilot = _Pilot(model, made, source.name, goal, options, search, video)
        stack.enter_context(using_threads(group_from(MachineOptions, given)))
        if video is not None:
            stack.enter_context(video.recording(frames_per_second(made) / model._network.layout.stride))
        advance = stack.enter_context(progress("Planning", options.episodes * options.steps, "steps", quiet))
        episodes = [pilot.play(search.seed + at, advance) for at in range(options.episodes)]
    means = {name: float(np.mean([episode[name] for episode in episodes])) for name in ("start", "end", "return")}
    return {
        "episodes": len(episodes),
        "start_distance": means["start"],
        "end_distance": means["end"],
        "return_mean": means["return"],
        "success_rate": success_rate([episode["success"] for episode in episodes]),
    }


class _Pilot:
    """A camera or a state that is named after an observation comes from there. Any other one camera is `render`."""

    def __init__(
        self,
        model: WorldModel,
        env: Any,
        name: str,
        goal: np.ndarray,
        options: ControlOptions,
        search: PlanOptions,
        video: VideoWriter | None,
    ) -> None:
        self._model, self._goal, self._options, self._search, self._video = model, goal, options, search, video
        self._layout, self._observations = model._network.layout, ObservationLayout(env.observation_space)
        self._fields = {stored_name(OBSERVATION, field.path): field.name for field in self._observations.fields}
        rendered = [camera for camera in model.cameras if camera not in self._fields]
        if missing := [*rendered[1:], *(state for state in self._layout.state_names if state not in self._fields)]:
            raise InputError(f"the model reads {', '.join(missing)}, and {name} gives {', '.join(self._fields)}")
        if (width := row_width(env.action_space)) * self._layout.stride != self._layout.actions.width:
            own = self._layout.actions.width // self._layout.stride
            raise InputError(f"the model's actions have {own} values, and those of {name} have {width}")
        if rendered:
            prepare_rendering(env, name, "planning")
            check_it_draws(env, name)
        self._env = ReplayableEnv(env, name, 0, 0)

    def play(self, seed: int, advance: Any) -> dict[str, Any]:
        options, env, space = self._options, self._env, self._model.action_space
        assert space is not None
        env.reset(seed)
        seen, ahead, last, info, is_over = [self._see()] * 2, list[Any](), None, dict[str, Any](), False
        start = self._distance(seen[-1][0])
        for step in range(options.steps):
            if step % options.replan_every == 0 or not ahead:
                ahead = list(self._plan(seen, last, ahead, step, derive_seeds(seed, "planning", 1, step)[0]))
            last = ahead.pop(0)
            for row in to_row(space, last).reshape(self._layout.stride, -1):
                _, terminated, truncated, info = env.step(from_row(env.env.action_space, row), np.empty(0))
                if is_over := terminated or truncated:
                    break
            seen = [seen[-1], self._see()]
            advance(options.steps - step if is_over else 1)
            if is_over:
                break
        outcome = {"return": env.total_reward, "success": episode_success(info)}
        return {"start": start, "end": self._distance(seen[-1][0])} | outcome

    def _plan(self, seen: list[Any], last: Any, ahead: list[Any], step: int, seed: int) -> Any:
        frames, states = (np.stack(part) for part in zip(*seen, strict=True))
        cameras, steps = self._model.cameras, self._options.horizon or 2 * self._model.horizon
        return self._model.plan(
            dict(zip(cameras, frames.swapaxes(0, 1), strict=True)),
            dict(zip(cameras, self._goal, strict=True)),
            steps=min(steps, self._options.steps - step),
            state=states if states.size else None,
            last_action=last,
            guess=ahead,
            **flat(self._search) | {"seed": seed},
        )

    def _see(self) -> tuple[np.ndarray, np.ndarray]:
        arrays = observe([self._env], self._observations)
        rows = {name: arrays[field][0] for name, field in self._fields.items()}
        frames = [
            to_rgb(rows[camera], (0, 1 if rows[camera].dtype.kind == "f" else 255), Path(self._env.name))
            if camera in rows
            else render_frame(self._env.env, self._env.name)
            for camera in self._model.cameras
        ]
        frames = [resize(frame, *self._model.size) for frame in frames]
        if self._video is not None:
            self._video.add(draw_panels({"env": np.stack(frames), "goal": self._goal}))
        return np.stack(frames), np.concatenate([[], *(np.ravel(rows[name]) for name in self._layout.state_names)])

    def _distance(self, frames: np.ndarray) -> float:
        now, goal = (frames_to_tensor(each, torch.device("cpu")) for each in (frames, self._goal))
        return image_cost(now[None], goal).item()
