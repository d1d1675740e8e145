"""A user's frames, actions and states as a network's tensors, and its frames back in the user's format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.config.world import CONTEXT
from gambol.errors import InputError
from gambol.frames import resize
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.spaces.flat import flatten_action
from gambol.world.base import Context, GoalScene, WorldNetwork

MAX_STEPS = 100_000
FRAME_AXES = 4  # cameras, colours, height and width
_FORMATS = "uint8 (..., H, W, 3), or floats (..., 3, H, W) in [0, 1]"
_FLOAT_TOLERANCE = 0.01  # how far a float frame may stray from [0, 1]


@dataclass(frozen=True, kw_only=True)
class FrameFormat:
    """How a user gave frames, and so how they are returned."""

    is_tensor: bool
    is_float: bool
    channels_last: bool
    cameras: list[str] | None = None  # the keys of a dict, or None for a bare array
    is_batch: bool = True

    def convert(self, frames: Tensor) -> Any:
        """Turn (B, ..., cameras, 3, H, W) frames into this format. Without a camera it returns None."""
        if frames.shape[-FRAME_AXES] == 0:
            return None
        if not self.is_batch:
            frames = frames[0]
        videos = [self._convert_video(video) for video in frames.unbind(dim=-FRAME_AXES)]
        return videos[0] if self.cameras is None else dict(zip(self.cameras, videos, strict=True))

    def _convert_video(self, video: Tensor) -> Any:
        video = video.movedim(-3, -1) if self.is_float else torch.from_numpy(to_pixels(video))
        if not self.channels_last:
            video = video.movedim(-1, -3)
        return video.contiguous() if self.is_tensor else video.contiguous().cpu().numpy()


def to_pixels(frames: Tensor) -> np.ndarray:
    """Turn float (..., 3, H, W) frames in [0, 1] into uint8 (..., H, W, 3)."""
    return (255 * frames).round_().byte().movedim(-3, -1).contiguous().cpu().numpy()


def read_frames(network: WorldNetwork, frames: Any, name: str) -> tuple[Tensor, FrameFormat]:
    """Frames as (..., cameras, 3, H, W), resized to the model's size. `name` is the argument's, for errors."""
    cameras = network.layout.cameras
    if not cameras:
        raise InputError(f"this model has no camera, so {name} must be None. It takes states.")
    if frames is None:
        raise InputError(f"{name} must be frames of {', '.join(cameras)}, got None")
    is_named = isinstance(frames, Mapping)
    by_camera = frames if is_named else {cameras[0]: frames}
    if set(by_camera) != set(cameras):
        given = f"has {', '.join(map(str, frames))}" if is_named else "is one array"
        raise InputError(f"the model's cameras are {', '.join(cameras)}, and {name} {given}; give a dict of them")
    videos, formats = zip(*(_read_video(network, by_camera[camera], name) for camera in cameras), strict=True)
    if len({video.shape for video in videos}) > 1:
        raise InputError(f"the cameras of {name} differ in shape: {[tuple(video.shape[:-3]) for video in videos]}")
    return torch.stack(videos, dim=-FRAME_AXES), replace(formats[0], cameras=cameras if is_named else None)


def read_context(network: WorldNetwork, context: Any, state: Any) -> tuple[Context, FrameFormat]:
    """A batch of contexts. Of more than two frames the last two are taken. A single one stands for a scene at rest."""
    if context is None and not network.layout.cameras:
        frames = torch.empty(*_finite_array(state if state is not None else [], "state").shape[:-1], 0, 3, 0, 0)
        frames = frames.to(network.device)
        frame_format = FrameFormat(is_tensor=False, is_float=False, channels_last=True)
    else:
        frames, frame_format = read_frames(network, context, "context")
    leading = frames.shape[:-FRAME_AXES]
    if len(leading) > 2:
        raise InputError(f"context is one frame, a clip or a batch of clips, and has {len(leading)} leading axes")
    states = _read_states(network, state, leading)
    for _ in range(2 - len(leading)):  # add the axes for time and for the batch
        frames = frames[None]
        states = states[None]
    last_times = [max(0, frames.shape[1] - back) for back in range(CONTEXT, 0, -1)]
    return Context(frames[:, last_times], states[:, last_times]), replace(frame_format, is_batch=len(leading) == 2)


def read_goal(network: WorldNetwork, frames: Any, state: Any, *, count: int) -> GoalScene | None:
    """The goals of `count` plans, from one goal or from one for each. NaN marks a value that does not matter."""
    if frames is None and state is None:
        return None
    images = None if frames is None else _for_each(read_frames(network, frames, "goal")[0], FRAME_AXES, count, "goal")
    if state is None:
        return GoalScene(images, None)
    layout = network.layout
    if not layout.state_dim:
        raise InputError("this model has no state, so it takes no goal state. Train one with --state.")
    states = _finite_array(state, "goal_state", allows_nan=True)
    if states.shape[-1:] != (layout.state_dim,):
        names = ", ".join(layout.state_names)
        raise InputError(f"a goal state has {layout.state_dim} values, from {names}; got the shape {states.shape}")
    if np.isnan(states).all(axis=-1).any():
        raise InputError("every value of the goal state is NaN, so nothing would matter")
    return GoalScene(
        images, _for_each(to_tensor(layout.state.standardize(states), network.device), 1, count, "goal_state")
    )


def _for_each(goal: Tensor, axes: int, count: int, name: str) -> Tensor:
    if goal.shape[:-axes] not in ((), (count,)):
        given = "×".join(map(str, goal.shape[:-axes]))
        raise InputError(f"{name} is one goal, or one for each of a batch's {count} contexts; got {given}")
    return goal.expand(count, *goal.shape[-axes:])


def read_actions(network: WorldNetwork, actions: Any, steps: int | None, *, clips: int, is_batch: bool) -> Tensor:
    """Actions as (B, T, features). A model without actions takes a number of `steps` instead."""
    width = network.layout.actions.width
    if actions is None and width == 0:
        count = parse_value(values.whole(1, MAX_STEPS), network.options.horizon if steps is None else steps, "steps")
        return torch.empty(clips, count, 0, device=network.device)
    if actions is None or steps is not None:
        raise InputError(
            f"this model takes actions of {width} values, and their number decides the steps. Give actions, and no "
            "steps=."
        )
    rows = read_action_rows(network, actions, "actions", leading=(clips,) if is_batch else ())
    if not 1 <= rows.shape[-2] <= MAX_STEPS:
        raise InputError(f"expected 1 to {MAX_STEPS:,} actions, got {rows.shape[-2]:,}")
    return to_tensor(network.layout.actions.encode(rows if is_batch else rows[None]), network.device)


def read_action_rows(network: WorldNetwork, actions: Any, name: str, *, leading: tuple[int, ...] = ()) -> np.ndarray:
    """Rows as (*leading, T, width), from an array or from a list of actions of a Dict or Tuple space."""
    space = network.layout.actions.space
    width = network.layout.actions.width
    is_nested = isinstance(actions, list | tuple) and len(actions) > 0 and isinstance(actions[0], Mapping | tuple)
    if is_nested and space is not None and space.shape is None:
        actions = [flatten_action(space, action) for action in actions]
    rows = _finite_array(actions, name).astype(np.float32)
    time_axis = len(leading)
    if rows.ndim <= time_axis or rows.shape[:time_axis] != leading or np.prod(rows.shape[time_axis + 1 :]) != width:
        wanted = ", ".join(map(str, (*leading, "steps", width)))
        takes = f"takes {name} of shape ({wanted})" if width else "takes no actions, only steps=N"
        raise InputError(f"the model {takes}, and got {rows.shape}")
    return rows.reshape(*rows.shape[: time_axis + 1], width)


def _read_video(network: WorldNetwork, video: Any, name: str) -> tuple[Tensor, FrameFormat]:
    """One camera's frames as (..., 3, H, W)."""
    array = _finite_array(video, name)
    channels_last = array.shape[-1:] == (3,)
    is_float = array.dtype.kind == "f"
    if array.ndim < 3 or array.size == 0 or not (channels_last or array.shape[-3] == 3):
        raise InputError(f"{name} must be {_FORMATS}, got {array.dtype} {array.shape}")
    if array.min() < -_FLOAT_TOLERANCE or array.max() > (1 + _FLOAT_TOLERANCE if is_float else 255):
        raise InputError(f"{name} must be {_FORMATS}, got {array.dtype} from {array.min():g} to {array.max():g}")
    if not channels_last:
        array = np.moveaxis(array, -3, -1)
    pixels = np.array(np.rint(255 * array.clip(0, 1)) if is_float else array, np.uint8, order="C")
    size = network.layout.size
    if pixels.shape[-3:-1] != size:
        resized = [resize(frame, *size) for frame in pixels.reshape(-1, *pixels.shape[-3:])]
        pixels = np.reshape(resized, (*pixels.shape[:-3], *size, 3))
    frame_format = FrameFormat(is_tensor=torch.is_tensor(video), is_float=is_float, channels_last=channels_last)
    return frames_to_tensor(pixels, network.device), frame_format


def _read_states(network: WorldNetwork, state: Any, leading: tuple[int, ...]) -> Tensor:
    """The state of each frame, in standard units."""
    layout = network.layout
    if state is not None and layout.state_dim == 0:
        raise InputError("this model takes no state")
    if state is None and layout.state_dim > 0:
        names = ", ".join(layout.state_names)
        raise InputError(f"this model takes the state of each context frame: {layout.state_dim} values, from {names}")
    shape = (*leading, layout.state_dim)
    states = np.empty(shape) if state is None else _finite_array(state, "state")
    if states.shape != shape:
        raise InputError(f"state must have the shape {shape}, got {states.shape}")
    return to_tensor(layout.state.standardize(states), network.device)


def _finite_array(value: Any, name: str, *, allows_nan: bool = False) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu() if torch.is_tensor(value) else value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "fiub" or not (np.isfinite(array) | allows_nan & np.isnan(array)).all():
        found = "NaN or infinity" if array.dtype.kind == "f" else array.dtype
        raise InputError(f"{name} must hold finite numbers, and holds {found}")
    return array
