"""Mining distractors from the episodes that a model trains on, for `--objects online`."""

from itertools import islice, product

from gambol.config.objects import MiningOptions
from gambol.episodes import Clips, Episodes
from gambol.errors import InputError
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
    if not cache.ready:
        raise InputError(
            f"found only {len(cache)} moving objects in {miner.tally.frames:,} frames of {episodes.path}. "
            "Mining needs a still camera; give --objects a file from `gambol objects mine`."
        )
