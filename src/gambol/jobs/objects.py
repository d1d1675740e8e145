"""`objects mine` and `objects paste`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import filelock
import numpy as np

from gambol.config.data import DataOptions
from gambol.config.objects import DEFAULT_CAPACITY, MineOptions, MiningOptions, PasteOptions
from gambol.episodes import Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.masks import open_masks
from gambol.episodes.sheet import check_sheet_name
from gambol.episodes.writer import Recording
from gambol.errors import InputError, log
from gambol.frames import VideoWriter, check_replaceable, encode_picture, is_video_name, may_replace
from gambol.objects import Distractors, ObjectCache
from gambol.objects.cache import as_cache
from gambol.objects.mining import Miner, Tally
from gambol.objects.painting import cover, draw
from gambol.objects.sprite import Sprite
from gambol.progress import progress
from gambol.report.objects import draw_objects
from gambol.storage import write_atomically, writing

_LONGEST_SIDE = 832  # larger frames are shrunk, unless a size is given
_DEFAULT_FPS = 10
_SKIPPED_SHARE_FOR_NOTICE = 0.1
Item = TypeVar("Item")


def mine(
    path: Path, reading: DataOptions, options: MineOptions, mining: MiningOptions, *, quiet: bool
) -> dict[str, Any]:
    """Mine a data set into a file of objects, and draw their contact sheet. Several processes may add to one file."""
    out = _required_out(options.out, "FILE")
    sheet = _sheet_path(out, options.sheet)
    check_sheet_name(sheet, path)
    capacity = _open_target(out, options).capacity  # a bad target is refused before the long work
    miner = Miner(mining)
    data = _open_frames(path, reading, masks=options.masks)
    if reading.size is None:
        _limit_size(data)

    mined = ObjectCache(capacity, options.seed, min_size=1)
    generator = np.random.default_rng(options.seed)
    for seen, sprite in enumerate(_sprites_in(data, miner, options.masks, reading, quiet=quiet), 1):
        if generator.integers(seen) < capacity:  # reservoir sampling: every object is as likely to be kept
            mined.add_sprites([sprite])
    _report_tally(miner.tally, path)

    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # The file is read again under the lock, because another process may have written it meanwhile.
        with filelock.FileLock(out.with_name(f".{out.name}.lock")):
            cache = _open_target(out, options)
            if options.add:
                _merge(cache, mined, found=miner.tally.found, generator=generator)
            else:
                cache = mined
            cache.save(out)
            check_replaceable(sheet, _sheet_subject(out))
            write_atomically(sheet, encode_picture(draw_objects(cache.sprites), sheet.suffix, _sheet_subject(out)))
    return {
        "objects": len(cache),
        "found": miner.tally.found,
        "slivers": miner.tally.slivers,
        "frames": miner.tally.frames,
        "bytes": cache.nbytes,
        "out": str(out),
        "sheet": str(sheet),
    }


def _sheet_subject(out: Path) -> str:
    return f"the sheet of {out.name}"


def _sheet_path(out: Path, given: str | None) -> Path:
    """Choose where the contact sheet goes. It replaces only an earlier sheet of the same file of objects."""
    subject = _sheet_subject(out)
    if given is not None:
        sheet = Path(given)
        if sheet.resolve() == out.resolve():
            raise InputError(f"--sheet and --out both name {out}")
        check_replaceable(sheet, subject)
        return sheet
    usual = out.with_name(f"{out.name if out.suffix.lower() == '.png' else out.stem}.png")
    numbered = (usual.with_stem(f"{usual.stem}-{number}") for number in itertools.count(2))
    sheet = next(path for path in itertools.chain([usual], numbered) if may_replace(path, subject))
    if sheet != usual:
        log.warning(f"{usual} is left as it is, and the contact sheet goes to {sheet}.")
    return sheet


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
    assert data.size is not None
    scale = min(1, _LONGEST_SIDE / max(data.size))
    height, width = (max(1, round(scale * side)) for side in data.size)
    data.resize((height, width))


def _sprites_in(
    data: Episodes, miner: Miner, masks: str | None, reading: DataOptions, *, quiet: bool
) -> Iterator[Sprite]:
    masks_of = None if masks is None else open_masks(masks, data, reading)
    with progress("Mining", sum(data.lengths) * len(data.cameras), "frames", quiet=quiet) as advance:
        for index, camera in itertools.product(range(len(data)), data.cameras):
            frames = _counted(data.frames(index, camera), advance)
            yield from miner.sprites(frames, None if masks_of is None else masks_of(index))


def _report_tally(tally: Tally, path: Path) -> None:
    """Refuse a data set in which nothing was found, with the likely cure, or tell of many frames left out."""
    moved = f"The camera moves in {tally.camera_moved:,} of {tally.frames:,} frames, which are left out."
    if tally.found:
        if tally.camera_moved > _SKIPPED_SHARE_FOR_NOTICE * tally.frames:
            log.warning(f"{moved} With --masks they count too.")
        return
    if tally.slivers:
        advice = (
            f"It shows only {tally.slivers:,} slivers of something that never moves clear of its own place. "
            "You could give --masks, or mine a video in which it moves further."
        )
    elif tally.camera_moved:
        advice = f"{moved} You could give --masks."
    else:
        advice = "You could lower --threshold, --min-area or --min-motion, or raise --stride."
    raise InputError(f"found no moving object in {path}. {advice}")


def _merge(cache: ObjectCache, mined: ObjectCache, *, found: int, generator: np.random.Generator) -> None:
    """Add `mined`, a uniform sample of `found` objects, so that old and new objects are equally likely to be kept."""
    kept = min(cache.capacity, len(cache) + found)
    count = min(len(mined), generator.hypergeometric(ngood=found, nbad=len(cache), nsample=kept))
    sprites = mined.sprites
    cache.add_sprites(sprites[index] for index in np.sort(generator.choice(len(sprites), count, replace=False)))


class _PastedStep(NamedTuple):
    """One time step of an episode, with an entry for each camera."""

    frames: list[np.ndarray]
    masks: list[np.ndarray]  # of what the objects cover


def paste(path: Path, reading: DataOptions, options: PasteOptions, *, quiet: bool) -> dict[str, Any]:
    """Write a copy of a data set with objects gliding across it, as a video or as npz episodes."""
    out = _required_out(options.out, "PATH")
    if options.objects is None:
        raise InputError("name the objects to paste with --objects FILE")
    _refuse_existing_file(out)
    if options.save_masks and is_video_name(out):
        raise InputError("--save-masks needs npz episodes, and --out names a video")
    distractors = Distractors(as_cache(options.objects), count=options.count, recolor=options.recolor)
    data = _open_frames(path, reading)
    generator = np.random.default_rng(options.seed)
    with progress("Pasting", sum(data.lengths), "frames", quiet=quiet) as advance:
        episodes = (_counted(_pasted(data, index, distractors, generator), advance) for index in range(len(data)))
        if is_video_name(out):
            _write_video(episodes, out, fps=data.fps or _DEFAULT_FPS)
        else:
            _write_episodes(data, episodes, out, save_masks=options.save_masks)
    return {"episodes": len(data), "frames": sum(data.lengths), "out": str(out)}


def _pasted(
    data: Episodes, index: int, distractors: Distractors, generator: np.random.Generator
) -> Iterator[_PastedStep]:
    assert data.size is not None
    launched = [distractors.launch(data.size, generator) for _ in data.cameras]
    streams = [data.frames(index, camera) for camera in data.cameras]
    for time, originals in enumerate(zip(*streams, strict=True)):
        frames = [frame.copy() for frame in originals]
        for gliders, frame in zip(launched, frames, strict=True):
            draw(gliders, frame, time)
        yield _PastedStep(frames, masks=[cover(gliders, data.size, time) for gliders in launched])


def _write_video(episodes: Iterable[Iterator[_PastedStep]], out: Path, *, fps: float) -> None:
    """Write the episodes one after another, with their cameras side by side."""
    video = VideoWriter(out, keep_size=True, replace=False)
    with video.recording(fps):
        for step in itertools.chain.from_iterable(episodes):
            video.add(np.hstack(step.frames))


def _write_episodes(data: Episodes, episodes: Iterable[Iterator[_PastedStep]], out: Path, *, save_masks: bool) -> None:
    """Write one npz file, or a folder of them, with the data's own actions, states, rewards and ends."""
    is_file = out.suffix.lower() == ".npz"
    if is_file and len(data) > 1:
        raise InputError(f"an npz file holds one episode, and {data.path} has {len(data):,}; name a folder")
    recording = Recording(out.parent if is_file else out, description=None)
    mask_names = ["objects"] if len(data.cameras) == 1 else [f"objects.{camera}" for camera in data.cameras]
    with recording.claimed(alone=not is_file):
        _refuse_existing_file(out)  # another process may have written it before this one had the folder
        for index, steps in enumerate(episodes):
            vectors = data.vectors(index)
            actions = vectors.actions
            if actions is not None and all(data.whole_actions):
                actions = actions.astype(np.int64)
            columns = {
                "action": actions,
                "state": vectors.states,
                "reward": vectors.rewards,
                "terminated": vectors.terminated,
            }
            with recording.episode(vectors.seed, file_name=out.name if is_file else None) as add:
                for step in steps:
                    add(dict(zip(data.cameras, step.frames, strict=True)))
                    if save_masks:
                        add(dict(zip(mask_names, step.masks, strict=True)))
                for name, rows in columns.items():
                    if rows is not None:
                        for row in rows:
                            add({name: np.asarray(row)})


def _refuse_existing_file(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out} already exists; choose another --out")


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
