"""A user's frames, actions and states as a network's tensors, and its frames back in the user's form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.config.world import CONTEXT
from gambol.errors import InputError
from gambol.frames import resize
from gambol.nets.tensors import frames_to_tensor, to_tensor
from gambol.world.actions import to_row
from gambol.world.judge import to_pixels
from gambol.world.network import Network, Past

MAX_STEPS = 100_000
_FORMS = "uint8 (..., H, W, 3), or floats (..., 3, H, W) in [0, 1]"


class Form(NamedTuple):
    """How frames were given, and so how they go back."""

    cameras: list[str] | None  # None for a bare array
    is_tensor: bool
    is_float: bool
    channels_last: bool
    is_batch: bool = True

    def give(self, frames: Tensor) -> Any:
        """From (B, ..., cameras, 3, H, W)."""
        films = [self._film(film) for film in (frames if self.is_batch else frames[0]).unbind(dim=-4)]
        return films[0] if self.cameras is None else dict(zip(self.cameras, films, strict=True))

    def _film(self, film: Tensor) -> Any:
        film = film.movedim(-3, -1) if self.is_float else torch.from_numpy(to_pixels(film))
        film = (film if self.channels_last else film.movedim(-1, -3)).contiguous()
        return film if self.is_tensor else film.cpu().numpy()


def read_frames(network: Network, frames: Any, name: str) -> tuple[Tensor, Form]:
    """(..., cameras, 3, H, W), resized to the model's size."""
    cameras, is_named = network.layout.cameras, isinstance(frames, Mapping)
    if set(frames) != set(cameras) if is_named else len(cameras) > 1:
        given = f"has {', '.join(map(str, frames))}" if is_named else "is one array"
        raise InputError(f"the model's cameras are {', '.join(cameras)}, and {name} {given}; give a dict of them")
    films, forms = zip(*(_read_film(network, frames[c] if is_named else frames, name) for c in cameras), strict=True)
    if len({film.shape for film in films}) > 1:
        raise InputError(f"the cameras of {name} differ in shape: {[tuple(film.shape[:-3]) for film in films]}")
    return torch.stack(films, dim=-4), forms[0]._replace(cameras=cameras if is_named else None)


def _read_film(network: Network, film: Any, name: str) -> tuple[Tensor, Form]:
    array = _array(film, name)
    channels_last, is_float = array.shape[-1:] == (3,), array.dtype.kind == "f"
    if array.ndim < 3 or not array.size or not (channels_last or array.shape[-3] == 3):
        raise InputError(f"{name} must be {_FORMS}, got {array.dtype} {array.shape}")
    if not (array.min() >= -0.01 and array.max() <= (1.01 if is_float else 255)):
        raise InputError(f"{name} must be {_FORMS}, got {array.dtype} from {array.min():g} to {array.max():g}")
    array, size = array if channels_last else np.moveaxis(array, -3, -1), network.layout.size
    pixels = np.ascontiguousarray(np.rint(255 * array.clip(0, 1)) if is_float else array, np.uint8)
    if pixels.shape[-3:-1] != size:
        resized = [resize(frame, *size) for frame in pixels.reshape(-1, *pixels.shape[-3:])]
        pixels = np.reshape(resized, (*pixels.shape[:-3], *size, 3))
    return frames_to_tensor(pixels.copy(), network.device), Form(None, torch.is_tensor(film), is_float, channels_last)


def read_past(network: Network, context: Any, state: Any) -> tuple[Past, Form]:
    """Of more than two frames the last two are taken. A single one stands for a scene at rest."""
    frames, form = read_frames(network, context, "context")
    if frames.ndim > 6:
        raise InputError(f"context is one frame, a clip or a batch of clips, and has {frames.ndim - 4} leading axes")
    leading, width = frames.shape[:-4], network.layout.state_dim
    if (state is None) != (width == 0):
        wanted = f"the state of each context frame: {width} values, from {', '.join(network.layout.state_names)}"
        raise InputError(f"this model takes {wanted if width else 'no state'}")
    states = np.empty((*leading, 0)) if state is None else _array(state, "state")
    if states.shape != (*leading, width):
        raise InputError(f"state must have the shape {(*leading, width)}, got {states.shape}")
    parts = frames, to_tensor(network.layout.state.standardize(states), network.device)
    clips = [part[(None,) * (2 - len(leading))] for part in parts]
    last = [max(0, clips[0].shape[1] - back) for back in range(CONTEXT, 0, -1)]
    return Past(*(part[:, last] for part in clips)), form._replace(is_batch=len(leading) == 2)


def read_actions(network: Network, actions: Any, steps: int | None, clips: int, is_batch: bool) -> Tensor:
    """(B, T, features)"""
    coding, leading = network.layout.actions, (clips,) if is_batch else ()
    if actions is None and not coding.width:
        count = parse_value(values.whole(1, MAX_STEPS), network.options.horizon if steps is None else steps, "steps")
        return torch.empty(clips, count, 0, device=network.device)
    if actions is None or steps is not None:
        raise InputError(f"this model takes actions of {coding.width} values, and their number decides the steps")
    rows = read_rows(network, actions, leading, "actions")
    if not 1 <= rows.shape[-2] <= MAX_STEPS:
        raise InputError(f"expected 1 to {MAX_STEPS:,} actions, got {rows.shape[-2]:,}")
    return to_tensor(coding.encode(rows if is_batch else rows[None]), network.device)


def read_rows(network: Network, actions: Any, leading: tuple[int, ...], name: str) -> np.ndarray:
    """(*leading, T, width), from an array or from a list of actions of a Dict or Tuple space."""
    coding = network.layout.actions
    is_nested = coding.space is not None and coding.space.shape is None
    if is_nested and isinstance(actions, list | tuple) and len(actions) and isinstance(actions[0], Mapping | tuple):
        actions = [to_row(coding.space, action) for action in actions]  # type: ignore[arg-type]
    rows = _array(actions, name).astype(np.float32)
    each = rows.shape[len(leading) + 1 :]
    if rows.ndim <= len(leading) or rows.shape[: len(leading)] != leading or np.prod(each) != coding.width:
        wanted = ", ".join(map(str, (*leading, "steps", coding.width)))
        takes = f"takes {name} of shape ({wanted})" if coding.width else "takes no actions, only steps=N"
        raise InputError(f"the model {takes}, and got {rows.shape}")
    return rows.reshape(*rows.shape[: len(leading) + 1], coding.width)


def _array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu() if torch.is_tensor(value) else value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is no array: {error}") from None
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        found = "NaN or infinity" if array.dtype.kind == "f" else array.dtype
        raise InputError(f"{name} must hold finite numbers, and holds {found}")
    return array
