"""Random shapes, which stand in for mined objects or are mixed with them."""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from gambol.objects.sprite import Sprite

COUNT = 500
_SIDE = 64  # of the frame in which each is drawn
_SMALLEST_RADIUS = 4
_LARGEST_RADIUS = 15
_FEWEST_CORNERS = 3
_MOST_CORNERS = 12
_LEAST_SQUEEZE = 0.4  # a shape's width, as a share of its length
_TEXTURED_SHARE = 0.5
_TEXTURE_SIDE = 12
_TEXTURE_CONTRAST = 60  # of 255
_SPEED = 3.0  # pixels a frame along each axis, typically


@cache
def random_shapes() -> tuple[Sprite, ...]:
    """Polygons of every colour, size and speed. Half are plain, and half are mottled. They are always the same."""
    random = np.random.default_rng(0)
    sprites = (Sprite.cut(_outline(random), _paint(random), random.normal(0, _SPEED, 2).tolist()) for _ in range(COUNT))
    return tuple(sprite for sprite in sprites if sprite is not None)


def _outline(random: np.random.Generator) -> np.ndarray:
    """A uint8 mask. It is drawn at twice its size, which softens its edge as a camera does."""
    corners = random.integers(_FEWEST_CORNERS, _MOST_CORNERS + 1)
    angles = math.tau * (np.arange(corners) + random.uniform(0, 0.7, corners)) / corners
    radii = random.uniform(_SMALLEST_RADIUS, _LARGEST_RADIUS) * random.uniform(0.6, 1, corners)
    places = radii * (np.cos(angles) + 1j * random.uniform(_LEAST_SQUEEZE, 1) * np.sin(angles))
    places *= np.exp(1j * random.uniform(0, math.tau))
    mask = Image.new("L", (2 * _SIDE, 2 * _SIDE))
    ImageDraw.Draw(mask).polygon([(_SIDE + 2 * place.real, _SIDE + 2 * place.imag) for place in places], fill=255)
    return np.array(mask.reduce(2))


def _paint(random: np.random.Generator) -> np.ndarray:
    colours = np.tile(random.uniform(0, 255, 3), (_TEXTURE_SIDE, _TEXTURE_SIDE, 1))
    if random.random() < _TEXTURED_SHARE:
        shading = random.normal(0, 1, (_TEXTURE_SIDE, _TEXTURE_SIDE, 1))
        colours += _TEXTURE_CONTRAST * random.random() * (shading + random.normal(0, 0.5, colours.shape))
    texture = Image.fromarray(colours.clip(0, 255).astype(np.uint8))
    return np.array(texture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
