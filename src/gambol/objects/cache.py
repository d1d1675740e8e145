"""The bounded store of objects."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.data import Size
from gambol.config.objects import DEFAULT_CAPACITY, MAX_CAPACITY, means_shapes
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.objects.shapes import random_shapes
from gambol.objects.sprite import MAX_PIXELS, Sprite, pack, unpack
from gambol.storage import Tree, check_version, encode_tree, expecting_contents, read_tree, write_atomically
from gambol.version import __version__

FORMAT_VERSION = 1
KIND = "objects"
_SLOWEST = 0.8  # augmentation scales a motion by a factor between these two
_FASTEST = 1.5
_RANGE_TOLERANCE = 0.01  # interpolation may leave a pixel's value this far outside its range


class Drawn(NamedTuple):
    """A sample of N objects, each alone in a frame."""

    masks: Tensor  # float (N, 1, H, W)
    images: Tensor  # float (N, 3, H, W) in [0, 1]; unspecified outside the mask
    motions: Tensor  # (N, 2), as (dx, dy) in pixels a frame


class SpriteSample(NamedTuple):
    """A sample of N objects as they are stored, with the augmentation that was drawn for each."""

    sprites: list[Sprite]
    motions: np.ndarray  # (N, 2), after augmentation
    mirrored: np.ndarray  # bool (N,)


class ObjectCache:
    """Holds up to `capacity` objects, and gives samples once it holds `min_size`; by default, once it is full."""

    def __init__(self, capacity: int = DEFAULT_CAPACITY, seed: int | None = None, min_size: int | None = None) -> None:
        self.capacity: int = parse_value(values.whole(1, MAX_CAPACITY), capacity, "capacity")
        if min_size is None:
            min_size = self.capacity
        self.min_size: int = parse_value(values.whole(1, self.capacity), min_size, "min_size")
        self._generator = np.random.default_rng(seed)
        self._sprites: list[Sprite] = []
        self._size: Size = (0, 0)  # of the frames last pushed

    @classmethod
    def of_shapes(cls, seed: int | None = None) -> Self:
        """A cache of random polygons, for those who have no video to mine. `seed` is that of its samples."""
        cache = cls(capacity=len(random_shapes()), seed=seed)
        cache.add_sprites(random_shapes())
        return cache

    def __len__(self) -> int:
        return len(self._sprites)

    @property
    def ready(self) -> bool:
        """Whether it holds enough objects to give samples."""
        return len(self) >= self.min_size

    @property
    def nbytes(self) -> int:
        """The size of the stored masks and pixels."""
        return sum(len(sprite.mask) + len(sprite.pixels) for sprite in self._sprites)

    @property
    def sprites(self) -> Sequence[Sprite]:
        """The objects in their stored form."""
        return tuple(self._sprites)

    def push(self, masks: Any, images: Any, motions: Any) -> None:
        """Store masks (B, 1, H, W), images (B, 3, H, W) and motions (B, 2), as tensors or arrays.

        Floats lie in [0, 1], and integers in 0…255. Empty masks are skipped. After an error nothing has changed.
        """
        masks = _as_tensor(masks, "masks")
        images = _as_tensor(images, "images")
        motions = _as_tensor(motions, "motions")
        _check_shapes(masks, images, motions)
        sprites = []
        for index, (mask, image, motion) in enumerate(zip(masks, images, motions.tolist(), strict=True)):
            is_binary = not mask.is_floating_point() and mask.to(torch.int64).max() <= 1
            alpha = _to_uint8(mask[0].float() if is_binary else mask[0], "masks")
            if not alpha.any():
                continue
            if not np.isfinite(motion).all():
                raise InputError(f"the motion of object {index} is {tuple(motion)}, and must be finite")
            sprites.append(Sprite.cut(alpha, _to_uint8(image.permute(1, 2, 0), "images"), motion))
        self.add_sprites(sprite for sprite in sprites if sprite is not None)

    def add_sprites(self, sprites: Iterable[Sprite]) -> None:
        """Store objects that are already cut out.

        They fill the free places first, and then overwrite older entries, chosen uniformly. If there are more of them
        than the capacity, a uniform choice of them is kept.
        """
        new = list(sprites)
        if not new:
            return
        if len(new) > self.capacity:
            kept = np.sort(self._generator.choice(len(new), self.capacity, replace=False))
            new = [new[index] for index in kept]
        self._size = new[-1].frame
        older = len(self)
        free = self.capacity - older
        self._sprites += new[:free]
        overflow = new[free:]
        places = self._generator.choice(older, len(overflow), replace=False)
        for place, sprite in zip(places, overflow, strict=True):
            self._sprites[place] = sprite

    def sample(self, count: int, augment: bool = True) -> Drawn | None:
        """Draw `count` distinct objects, each where it was found in a frame of the size last pushed.

        It returns None until the cache is `ready`. `augment` scales each motion by U(0.8, 1.5), reverses half of the
        motions, and mirrors half of the objects.
        """
        if not self.ready:
            return None
        if parse_value(values.whole(0, MAX_CAPACITY), count, "count") > len(self):
            raise InputError(f"cannot draw {count:,} distinct objects from the {len(self):,} in the cache")
        drawn = self.sample_sprites(count, self._generator, augment=augment)
        pictures = torch.zeros(count, 4, *self._size)
        motions = torch.zeros(count, 2)
        for index, (sprite, motion, is_mirrored) in enumerate(zip(*drawn, strict=True)):
            top, left, height, width = _scaled_box(sprite, self._size)
            rgba = torch.from_numpy(sprite.rgba((height, width))).permute(2, 0, 1) / 255
            if is_mirrored:
                left = self._size[1] - left - width
                rgba = rgba.flip(2)
            pictures[index, :, top : top + height, left : left + width] = rgba
            motions[index] = torch.from_numpy(motion * np.divide(self._size, sprite.frame)[::-1])
        return Drawn(masks=pictures[:, 3:].contiguous(), images=pictures[:, :3].contiguous(), motions=motions)

    def sample_sprites(self, count: int, generator: np.random.Generator, *, augment: bool) -> SpriteSample:
        """Draw objects in their stored form. They are distinct, and repeat only if `count` exceeds the cache's size."""
        places = np.resize(generator.choice(len(self), min(count, len(self)), replace=False), count)
        sprites = [self._sprites[place] for place in places.tolist()]
        motions = np.reshape([sprite.motion for sprite in sprites], (-1, 2))
        if not augment:
            return SpriteSample(sprites, motions, mirrored=np.zeros(count, bool))
        speed_draws, reversal_draws, mirror_draws = generator.random((3, count))
        factors = _SLOWEST + speed_draws * (_FASTEST - _SLOWEST)
        directions = np.where(reversal_draws < 0.5, -1, 1)
        mirrored = mirror_draws < 0.5
        motions *= (factors * directions)[:, None]
        motions[mirrored, 0] *= -1
        return SpriteSample(sprites, motions, mirrored)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the cache as one safetensors file, whatever its name."""
        header = {"format_version": FORMAT_VERSION, "kind": KIND, "gambol": __version__}
        write_atomically(Path(parse_value(values.path, path, "path")), encode_tree(header | self.state_dict()))

    @classmethod
    def load(cls, path: str | os.PathLike[str], from_checkpoint: bool = True) -> Self:
        """Read a saved cache or, if `from_checkpoint` allows it, the one in a checkpoint. Nothing is unpickled."""
        file = Path(parse_value(values.path, path, "path"))
        if not file.is_file():
            raise InputError(f"found no file of objects at {file}; `gambol objects mine` makes one")
        tree = read_tree(file)
        if tree.get("kind") == KIND:
            check_version(tree, FORMAT_VERSION, file)
        elif from_checkpoint and isinstance(tree.get(KIND), dict):
            tree = tree[KIND]
        else:
            raise InputError(f"{file} is not a file of objects; `gambol objects mine` makes one")
        cache = cls()
        with expecting_contents(file):
            cache.load_state_dict(tree)
        return cache

    def state_dict(self) -> Tree:
        """Return its settings, its generator's state and its objects."""
        return {
            "capacity": self.capacity,
            "min_size": self.min_size,
            "size": self._size,
            "generator": self._generator.bit_generator.state,
            **pack(self._sprites),
        }

    def load_state_dict(self, state: Tree) -> None:
        """Restore what `state_dict` gave. After an error nothing has changed."""
        capacity = parse_value(values.whole(1, MAX_CAPACITY), state["capacity"], "capacity")
        min_size = parse_value(values.whole(1, capacity), state["min_size"], "min_size")
        sprites = unpack(state)
        height, width = state["size"]
        least_side = 1 if sprites else 0
        if len(sprites) > capacity or min(height, width) < least_side or height * width > MAX_PIXELS:
            raise ValueError(f"{len(sprites)} objects in frames of {height}×{width} do not fit the cache")
        self._generator.bit_generator.state = state["generator"]
        self.capacity = capacity
        self.min_size = min_size
        self._sprites = sprites
        self._size = (height, width)


def as_cache(objects: ObjectCache | str | os.PathLike[str]) -> ObjectCache:
    """Return a cache that is ready, given one, its file, or "shapes"."""
    if means_shapes(objects):
        return ObjectCache.of_shapes(seed=0)
    cache = ObjectCache.load(objects) if isinstance(objects, str | os.PathLike) else objects
    if not isinstance(cache, ObjectCache):
        raise InputError(f"expected an ObjectCache or its file, got {type(cache).__name__}")
    if not cache.ready:
        raise InputError(
            f"the cache holds {len(cache):,} objects, and is ready at {cache.min_size:,}; see its min_size"
        )
    return cache


def _scaled_box(sprite: Sprite, size: Size) -> tuple[int, int, int, int]:
    """Return the top, left, height and width of a sprite when its frame is stretched to `size`."""
    scales = np.divide(size, sprite.frame)
    corner = np.array(sprite.box[:2])
    start = np.minimum(np.rint(scales * corner), np.subtract(size, 1))
    extent = np.maximum(np.rint(scales * (corner + sprite.size)) - start, 1)
    return int(start[0]), int(start[1]), int(extent[0]), int(extent[1])


def _as_tensor(value: Any, name: str) -> Tensor:
    try:
        return value.detach().cpu() if torch.is_tensor(value) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None


def _check_shapes(masks: Tensor, images: Tensor, motions: Tensor) -> None:
    batch = images.shape[:1]
    size = images.shape[2:]
    if (
        len(size) != 2
        or masks.shape != (*batch, 1, *size)
        or images.shape != (*batch, 3, *size)
        or motions.shape != (*batch, 2)
    ):
        found = ", ".join(str(tuple(part.shape)) for part in (masks, images, motions))
        raise InputError(f"expected masks (B, 1, H, W), images (B, 3, H, W) and motions (B, 2), got {found}")
    height, width = size
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"a frame has 1 to {MAX_PIXELS:,} pixels, and these are {height}×{width}")


def _to_uint8(picture: Tensor, name: str) -> np.ndarray:
    """Convert floats in [0, 1], or integers in 0…255."""
    white = 1 if picture.is_floating_point() else 255
    picture = picture.float()
    low = picture.min().item()
    high = picture.max().item()
    if not -_RANGE_TOLERANCE <= low <= high <= white + _RANGE_TOLERANCE:
        raise InputError(f"{name} of this type must lie in [0, {white}], and have values from {low:g} to {high:g}")
    return (picture * (255 / white)).round_().clamp_(0, 255).byte().numpy()
