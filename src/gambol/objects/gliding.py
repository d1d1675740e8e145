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
from gambol.objects.cache import ObjectCache, SpriteSample, as_cache
from gambol.objects.painting import Gliders, cover, draw
from gambol.objects.sprite import Sprite

# Limits on an object's longer side and on its motion in a frame, as shares of the frame's shorter side.
_SMALLEST = 0.12
_LARGEST = 0.4
_SLOWEST = 0.01
_FASTEST = 0.125
_COLOUR_CANDIDATES = 3
_PALETTE_SHARE = 0.5
_PALETTE_SPREAD = 30  # of 255, so that an object is like a thing of the scene, but seldom just like it


class _Fitted(NamedTuple):
    """A sprite, resized for frames of one size."""

    pixels: np.ndarray  # uint8 (height × width, 4)
    size: Size
    scale: float
    colour: np.ndarray  # its mean RGB


class Distractors:
    """Sets `count` objects of a cache gliding.

    Each keeps its size and speed as a share of the frame, within limits that keep it in view and the scene visible.
    `recolor` is for objects mined from the scene itself. Otherwise a pasted copy looks exactly like the original.
    `shape_share` is the chance that a random shape takes an object's place. Until the cache is ready, all are shapes.

    Attributes:
        palette: Colours (N, 3) of the scene's own things, or None. Half of the objects are tinted to near one of them,
            so that an encoder cannot tell the scene's things from distractors by their colour alone.
    """

    def __init__(self, cache: ObjectCache, count: int = 3, recolor: bool = False, shape_share: float = 0.0) -> None:
        if not isinstance(cache, ObjectCache):
            raise InputError(f"expected an ObjectCache, got {type(cache).__name__}; ObjectCache.load reads a file")
        self.cache = cache
        self.count = parse_value(values.whole(1, MAX_COUNT), count, "count")
        self.palette: np.ndarray | None = None
        self._recolor = recolor
        self._shape_share = parse_value(values.real(0, 1), shape_share, "shape_share")
        self._shapes = ObjectCache.of_shapes() if self._shape_share else None
        self._fitted = WeakKeyDictionary[Sprite, dict[Size, _Fitted]]()

    def __reduce__(self) -> Any:
        """Leave the resized sprites out of a copy, because weak references cannot be pickled."""
        return type(self), (self.cache, self.count, self._recolor, self._shape_share)

    @property
    def ready(self) -> bool:
        """Whether it has anything to launch."""
        return self.cache.ready or self._shapes is not None

    def launch(self, size: Size, random: np.random.Generator, rows: int = 1, within: Size | None = None) -> Gliders:
        """Draw objects and their paths for `rows` frames of `size`. It must be `ready`.

        `within` is the size of crops of those frames, which then get their share of the objects.
        """
        canvas = within or size
        per_row = max(1, round(self.count * math.prod(canvas) / math.prod(size)))
        count = rows * per_row
        sprites, motions, mirrored = self._sample(count, random)
        fitted = [self._fit(sprite, size) for sprite in sprites]

        sizes = np.array([each.size for each in fitted])
        areas = sizes.prod(axis=1)
        first_pixels = areas.cumsum() - areas
        boxes = np.column_stack([first_pixels, sizes, mirrored]).astype(np.int64)

        draws = random.random((count, 3))
        starts = draws[:, :2] * canvas
        scales = np.array([each.scale for each in fitted])
        speeds = (scales * np.hypot(*motions.T)).clip(_SLOWEST * min(size), _FASTEST * min(size))
        # An object that was stored at rest gets a random direction.
        angles = np.where(motions.any(axis=1), np.arctan2(motions[:, 1], motions[:, 0]), math.tau * draws[:, 2])
        velocities = speeds[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])

        colours = np.array([each.colour for each in fitted])
        tints = _draw_tints(colours, random) if self._recolor else np.zeros((count, 3))
        if self.palette is not None:
            wanted = random.choice(self.palette, count) + random.normal(0, _PALETTE_SPREAD, (count, 3))
            tints = np.where(random.random((count, 1)) < _PALETTE_SHARE, wanted - colours, tints)
        return Gliders(
            pixels=np.concatenate([each.pixels for each in fitted]),
            boxes=boxes.reshape(rows, per_row, 4),
            paths=np.stack([starts, velocities], axis=1).reshape(rows, per_row, 2, 2),
            tints=tints.reshape(rows, per_row, 3),
        )

    def glide_over(self, clips: np.ndarray, random: np.random.Generator, *, size: Size | None = None) -> None:
        """Paste other objects on each of (N, T, H, W, 3) clips, in place. They may be crops of frames of `size`."""
        own_size = (clips.shape[2], clips.shape[3])
        gliders = self.launch(size or own_size, random, rows=len(clips), within=own_size)
        for time in range(clips.shape[1]):
            draw(gliders, clips[:, time], time)

    def _sample(self, count: int, random: np.random.Generator) -> SpriteSample:
        if self._shapes is None:
            return self.cache.sample_sprites(count, random, augment=True)
        mined = random.binomial(count, 1 - self._shape_share) if self.cache.ready else 0
        objects = self.cache.sample_sprites(mined, random, augment=True)
        shapes = self._shapes.sample_sprites(count - mined, random, augment=True)
        sprites = objects.sprites + shapes.sprites
        order = random.permutation(count)
        return SpriteSample(
            sprites=[sprites[index] for index in order.tolist()],
            motions=np.concatenate([objects.motions, shapes.motions])[order],
            mirrored=np.concatenate([objects.mirrored, shapes.mirrored])[order],
        )

    def _fit(self, sprite: Sprite, size: Size) -> _Fitted:
        """Resize a sprite for frames of a size. The result is kept while the sprite lives."""
        known = self._fitted.setdefault(sprite, {})
        if size not in known:
            longer_side = max(sprite.size)
            wanted = longer_side * math.sqrt(math.prod(size) / math.prod(sprite.frame))
            scale = min(max(wanted, _SMALLEST * min(size)), _LARGEST * min(size)) / longer_side
            height, width = (max(1, round(scale * side)) for side in sprite.size)
            pixels = sprite.rgba((height, width)).reshape(-1, 4)
            colour = np.average(pixels[:, :3], axis=0, weights=pixels[:, 3] + 1e-6)
            known[size] = _Fitted(pixels, (height, width), scale, colour)
        return known[size]


def paste_clip(
    frames: Any, cache: ObjectCache, count: int = 3, *, recolor: bool = False, seed: int | None = None
) -> tuple[Any, Any]:
    """Return a copy of a clip with objects gliding across it, and the bool (T, H, W) masks of what they cover.

    `frames` is an array of uint8 (T, H, W, 3), or a tensor of floats (T, 3, H, W) in [0, 1].
    """
    is_tensor = torch.is_tensor(frames)
    clip = np.array(frames.detach().cpu().movedim(1, -1).numpy() if is_tensor and frames.ndim == 4 else frames)
    dtypes = (np.float32, np.float64) if is_tensor else (np.uint8,)
    if clip.ndim != 4 or clip.shape[3] != 3 or not clip.size or clip.dtype not in dtypes:
        raise InputError(
            f"a clip is uint8 (T, H, W, 3), or a float tensor (T, 3, H, W); got {clip.dtype} {np.shape(frames)}"
        )
    size = clip.shape[1:3]
    gliders = Distractors(as_cache(cache), count, recolor=recolor).launch(size, np.random.default_rng(seed))
    white = 1 if is_tensor else 255
    for time, frame in enumerate(clip):
        draw(gliders, frame, time, bounds=(0, white))
    masks = np.stack([cover(gliders, size, time) for time in range(len(clip))])
    if is_tensor:
        return torch.from_numpy(clip).movedim(-1, 1).to(frames.device), torch.from_numpy(masks).to(frames.device)
    return clip, masks


def _draw_tints(colours: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the shift (N, 3) from each colour to the farthest of a few random ones."""
    shifts = 255 * random.random((len(colours), _COLOUR_CANDIDATES, 3)) - colours[:, None]
    farthest = np.abs(shifts).sum(axis=2).argmax(axis=1)
    return shifts[np.arange(len(colours)), farthest]
