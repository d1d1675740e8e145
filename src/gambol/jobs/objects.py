"""`objects mine` and `objects paste`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gambol.config.data import DataOptions
from gambol.config.objects import MineOptions, MiningOptions, PasteOptions
from gambol.episodes import Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.masks import open_masks
from gambol.episodes.sheet import check_sheet_name, save_sheet
from gambol.episodes.writer import Recording
from gambol.errors import InputError, log
from gambol.frames import VideoWriter, is_video_name
from gambol.objects import Distractors, ObjectCache
from gambol.objects.cache import as_cache
from gambol.objects.mining import Miner
from gambol.objects.painting import cover, draw
from gambol.progress import progress
from gambol.report.objects import draw_objects

_LONGEST_SIDE = 832  # larger frames are shrunk, unless a size is given


def mine(path: Path, reading: DataOptions, options: MineOptions, mining: MiningOptions, quiet: bool) -> dict[str, Any]:
    out = _out(options.out, "FILE")
    sheet = (
        out.with_name(f"{out.stem if out.suffix != '.png' else out.name}.png")
        if options.sheet is None
        else Path(options.sheet)
    )
    check_sheet_name(sheet, path)
    cache, miner = _cache_to_fill(out, options), Miner(mining)
    data = _open(path, reading, but=options.masks)
    assert data.size is not None
    scale = 1 if reading.size else min(1, _LONGEST_SIDE / max(data.size))
    data.resize((max(1, round(scale * data.size[0])), max(1, round(scale * data.size[1]))))
    masks = None if options.masks is None else open_masks(options.masks, data, reading)
    random, seen = np.random.default_rng(options.seed), len(cache)
    with progress("Mining", sum(data.lengths) * len(data.cameras), "frames", quiet) as advance:
        for index, camera in ((index, camera) for index in range(len(data)) for camera in data.cameras):
            for sprite in miner.sprites(_counted(data.frames(index, camera), advance), masks and masks(index)):
                if random.integers(seen := seen + 1) < cache.capacity:  # so that late objects are no likelier kept
                    cache._add([sprite])
    tally = miner.tally
    moved = f"The camera moves in {tally.camera_moved:,} of {tally.frames:,} frames, which are left out"
    if not tally.found:
        cure = (
            "give --masks" if tally.camera_moved else "lower --threshold, --min-area or --min-motion, or raise --stride"
        )
        raise InputError(
            f"found no moving object in {path}. {f'{moved}. ' * bool(tally.camera_moved)}You could {cure}."
        )
    if tally.camera_moved > tally.frames / 10:
        log.warning(f"{moved}. With --masks they count too.")
    cache.save(out)
    save_sheet(draw_objects(cache._sprites), sheet)
    figures = {"objects": len(cache), "found": tally.found, "frames": tally.frames, "bytes": cache.nbytes}
    return figures | {"out": str(out), "sheet": str(sheet)}


def _cache_to_fill(out: Path, options: MineOptions) -> ObjectCache:
    if not options.add:
        if out.exists():
            raise InputError(f"{out} already exists. Choose another --out, or add to a file of objects with --add.")
        return ObjectCache(options.capacity or 500, options.seed, min_size=1)
    cache = ObjectCache.load(out, from_checkpoint=False)
    if (options.capacity or cache.capacity) < len(cache):
        raise InputError(f"{out} holds {len(cache):,} objects, which is more than --capacity")
    cache.capacity = options.capacity or cache.capacity
    return cache


def paste(path: Path, reading: DataOptions, options: PasteOptions, quiet: bool) -> dict[str, Any]:
    out = _out(options.out, "PATH")
    if options.objects is None:
        raise InputError("name the objects to paste with --objects FILE")
    if out.is_file():
        raise InputError(f"{out} already exists; choose another --out")
    distractors = Distractors(as_cache(options.objects), options.count, options.recolor)
    data, random = _open(path, reading), np.random.default_rng(options.seed)
    with progress("Pasting", sum(data.lengths), "frames", quiet) as advance:
        films = (_counted(_pasted(data, index, distractors, random), advance) for index in range(len(data)))
        (_write_video if is_video_name(out) else _write_episodes)(data, films, out, options.save_masks)
    return {"episodes": len(data), "frames": sum(data.lengths), "out": str(out)}


def _pasted(data: Episodes, index: int, distractors: Distractors, random: np.random.Generator) -> Iterator[list[Any]]:
    """For each moment, each camera's frame and mask."""
    assert data.size is not None
    launched = [distractors.launch(data.size, random) for _ in data.cameras]
    for time, frames in enumerate(zip(*(data.frames(index, camera) for camera in data.cameras), strict=True)):
        copies = [frame.copy() for frame in frames]
        for gliders, frame in zip(launched, copies, strict=True):
            draw(gliders, frame, time)
        yield [(frame, cover(gliders, data.size, time)) for gliders, frame in zip(launched, copies, strict=True)]


def _write_video(data: Episodes, films: Iterable[Iterator[list[Any]]], out: Path, save_masks: bool) -> None:
    if save_masks:
        raise InputError("--save-masks needs npz episodes, and --out names a video")
    with (video := VideoWriter(out)).recording(data.fps or 10):
        for moment in (moment for film in films for moment in film):
            video.add(np.hstack([frame for frame, _ in moment]))


def _write_episodes(data: Episodes, films: Iterable[Iterator[list[Any]]], out: Path, save_masks: bool) -> None:
    is_file = out.suffix.lower() == ".npz"
    if is_file and len(data) > 1:
        raise InputError(f"an npz file holds one episode, and {data.path} has {len(data):,}; name a folder")
    recording = Recording(out.parent if is_file else out, None)
    masks = ["objects"] if len(data.cameras) == 1 else [f"objects.{camera}" for camera in data.cameras]
    with recording.claimed(alone=not is_file):
        for index, film in enumerate(films):
            vectors = data.vectors(index)
            with recording.episode(vectors.seed, out.name if is_file else None) as add:
                for moment in film:
                    frames, covered = zip(*moment, strict=True)
                    add(
                        dict(zip(data.cameras, frames, strict=True))
                        | dict(zip(masks * save_masks, covered, strict=False))
                    )
                actions = vectors.actions
                if actions is not None and all(data.whole_actions):
                    actions = actions.astype(np.int64)
                named = {
                    "action": actions,
                    "state": vectors.states,
                    "reward": vectors.rewards,
                    "terminated": vectors.terminated,
                }
                for name, rows in named.items():
                    for row in () if rows is None else rows:
                        add({name: np.asarray(row)})


def _out(out: str | None, kind: str) -> Path:
    if out is None:
        raise InputError(f"name what to write with --out {kind}")
    return Path(out)


def _open(path: Path, reading: DataOptions, but: str | None = None) -> Episodes:
    source = open_source(path, reading)
    data = Episodes(path, replace(source, cameras=[camera for camera in source.cameras if camera != but]), reading)
    if data.size is None:
        raise InputError(f"{path} has no frames")
    return data


def _counted(items: Iterable[Any], advance: Callable[[int], None]) -> Iterator[Any]:
    for item in items:
        yield item
        advance(1)
