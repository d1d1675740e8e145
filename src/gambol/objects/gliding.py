"""Objects that glide across frames, and bounce off their edges."""

import math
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
from gambol.objects.painting import Gliders, cover, draw
from gambol.objects.sprite import Sprite

_SIDES = (0.12, 0.4)  # an object's longer side, as a share of the frame's shorter one
_SPEEDS = (0.01, 0.125)  # of that side, in a frame


class _Fitted(NamedTuple):
    """A sprite at its size for some frames."""

    pixels: np.ndarray  # uint8 (height × width, 4)
    facts: np.ndarray  # height, width, scale, and the mean colour


class Distractors:
    """Sets `count` objects of a cache gliding.

    Each keeps its size and speed as a share of the frame, within limits that keep it in view and the scene visible.
    `recolor` is for objects mined from the scene itself, which would otherwise look like its own.
    """

    def __init__(self, cache: ObjectCache, count: int = 3, recolor: bool = False) -> None:
        if not isinstance(cache, ObjectCache):
            raise InputError(f"expected an ObjectCache, got {type(cache).__name__}; ObjectCache.load reads a file")
        self.cache, self.count = cache, parse_value(values.whole(1, MAX_COUNT), count, "count")
        self._recolor, self._fitted = recolor, WeakKeyDictionary[Sprite, dict[Size, _Fitted]]()

    def __reduce__(self) -> Any:
        return type(self), (self.cache, self.count, self._recolor)

    def launch(self, size: Size, random: np.random.Generator, rows: int = 1, within: Size | None = None) -> Gliders:
        """For `rows` frames of `size`, or for crops of them that are `within`. The cache must be ready."""
        area, side = within or size, min(size)
        count = rows * max(1, round(self.count * math.prod(area) / math.prod(size)))
        sprites, motions, mirrored = self.cache.sample_sprites(count, random, augment=True)
        fitted = [self._fit(sprite, size) for sprite in sprites]
        facts, draws = np.array([each.facts for each in fitted]), random.random((count, 3))
        lengths = facts[:, 0] * facts[:, 1]
        boxes = np.column_stack([lengths.cumsum() - lengths, facts[:, :2], mirrored]).astype(np.int64)
        speeds = (facts[:, 2] * np.hypot(*motions.T)).clip(_SPEEDS[0] * side, _SPEEDS[1] * side)
        angles = np.where(motions.any(axis=1), np.arctan2(motions[:, 1], motions[:, 0]), math.tau * draws[:, 2])
        paths = np.stack([draws[:, :2] * area, speeds[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])], 1)
        tints = _other_colours(facts[:, 3:], random) if self._recolor else np.zeros((count, 3))
        each_row = (part.reshape(rows, -1, *part.shape[1:]) for part in (boxes, paths, tints))
        return Gliders(np.concatenate([each.pixels for each in fitted]), *each_row)

    def _fit(self, sprite: Sprite, size: Size) -> _Fitted:
        known = self._fitted.setdefault(sprite, {})
        if size not in known:
            longer = max(sprite.box[2:])
            wanted = longer * math.sqrt(math.prod(size) / math.prod(sprite.frame))
            scale = min(max(wanted, _SIDES[0] * min(size)), _SIDES[1] * min(size)) / longer
            height, width = (max(1, round(scale * side)) for side in sprite.box[2:])
            pixels = sprite.rgba((height, width)).reshape(-1, 4)
            colour = np.average(pixels[:, :3], axis=0, weights=pixels[:, 3] + 1e-6)
            known[size] = _Fitted(pixels, np.r_[height, width, scale, colour])
        return known[size]


def paste_clip(
    frames: Any, cache: ObjectCache, count: int = 3, *, recolor: bool = False, seed: int | None = None
) -> tuple[Any, Any]:
    """A copy of a clip with objects gliding across it, and the bool (T, H, W) masks of what they cover.

    `frames` is an array of uint8 (T, H, W, 3), or a tensor of floats (T, 3, H, W) in [0, 1].
    """
    is_tensor = torch.is_tensor(frames)
    film = np.array(frames.detach().cpu().movedim(1, -1).numpy() if is_tensor and frames.ndim == 4 else frames)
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


def _other_colours(own: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The shift of each mean colour to another: of three drawn, the one farthest from it."""
    shifts = 255 * random.random((len(own), 3, 3)) - own[:, None]
    return shifts[np.arange(len(own)), np.abs(shifts).sum(axis=2).argmax(axis=1)]
