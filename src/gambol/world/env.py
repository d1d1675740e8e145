"""A world model as a Gymnasium env."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.error import ResetNeeded

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.storage import Tree
from gambol.world.actions import to_row
from gambol.world.inputs import read_past
from gambol.world.judge import to_pixels
from gambol.world.network import Network, Past
from gambol.world.rollout import Rollout
from gambol.world.sampling import Sampler

STATE = "state"
Rule = Callable[[Any, Any, Any], Any]


class WorldEnv(Env):
    """It observes a frame, or with several cameras or a state a dict of them.

    `reset(options={"context": frames, "state": states})` starts from a context of your own.
    """

    def __init__(
        self,
        network: Network,
        starts: Tree,
        sampler: Sampler,
        reward: Callable[..., float] | None,
        terminated: Callable[..., bool] | None,
        max_steps: int | None,
        render_mode: str | None,
    ) -> None:
        layout = network.layout
        if layout.actions.space is None:
            raise InputError("an env needs actions, and this model's data had none")
        if reward is None and layout.rewards is None:
            raise InputError("this model's data had no rewards, so give a function: world.as_env(reward=...)")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": layout.fps or 10}
        self.render_mode = parse_value(values.optional(values.choice("rgb_array")), render_mode, "render_mode")
        self._network, self._starts, self._sampler = network, starts, sampler
        self._reward, self._terminated = _rule(reward, "reward"), _rule(terminated, "terminated")
        limit = starts["longest"] if max_steps is None else max_steps
        self._max_steps, self._steps = parse_value(values.whole(1, 10**9), limit, "max_steps"), 0
        parts: dict[str, spaces.Space] = {
            camera: spaces.Box(0, 255, (*layout.size, 3), np.uint8) for camera in layout.cameras
        }
        parts |= {STATE: spaces.Box(-np.inf, np.inf, (layout.state_dim,))} if layout.state_dim else {}
        self.observation_space = parts[layout.cameras[0]] if len(parts) == 1 else spaces.Dict(parts)
        self.action_space, self._rollout = layout.actions.space, None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        network, at = self._network, self.np_random.integers(len(self._starts["frames"]), size=1)
        if options and "context" in options:
            past, form = read_past(network, options["context"], options.get(STATE))
            if form.is_batch:
                raise InputError("an env starts from one context, not a batch")
        else:
            states = to_tensor(network.layout.state.standardize(self._starts["states"][at]), network.device)
            past = Past(frames_to_tensor(self._starts["frames"][at], network.device), states)
        assert self._sampler.generator is not None
        self._sampler.generator.manual_seed(int(self.np_random.integers(2**62)))
        self._rollout, self._steps = Rollout(network, past, reads=True), 0  # type: ignore[assignment]
        return self._observe(past.frames[0, -1], past.states[0, -1]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._rollout is None:
            raise ResetNeeded("call reset before step")
        layout, before = self._network.layout, self._observation
        features = to_tensor(layout.actions.encode(to_row(self.action_space, action)[None]), self._network.device)
        step, self._steps = self._rollout.step(features, self._sampler), self._steps + 1
        seen = self._observe(step.frames[0], step.states[0])
        if self._reward is None:
            # No further than the recorded rewards go, or an agent would seek out the model's mistakes.
            reward = layout.rewards.restore(step.rewards.cpu().numpy()).clip(layout.rewards.low, layout.rewards.high)[0]
        else:
            reward = self._reward(before, action, seen)
        ended = (
            layout.has_ends and step.ends.item() > 0.5
            if self._terminated is None
            else self._terminated(before, action, seen)
        )
        return seen, float(reward), bool(ended), self._steps >= self._max_steps, {}

    def render(self) -> Any:
        return np.hstack(list(self._frames)) if self.render_mode else None

    def _observe(self, frames: Any, state: Any) -> Any:
        layout, self._frames = self._network.layout, to_pixels(frames)
        parts = dict(zip(layout.cameras, self._frames.copy(), strict=True))
        parts |= {STATE: layout.state.restore(state.cpu().numpy())} if layout.state_dim else {}
        self._observation = parts[layout.cameras[0]] if len(parts) == 1 else parts
        return self._observation


def _rule(function: Any, name: str) -> Rule | None:
    """Of (previous observation, action, observation), whichever of those the user's function takes."""
    if function is None:
        return None
    rules: dict[int, Rule] = {
        1: lambda before, action, after: function(after),
        2: lambda before, action, after: function(after, action),
        3: function,
    }
    for count in rules if callable(function) else ():
        try:
            inspect.signature(function).bind(*range(count))
        except TypeError:
            continue
        return rules[count]
    raise InputError(
        f"{name} is a function of (observation), (observation, action) or (previous observation, action, observation)"
    )
