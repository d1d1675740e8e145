"""The bounded store of objects."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.data import Size
from gambol.config.objects import MAX_CAPACITY
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.objects.sprite import MAX_PIXELS, Sprite, pack, unpack
from gambol.storage import Tree, check_version, encode_tree, expecting_contents, read_tree, write_atomically
from gambol.version import __version__

FORMAT_VERSION, KIND = 1, "objects"
SPEEDS = (0.8, 1.5)


class Drawn(NamedTuple):
    masks: Tensor  # float (N, 1, H, W)
    images: Tensor  # float (N, 3, H, W) in [0, 1]; unspecified outside the mask
    motions: Tensor  # (N, 2), as (dx, dy) in pixels a frame


class Picks(NamedTuple):
    sprites: list[Sprite]
    motions: np.ndarray  # (N, 2), after augmentation
    mirrored: np.ndarray


class ObjectCache:
    """Holds up to `capacity` objects, and gives samples once it holds `min_size`; by default, once it is full."""

    def __init__(self, capacity: int = 500, seed: int | None = None, min_size: int | None = None) -> None:
        self.capacity: int = parse_value(values.whole(1, MAX_CAPACITY), capacity, "capacity")
        least = self.capacity if min_size is None else min_size
        self.min_size: int = parse_value(values.whole(1, self.capacity), least, "min_size")
        self._generator, self._sprites = np.random.default_rng(seed), list[Sprite]()
        self._size: Size = (0, 0)

    def __len__(self) -> int:
        return len(self._sprites)

    @property
    def ready(self) -> bool:
        return len(self) >= self.min_size

    @property
    def nbytes(self) -> int:
        """Of the stored masks and pixels."""
        return sum(len(sprite.mask) + len(sprite.pixels) for sprite in self._sprites)

    def push(self, masks: Any, images: Any, motions: Any) -> None:
        """Store masks (B, 1, H, W), images (B, 3, H, W) and motions (B, 2), as tensors or arrays.

        Floats lie in [0, 1], and integers in 0…255. Empty masks are skipped. After an error nothing has changed.
        """
        masks, images, motions = (
            _tensor(x, name) for x, name in zip((masks, images, motions), Drawn._fields, strict=True)
        )
        count, size = images.shape[:1], tuple(images.shape[2:])
        if len(size) != 2 or (masks.shape, images.shape, motions.shape) != (
            (*count, 1, *size),
            (*count, 3, *size),
            (*count, 2),
        ):
            found = ", ".join(str(tuple(part.shape)) for part in (masks, images, motions))
            raise InputError(f"expected masks (B, 1, H, W), images (B, 3, H, W) and motions (B, 2), got {found}")
        if not 0 < size[0] * size[1] <= MAX_PIXELS:
            raise InputError(f"a frame has 1 to {MAX_PIXELS:,} pixels, and these are {size[0]}×{size[1]}")
        sprites = []
        for at, (mask, image, motion) in enumerate(zip(masks, images, motions.tolist(), strict=True)):
            is_flags = not mask.is_floating_point() and mask.to(torch.int64).max() <= 1
            if (alpha := _bytes(mask[0].float() if is_flags else mask[0], "masks")).any():
                if not np.isfinite(motion).all():
                    raise InputError(f"the motion of object {at} is {tuple(motion)}, and must be finite")
                sprites.append(Sprite.cut(alpha, _bytes(image.permute(1, 2, 0), "images"), motion))
        self._add(filter(None, sprites))

    def sample(self, count: int, augment: bool = True) -> Drawn | None:
        """`count` distinct objects, each where it was found in a frame of the size last pushed. None until `ready`.

        `augment` scales each motion by U(0.8, 1.5), reverses half of them, and mirrors half of the objects.
        """
        if not self.ready:
            return None
        if parse_value(values.whole(0, MAX_CAPACITY), count, "count") > len(self):
            raise InputError(f"cannot draw {count:,} distinct objects from the {len(self):,} in the cache")
        pictures, motions = torch.zeros(count, 4, *self._size), torch.zeros(count, 2)
        for at, (sprite, motion, is_mirrored) in enumerate(
            zip(*self._pick(count, self._generator, augment), strict=True)
        ):
            scales, corner = np.divide(self._size, sprite.frame), np.array(sprite.box[:2])
            top, left = np.minimum(np.rint(scales * corner), np.subtract(self._size, 1)).astype(int)
            height, width = (
                np.maximum(np.rint(scales * (corner + sprite.box[2:])) - (top, left), 1).astype(int).tolist()
            )
            rgba = torch.from_numpy(sprite.rgba((height, width))).permute(2, 0, 1) / 255
            left, rgba = (self._size[1] - left - width, rgba.flip(2)) if is_mirrored else (left, rgba)
            pictures[at, :, top : top + height, left : left + width] = rgba
            motions[at] = torch.from_numpy(motion * scales[::-1])
        return Drawn(pictures[:, 3:].contiguous(), pictures[:, :3].contiguous(), motions)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file, whatever its name."""
        header = {"format_version": FORMAT_VERSION, "kind": KIND, "gambol": __version__}
        write_atomically(Path(parse_value(values.path, path, "path")), encode_tree(header | self.state_dict()))

    @classmethod
    def load(cls, path: str | os.PathLike[str], from_checkpoint: bool = True) -> Self:
        """A saved cache, or the one in a checkpoint. Nothing is unpickled."""
        file = Path(parse_value(values.path, path, "path"))
        if not file.is_file():
            raise InputError(f"found no file of objects at {file}; `gambol objects mine` makes one")
        tree, cache = read_tree(file), cls()
        if tree.get("kind") == KIND:
            check_version(tree, FORMAT_VERSION, file)
        elif not (from_checkpoint and isinstance(tree := tree.get(KIND), dict)):  # type: ignore[assignment]
            raise InputError(f"{file} is no file of objects; `gambol objects mine` makes one")
        with expecting_contents(file):
            cache.load_state_dict(tree)
        return cache

    def state_dict(self) -> Tree:
        settings = {"capacity": self.capacity, "min_size": self.min_size, "size": self._size}
        return settings | {"generator": self._generator.bit_generator.state} | pack(self._sprites)

    def load_state_dict(self, state: Tree) -> None:
        fresh, sprites, (height, width) = (
            ObjectCache(state["capacity"], 0, state["min_size"]),
            unpack(state),
            state["size"],
        )
        if len(sprites) > fresh.capacity or not (bool(sprites) <= min(height, width) and height * width <= MAX_PIXELS):
            raise ValueError(f"{len(sprites)} objects in frames of {height}×{width} do not fit the cache")
        self._generator.bit_generator.state = state["generator"]
        self.capacity, self.min_size, self._sprites, self._size = (
            fresh.capacity,
            fresh.min_size,
            sprites,
            (height, width),
        )

    def _add(self, sprites: Iterable[Sprite]) -> None:
        """Of more than fit, a uniform choice is kept."""
        if not (new := list(sprites)):
            return
        if len(new) > self.capacity:
            new = [new[at] for at in np.sort(self._generator.choice(len(new), self.capacity, replace=False))]
        self._size, older, free = new[-1].frame, len(self), self.capacity - len(self)
        self._sprites += new[:free]
        for place, sprite in zip(
            self._generator.choice(older, len(new[free:]), replace=False), new[free:], strict=True
        ):
            self._sprites[place] = sprite

    def _pick(self, count: int, random: np.random.Generator, augment: bool) -> Picks:
        """Distinct; past the size of the cache, the same again."""
        places = np.resize(random.choice(len(self), min(count, len(self)), replace=False), count)
        sprites = [self._sprites[at] for at in places.tolist()]
        motions = np.reshape([sprite.motion for sprite in sprites], (-1, 2))
        if not augment:
            return Picks(sprites, motions, np.zeros(count, bool))
        speeds, reverses, mirrors = random.random((3, count))
        motions *= ((SPEEDS[0] + speeds * (SPEEDS[1] - SPEEDS[0])) * np.where(reverses < 0.5, -1, 1))[:, None]
        motions[mirrors < 0.5, 0] *= -1
        return Picks(sprites, motions, mirrors < 0.5)


def as_cache(objects: ObjectCache | str | os.PathLike[str]) -> ObjectCache:
    """A cache or its file, which must be ready."""
    cache = ObjectCache.load(objects) if isinstance(objects, str | os.PathLike) else objects
    if not isinstance(cache, ObjectCache):
        raise InputError(f"expected an ObjectCache or its file, got {type(cache).__name__}")
    if not cache.ready:
        raise InputError(
            f"the cache holds {len(cache):,} objects, and is ready at {cache.min_size:,}; see its min_size"
        )
    return cache


def _tensor(value: Any, name: str) -> Tensor:
    try:
        return value.detach().cpu() if torch.is_tensor(value) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is no array of numbers: {error}") from None


def _bytes(picture: Tensor, name: str) -> np.ndarray:
    top = 1 if picture.is_floating_point() else 255
    picture = picture.float()
    low, high = (end.item() for end in picture.aminmax())
    if not -0.01 <= low <= high <= top + 0.01:
        raise InputError(f"{name} of this type must lie in [0, {top}], and have values from {low:g} to {high:g}")
    return (picture * (255 / top)).round_().clamp_(0, 255).byte().numpy()
