"""What makes an env of a world model: its spaces, where episodes start, what they pay, and when they end."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.storage import Tree
from gambol.world.base import Context, WorldNetwork
from gambol.world.inputs import to_pixels
from gambol.world.objective import recorded_units

_END_PROBABILITY = 0.5
_DEFAULT_FPS = 10
_MAX_TIME_LIMIT = 10**9

Rule = Callable[[Any, Any, Any], Any]  # a function of (previous observation, action, observation)


class ImaginedTask:
    """The rules that `WorldEnv` and `WorldEnvs` share. The latter takes the methods for batches.

    An observation is a frame, a state, or a dict of several. `reward` and `terminated` are a
    user's functions, which replace the model's heads. `starts` are a provenance's recorded contexts.
    """

    def __init__(
        self,
        network: WorldNetwork,
        starts: Tree,
        *,
        reward: Callable[..., float] | None = None,
        terminated: Callable[..., bool] | None = None,
        max_steps: int | None = None,
    ) -> None:
        layout = network.layout
        self.view = layout.view
        self.fps = layout.fps or _DEFAULT_FPS
        if reward is None and layout.rewards is None:
            raise InputError("this model's data had no rewards, so give a function: world.as_env(reward=...)")
        self.network = network
        self._starts = starts
        self._reward = _as_rule(reward, "reward")
        self._terminated = _as_rule(terminated, "terminated")
        time_limit = starts["longest"] if max_steps is None else max_steps
        self.max_steps: int = parse_value(values.whole(1, _MAX_TIME_LIMIT), time_limit, "max_steps")

    def draw_starts(self, random: np.random.Generator, *, count: int) -> Context:
        """A batch of the recorded contexts."""
        chosen = random.integers(len(self._starts["frames"]), size=count)
        frames = frames_to_tensor(self._starts["frames"][chosen], self.network.device)
        states = self.network.layout.state.standardize(self._starts["states"][chosen])
        return Context(frames, to_tensor(states, self.network.device))

    def observation(self, frames: Tensor, state: Tensor) -> Any:
        """The observation of one (cameras, 3, H, W) frame, and of its state in standard units."""
        layout = self.network.layout
        return self.view.observation(to_pixels(frames), layout.state.restore(state.cpu().numpy()))

    def reward(self, before: Any, action: Any, after: Any, predicted: Tensor) -> float:
        """A step's reward. `predicted` is the reward head's, in standard units."""
        if self._reward is not None:
            return float(self._reward(before, action, after))
        return recorded_units(self.network.layout, predicted).item()

    def is_terminal(self, before: Any, action: Any, after: Any, end_probability: Tensor) -> bool:
        """Ask the user's function if there is one, and otherwise the model, if its data had ends."""
        if self._terminated is not None:
            return bool(self._terminated(before, action, after))
        return self.network.layout.has_ends and end_probability.item() > _END_PROBABILITY

    def observations(self, frames: Tensor, states: Tensor) -> Any:
        """A batch of observations as tensors, from (N, cameras, 3, H, W) frames and states in standard units."""
        stats = self.network.layout.state
        pixels = (255 * frames).round_().to(torch.uint8).movedim(2, -1).unbind(dim=1)
        states = states * to_tensor(stats.std, states.device) + to_tensor(stats.mean, states.device)
        return self.view.observation(pixels, states)

    def rewards(self, before: Any, actions: Any, after: Any, predicted: Tensor) -> Tensor:
        """As `reward`, for a batch."""
        if self._reward is not None:
            return _one_for_each(self._reward(before, actions, after), like=predicted, name="reward")
        return recorded_units(self.network.layout, predicted)

    def are_terminal(self, before: Any, actions: Any, after: Any, end_probabilities: Tensor) -> Tensor:
        """As `is_terminal`, for a batch."""
        if self._terminated is not None:
            flags = self._terminated(before, actions, after)
            return _one_for_each(flags, like=end_probabilities, name="terminated").bool()
        return (end_probabilities > _END_PROBABILITY) & self.network.layout.has_ends


def _one_for_each(given: Any, *, like: Tensor, name: str) -> Tensor:
    found = torch.as_tensor(given, dtype=like.dtype, device=like.device)
    if found.shape != like.shape:
        raise InputError(f"{name} must return a value for each of {len(like)} envs, and gave {tuple(found.shape)}")
    return found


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
