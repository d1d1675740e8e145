"""Objects that glide across frames, and bounce off their edges."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from gambol.config import values
from gambol.config.data import Size
from gambol.config.objects import MAX_COUNT
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.objects.cache import ObjectCache, as_cache
from gambol.objects.sprite import Sprite

_SIDES = (0.12, 0.4)  # an object's longer side, as a share of the frame's shorter one
_SPEEDS = (0.01, 0.125)  # of that side, in a frame
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Glider(NamedTuple):
    colours: np.ndarray  # float32 (h, w, 3) in 0…255, times the mask
    clear: np.ndarray  # (h, w, 3): 1 − the mask
    start: tuple[float, float]  # of its centre, as (y, x)
    velocity: tuple[float, float]


class Distractors:
    """Sets `count` objects of a cache gliding.

    Each keeps its size and speed as a share of the frame, within limits that keep it in view and the scene visible.
    `recolor` is for objects mined from the scene itself, which would otherwise look like its own.
    """

    def __init__(self, cache: ObjectCache, count: int = 3, recolor: bool = False) -> None:
        if not isinstance(cache, ObjectCache):
            raise InputError(f"expected an ObjectCache, got {type(cache).__name__}; ObjectCache.load reads a file")
        self.cache, self.count = cache, parse_value(values.whole(1, MAX_COUNT), count, "count")
        self._recolor, self._fitted = recolor, WeakKeyDictionary[Sprite, dict[Size, Any]]()

    def __reduce__(self) -> Any:
        return type(self), (self.cache, self.count, self._recolor)

    def launch(self, size: Size, random: np.random.Generator, within: Size | None = None) -> list[Glider]:
        """For frames of `size`, or for a crop of them that is `within`. None while the cache is not ready."""
        if not self.cache.ready:
            return []
        area, side, gliders = within or size, min(size), []
        count = max(1, round(self.count * math.prod(area) / math.prod(size)))
        draws = random.random((count, 3)).tolist()
        for (sprite, motion, is_mirrored), (y, x, turn) in zip(
            self.cache._pick(count, random, True), draws, strict=True
        ):
            colours, clear, scale = self._fit(sprite, size, is_mirrored)
            if self._recolor:
                colours = _recolored(colours, 1 - clear, random)
            speed = min(max(scale * math.hypot(*motion), _SPEEDS[0] * side), _SPEEDS[1] * side)
            angle = math.atan2(motion[1], motion[0]) if motion.any() else math.tau * turn
            gliders.append(
                Glider(colours, clear, (y * area[0], x * area[1]), (speed * math.sin(angle), speed * math.cos(angle)))
            )
        return gliders

    def _fit(self, sprite: Sprite, size: Size, is_mirrored: bool) -> tuple[np.ndarray, np.ndarray, float]:
        known = self._fitted.setdefault(sprite, {})
        if size not in known:
            longer = max(sprite.box[2:])
            wanted = longer * math.sqrt(math.prod(size) / math.prod(sprite.frame))
            scale = min(max(wanted, _SIDES[0] * min(size)), _SIDES[1] * min(size)) / longer
            known[size] = (
                sprite.rgba((max(1, round(scale * sprite.box[2])), max(1, round(scale * sprite.box[3])))),
                scale,
            )
        rgba, scale = known[size]
        rgba = (rgba[:, ::-1] if is_mirrored else rgba).astype(np.float32)
        mask = (rgba[..., 3:] / 255).repeat(3, axis=2)
        return rgba[..., :3] * mask, 1 - mask, scale


def draw(gliders: Sequence[Glider], frame: np.ndarray, time: float, bounds: tuple[float, float] = (0, 255)) -> None:
    """Into a frame (H, W, 3) or (H, W, 1), whose black and white are `bounds`."""
    height, width, channels = frame.shape
    rounding = 0 if frame.dtype.kind == "f" else 0.5
    for colours, clear, start, velocity in gliders:
        top = round(_bounce(start[0] + time * velocity[0], height) - len(colours) / 2)
        left = round(_bounce(start[1] + time * velocity[1], width) - colours.shape[1] / 2)
        below = frame[max(0, top) : top + len(colours), max(0, left) : left + colours.shape[1]]
        y, x = max(0, -top), max(0, -left)
        colours, clear = (part[y : y + below.shape[0], x : x + below.shape[1]] for part in (colours, clear))
        if channels == 1:
            colours, clear = colours @ _LUMA, clear[..., :1]
        if bounds != (0, 255):
            colours = colours * ((bounds[1] - bounds[0]) / 255) + bounds[0] * (1 - clear)
        below[...] = (below * clear + colours + rounding) if rounding else (below * clear + colours).clip(*bounds)


def cover(gliders: Sequence[Glider], size: Size, time: float) -> np.ndarray:
    """bool (H, W): the pixels that they touch."""
    frame = np.zeros((*size, 3), np.float32)
    draw([glider._replace(colours=1 - glider.clear) for glider in gliders], frame, time)
    return frame[..., 0] > 0


def paste_clip(
    frames: Any, cache: ObjectCache, count: int = 3, *, recolor: bool = False, seed: int | None = None
) -> tuple[Any, Any]:
    """A copy of a clip with objects gliding across it, and the bool (T, H, W) masks of what they cover.

    `frames` is an array of uint8 (T, H, W, 3), or a tensor of floats (T, 3, H, W) in [0, 1].
    """
    is_tensor = torch.is_tensor(frames)
    film = np.array(frames.detach().cpu().movedim(1, -1) if is_tensor and frames.ndim == 4 else frames)
    if film.ndim != 4 or film.shape[3] != 3 or not film.size or film.dtype.char not in ("fd" if is_tensor else "B"):
        raise InputError(
            f"a clip is uint8 (T, H, W, 3), or a float tensor (T, 3, H, W); got {film.dtype} {np.shape(frames)}"
        )
    gliders = Distractors(as_cache(cache), count, recolor).launch(film.shape[1:3], np.random.default_rng(seed))
    for time, frame in enumerate(film):
        draw(gliders, frame, time, (0, 1 if is_tensor else 255))
    masks = np.stack([cover(gliders, film.shape[1:3], time) for time in range(len(film))])
    if is_tensor:
        return torch.from_numpy(film).movedim(-1, 1).to(frames.device), torch.from_numpy(masks).to(frames.device)
    return film, masks


def _bounce(place: float, side: int) -> float:
    return side - abs(place % (2 * side) - side)


def _recolored(colours: np.ndarray, mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Its shading around another colour: of three drawn, the one farthest from its own."""
    own, choices = colours.sum(axis=(0, 1)) / max(mask[..., 0].sum(), 1e-6), 255 * random.random((3, 3), np.float32)
    shift = choices[np.abs(choices - own).sum(axis=1).argmax()] - own
    return np.clip(colours + shift * mask, 0, 255 * mask)
