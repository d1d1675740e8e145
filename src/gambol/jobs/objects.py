"""`objects mine` and `objects paste`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from gambol.config.data import DataOptions
from gambol.config.objects import DEFAULT_CAPACITY, MineOptions, MiningOptions, PasteOptions
from gambol.episodes import Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.masks import open_masks
from gambol.episodes.sheet import check_sheet_name
from gambol.errors import InputError
from gambol.frames import is_video_name
from gambol.objects import Distractors, ObjectCache
from gambol.objects.cache import as_cache
from gambol.objects.mining import Miner
from gambol.objects.pasted_data import pasted_steps, refuse_existing_file, write_episodes, write_video
from gambol.objects.reservoir import fill_reservoir, merge_reservoir
from gambol.objects.sprite import Sprite
from gambol.progress import progress
from gambol.report.objects import choose_sheet_path, report_tally, write_sheet
from gambol.storage import writing

_LONGEST_SIDE = 832  # larger frames are shrunk, unless a size is given
_DEFAULT_FPS = 10
Item = TypeVar("Item")


def mine(
    path: Path, reading: DataOptions, options: MineOptions, mining: MiningOptions, *, quiet: bool
) -> dict[str, Any]:
    """Mine a data set into a file of objects, and draw their contact sheet. Several processes may add to one file."""
    out = _required_out(options.out, "FILE")
    sheet = choose_sheet_path(out, options.sheet)
    check_sheet_name(sheet, path)
    capacity = _open_target(out, options).capacity  # a bad target is refused before the long work
    miner = Miner(mining)
    data = _open_frames(path, reading, masks=options.masks)
    if reading.size is None:
        _limit_size(data)

    mined = ObjectCache(capacity, options.seed, min_size=1)
    generator = np.random.default_rng(options.seed)
    fill_reservoir(mined, _sprites_in(data, miner, options.masks, reading, quiet=quiet), generator)
    report_tally(miner.tally, path)

    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # The file is read again under the lock, because another process may have written it meanwhile.
        with filelock.FileLock(out.with_name(f".{out.name}.lock")):
            cache = _open_target(out, options)
            if options.add:
                merge_reservoir(cache, mined, found=miner.tally.found, generator=generator)
            else:
                cache = mined
            cache.save(out)
            write_sheet(sheet, cache.sprites, out=out)
    return {
        "objects": len(cache),
        "found": miner.tally.found,
        "slivers": miner.tally.slivers,
        "frames": miner.tally.frames,
        "bytes": cache.nbytes,
        "out": str(out),
        "sheet": str(sheet),
    }


def _open_target(out: Path, options: MineOptions) -> ObjectCache:
    """Return the objects that the file holds if they are to be added to, or else an empty cache for a new file."""
    if not options.add:
        if out.exists():
            raise InputError(f"{out} already exists. Choose another --out, or add to a file of objects with --add.")
        return ObjectCache(options.capacity or DEFAULT_CAPACITY, options.seed, min_size=1)
    cache = ObjectCache.load(out, from_checkpoint=False)
    cache.capacity = options.capacity or cache.capacity
    if cache.capacity < len(cache):
        raise InputError(f"{out} holds {len(cache):,} objects, which is more than --capacity")
    cache.min_size = min(cache.min_size, cache.capacity)
    return cache


def _limit_size(data: Episodes) -> None:
    """Shrink frames whose longer side is over the limit, and keep their proportions."""
    assert data.size is not None
    scale = min(1, _LONGEST_SIDE / max(data.size))
    height, width = (max(1, round(scale * side)) for side in data.size)
    data.resize((height, width))


def _sprites_in(
    data: Episodes, miner: Miner, masks: str | None, reading: DataOptions, *, quiet: bool
) -> Iterator[Sprite]:
    """Yield the objects of each camera of each episode, under a progress bar."""
    masks_of = None if masks is None else open_masks(masks, data, reading)
    with progress("Mining", sum(data.lengths) * len(data.cameras), "frames", quiet=quiet) as advance:
        for index, camera in itertools.product(range(len(data)), data.cameras):
            frames = _counted(data.frames(index, camera), advance)
            yield from miner.sprites(frames, None if masks_of is None else masks_of(index))


def paste(path: Path, reading: DataOptions, options: PasteOptions, *, quiet: bool) -> dict[str, Any]:
    """Write a copy of a data set with objects gliding across it, as a video or as npz episodes."""
    out = _required_out(options.out, "PATH")
    if options.objects is None:
        raise InputError("name the objects to paste with --objects FILE")
    refuse_existing_file(out)
    if options.save_masks and is_video_name(out):
        raise InputError("--save-masks needs npz episodes, and --out names a video")
    distractors = Distractors(as_cache(options.objects), count=options.count, recolor=options.recolor)
    data = _open_frames(path, reading)
    generator = np.random.default_rng(options.seed)
    with progress("Pasting", sum(data.lengths), "frames", quiet=quiet) as advance:
        episodes = (_counted(pasted_steps(data, index, distractors, generator), advance) for index in range(len(data)))
        if is_video_name(out):
            write_video(episodes, out, fps=data.fps or _DEFAULT_FPS)
        else:
            write_episodes(data, episodes, out, save_masks=options.save_masks)
    return {"episodes": len(data), "frames": sum(data.lengths), "out": str(out)}


def _required_out(out: str | None, placeholder: str) -> Path:
    if out is None:
        raise InputError(f"name what to write with --out {placeholder}")
    return Path(out)


def _open_frames(path: Path, reading: DataOptions, *, masks: str | None = None) -> Episodes:
    """Open a data set that has frames. The array named by `masks` is never taken for a camera."""
    source = open_source(path, reading)
    cameras = [camera for camera in source.cameras if camera != masks]
    data = Episodes(path, replace(source, cameras=cameras), reading)
    if data.size is None:
        raise InputError(f"{path} has no frames")
    return data


def _counted(items: Iterable[Item], advance: Callable[[int], None]) -> Iterator[Item]:
    """Advance a progress bar by one for each item."""
    for item in items:
        yield item
        advance(1)
