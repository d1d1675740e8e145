"""Keeping a uniform sample of more objects than a cache can hold."""

from collections.abc import Iterable

import numpy as np

from gambol.objects.cache import ObjectCache
from gambol.objects.sprite import Sprite


def fill_reservoir(cache: ObjectCache, sprites: Iterable[Sprite], generator: np.random.Generator) -> None:
    """Fill an empty cache by reservoir sampling, so that every object of the stream is as likely to be kept."""
    for seen, sprite in enumerate(sprites, 1):
        if generator.integers(seen) < cache.capacity:
            cache.add_sprites([sprite])


def merge_reservoir(cache: ObjectCache, mined: ObjectCache, *, found: int, generator: np.random.Generator) -> None:
    """Add `mined`, a uniform sample of `found` objects, so that old and new objects are equally likely to be kept.

    The number of new objects in a uniform choice among the old and the new has a hypergeometric distribution.
    """
    kept = min(cache.capacity, len(cache) + found)
    count = min(len(mined), generator.hypergeometric(ngood=found, nbad=len(cache), nsample=kept))
    sprites = mined.sprites
    cache.add_sprites(sprites[index] for index in np.sort(generator.choice(len(sprites), count, replace=False)))
