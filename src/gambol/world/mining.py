"""Mining distractors from the episodes that a model trains on, for `--objects online`."""

from itertools import islice, product

from gambol.config.objects import MiningOptions
from gambol.episodes import Clips, Episodes
from gambol.errors import InputError, log
from gambol.objects import ObjectCache
from gambol.objects.mining import Miner
from gambol.progress import progress

_FRAMES_PER_EPISODE = 200
_MAX_FRAMES = 4000


def mine_training_clips(cache: ObjectCache, episodes: Episodes, train: Clips, *, quiet: bool) -> None:
    """Fill the cache from the training episodes alone, so that nothing held out reaches the model."""
    miner = Miner(MiningOptions())
    with progress("Mining", cache.capacity, "objects", quiet=quiet) as advance:
        for (episode, start, stop), camera in product(train.spans, episodes.cameras):
            before = len(cache)
            frames = islice(episodes.frames(episode, camera), start, min(stop, start + _FRAMES_PER_EPISODE))
            cache.add_sprites(miner.sprites(frames))
            advance(len(cache) - before)
            if len(cache) == cache.capacity or miner.tally.frames >= _MAX_FRAMES:
                break


def check_enough_objects(cache: ObjectCache, episodes: Episodes, *, has_shapes: bool) -> None:
    """If mining has found too few, say that only shapes will be pasted, or without those, refuse."""
    if cache.ready:
        return
    found = f"only {len(cache)} moving objects in {episodes.path}"
    if not has_shapes:
        raise InputError(f"found {found}. Mining needs a still camera; give --objects a file, or shapes.")
    log.warning(f"Mining found {found}, so only random shapes are pasted. Mining needs a still camera.")
