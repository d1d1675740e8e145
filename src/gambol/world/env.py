"""A world model as a Gymnasium env."""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.envs.model_view import STATE
from gambol.errors import InputError
from gambol.nets.tensors import to_tensor
from gambol.spaces.flat import flatten_action
from gambol.world.base import Stepper
from gambol.world.inputs import read_context, to_pixels
from gambol.world.sampling import SEED_LIMIT, Sampler
from gambol.world.task import ImaginedTask


class WorldEnv(Env):
    """An env that starts from a recorded context, and imagines the rest.

    `reset(options={"context": frames, "state": states})` starts from a context of your own.
    """

    def __init__(self, task: ImaginedTask, *, temperature: float, render_mode: str | None) -> None:
        layout = task.network.layout
        self.metadata = {
            "render_modes": ["rgb_array"] if layout.cameras else [],
            "render_fps": task.fps,
        }
        self.render_mode = parse_value(values.optional(values.choice("rgb_array")), render_mode, "render_mode")
        if not layout.cameras:
            self.render_mode = None
        self.model_view = task.view
        self.observation_space = task.view.observation_space
        self.action_space = task.view.action_space
        self._task = task
        self._temperature = temperature
        self._imagination: Stepper | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start from a recorded context, or from the one in `options["context"]`."""
        super().reset(seed=seed)
        network = self._task.network
        context = self._task.draw_starts(self.np_random, count=1)
        if options and options.keys() & {"context", STATE}:
            context, frame_format = read_context(network, options.get("context"), options.get(STATE))
            if frame_format.is_batch:
                raise InputError("an env starts from one context, not a batch")
        self._sampler = Sampler.seeded(int(self.np_random.integers(SEED_LIMIT)), temperature=self._temperature)
        self._imagination = network.stepper(context)
        self._frames = context.frames[0, -1]
        self._steps = 0
        self._observation = self._task.observation(context.frames[0, -1], context.states[0, -1])
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Imagine the next frame and state. The task gives the reward, and says whether the episode ends."""
        if self._imagination is None:
            raise ResetNeeded("call reset before step")
        task = self._task
        features = task.network.layout.actions.encode(flatten_action(self.action_space, action)[None])
        future = self._imagination.step(to_tensor(features, task.network.device), self._sampler)
        self._frames = future.frames[0]
        self._steps += 1
        before = self._observation
        self._observation = task.observation(future.frames[0], future.states[0])
        reward = task.reward(before, action, self._observation, future.rewards[0])
        terminated = task.is_terminal(before, action, self._observation, future.ends[0])
        return self._observation, reward, terminated, self._steps >= task.max_steps, {}

    def render(self) -> Any:
        """The cameras' frames, side by side."""
        if self.render_mode is None:
            return None
        if self._imagination is None:
            raise ResetNeeded("call reset before render")
        return np.hstack(list(to_pixels(self._frames)))
