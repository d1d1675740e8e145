"""What makes an env of a world model: its spaces, where episodes start, what they pay, and when they end."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.storage import Tree
from gambol.world.inputs import to_pixels
from gambol.world.network import Context, VideoNetwork

STATE = "state"  # its key in an observation
_END_PROBABILITY = 0.5
_MAX_TIME_LIMIT = 10**9

Rule = Callable[[Any, Any, Any], Any]  # a function of (previous observation, action, observation)


class ImaginedTask:
    """The rules that `WorldEnv` and `WorldEnvs` share.

    An observation is a frame, or with several cameras or a state, a dict of them. `reward` and `terminated` are a
    user's functions, which replace the model's heads. `starts` are a provenance's recorded contexts.
    """

    def __init__(
        self,
        network: VideoNetwork,
        starts: Tree,
        *,
        reward: Callable[..., float] | None = None,
        terminated: Callable[..., bool] | None = None,
        max_steps: int | None = None,
    ) -> None:
        layout = network.layout
        if layout.actions.space is None:
            raise InputError("an env needs actions, and this model's data had none")
        if reward is None and layout.rewards is None:
            raise InputError("this model's data had no rewards, so give a function: world.as_env(reward=...)")
        self.network = network
        self._starts = starts
        self._reward = _as_rule(reward, "reward")
        self._terminated = _as_rule(terminated, "terminated")
        time_limit = starts["longest"] if max_steps is None else max_steps
        self.max_steps: int = parse_value(values.whole(1, _MAX_TIME_LIMIT), time_limit, "max_steps")
        self.action_space: Space = layout.actions.space
        parts: dict[str, Space] = {camera: spaces.Box(0, 255, (*layout.size, 3), np.uint8) for camera in layout.cameras}
        if layout.state_dim:
            parts[STATE] = spaces.Box(-np.inf, np.inf, (layout.state_dim,))
        self.observation_space = parts[layout.cameras[0]] if len(parts) == 1 else spaces.Dict(parts)

    def draw_start(self, random: np.random.Generator) -> Context:
        """One of the recorded contexts, as a batch of one."""
        chosen = random.integers(len(self._starts["frames"]), size=1)
        frames = frames_to_tensor(self._starts["frames"][chosen], self.network.device)
        states = self.network.layout.state.standardize(self._starts["states"][chosen])
        return Context(frames, to_tensor(states, self.network.device))

    def observation(self, frames: Tensor, state: Tensor) -> Any:
        """The observation of one (cameras, 3, H, W) frame, and of its state in standard units."""
        layout = self.network.layout
        parts = dict(zip(layout.cameras, to_pixels(frames), strict=True))
        if layout.state_dim:
            parts[STATE] = layout.state.restore(state.cpu().numpy())
        return parts[layout.cameras[0]] if len(parts) == 1 else parts

    def reward(self, before: Any, action: Any, after: Any, predicted: Tensor) -> float:
        """A step's reward. `predicted` is the reward head's, in standard units."""
        if self._reward is not None:
            return float(self._reward(before, action, after))
        stats = self.network.layout.rewards
        assert stats is not None
        # It goes no further than the recorded rewards, or an agent would seek out the model's mistakes.
        return stats.restore(predicted.cpu().numpy()).clip(stats.low, stats.high).item()

    def is_terminal(self, before: Any, action: Any, after: Any, end_probability: Tensor) -> bool:
        """Ask the user's function if there is one, and otherwise the model, if its data had ends."""
        if self._terminated is not None:
            return bool(self._terminated(before, action, after))
        return self.network.layout.has_ends and end_probability.item() > _END_PROBABILITY


def _as_rule(function: Any, name: str) -> Rule | None:
    """Adapt a user's function to a `Rule`, by the number of arguments that it takes."""
    if function is None:
        return None
    rules: dict[int, Rule] = {
        1: lambda before, action, after: function(after),
        2: lambda before, action, after: function(after, action),
        3: function,
    }
    for count, rule in rules.items():
        if callable(function) and _takes(function, count):
            return rule
    raise InputError(
        f"{name} is a function of (observation), (observation, action) or (previous observation, action, observation)"
    )


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True
