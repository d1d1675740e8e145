"""What a world model sees of an env, and how it acts in it."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from gambol.errors import InputError
from gambol.spaces.description import describe, rebuild
from gambol.spaces.flat import MAX_ACTION_VALUES

STATE = "state"  # the state's key in an observation that also has a camera
_MAX_SIDE = 4096
_MAX_STATE = 2**16


@dataclass(frozen=True, kw_only=True)
class ModelView:
    """The spaces of a world model as an env, and where a real env has their values.

    A policy that learns inside a model stores this, so it plays in the real env without the model.

    Attributes:
        cameras: Their names in the model's data.
        size: The frames' height and width.
        states: The names of the vectors that are joined into the state.
        stride: How many of the env's actions one action of the model holds.
    """

    cameras: tuple[str, ...]
    size: tuple[int, int]
    states: tuple[str, ...]
    state_size: int
    stride: int
    action_space: Space

    @property
    def observation_space(self) -> Space:
        """A frame, a state, or if there are several of those, a dict of them."""
        parts: dict[str, Space] = {camera: spaces.Box(0, 255, (*self.size, 3), np.uint8) for camera in self.cameras}
        if self.state_size:
            parts[STATE] = spaces.Box(-np.inf, np.inf, (self.state_size,))
        return next(iter(parts.values())) if len(parts) == 1 else spaces.Dict(parts)

    def observation(self, frames: Any, state: Any) -> Any:
        """An observation in that space, from the frames of each camera in turn, and the state in the env's units."""
        parts = dict(zip(self.cameras, frames, strict=True))
        if self.state_size:
            parts[STATE] = state
        return next(iter(parts.values())) if len(parts) == 1 else parts

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"action_space": describe(self.action_space)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            height, width = map(int, fields["size"])
            view = cls(
                cameras=tuple(map(str, fields["cameras"])),
                size=(height, width),
                states=tuple(map(str, fields["states"])),
                state_size=int(fields["state_size"]),
                stride=int(fields["stride"]),
                action_space=rebuild(fields["action_space"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"model_view is not as gambol writes it ({error!r}). Leave it out, since training in a world model "
                "sets it."
            ) from None
        sides_fit = min(view.size) >= bool(view.cameras) and max(view.size) <= _MAX_SIDE
        if not (sides_fit and 0 <= view.state_size <= _MAX_STATE and 1 <= view.stride <= MAX_ACTION_VALUES):
            raise InputError("model_view has a size, a state or a stride that no world model has")
        return view
