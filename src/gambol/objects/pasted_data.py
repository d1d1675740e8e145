"""Copying the episodes of a data set with objects pasted on them, into a video or npz files."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gambol.episodes import Episodes
from gambol.episodes.writer import Recording
from gambol.errors import InputError
from gambol.frames import VideoWriter
from gambol.objects.gliding import Distractors
from gambol.objects.painting import cover, draw


class PastedStep(NamedTuple):
    """One time step of an episode, with an entry for each camera."""

    frames: list[np.ndarray]
    masks: list[np.ndarray]  # of what the objects cover


def pasted_steps(
    data: Episodes, index: int, distractors: Distractors, generator: np.random.Generator
) -> Iterator[PastedStep]:
    """Yield the steps of episode `index`, with other objects gliding across each camera."""
    assert data.size is not None
    launched = [distractors.launch(data.size, generator) for _ in data.cameras]
    streams = [data.frames(index, camera) for camera in data.cameras]
    for time, originals in enumerate(zip(*streams, strict=True)):
        frames = [frame.copy() for frame in originals]
        for gliders, frame in zip(launched, frames, strict=True):
            draw(gliders, frame, time)
        yield PastedStep(frames, masks=[cover(gliders, data.size, time) for gliders in launched])


def write_video(episodes: Iterable[Iterator[PastedStep]], out: Path, *, fps: float) -> None:
    """Write the episodes one after another, with their cameras side by side."""
    video = VideoWriter(out, keep_size=True, replace=False)
    with video.recording(fps):
        for step in itertools.chain.from_iterable(episodes):
            video.add(np.hstack(step.frames))


def write_episodes(data: Episodes, episodes: Iterable[Iterator[PastedStep]], out: Path, *, save_masks: bool) -> None:
    """Write one npz file, or a folder of them, with the data's own actions, states, rewards and ends."""
    is_file = out.suffix.lower() == ".npz"
    if is_file and len(data) > 1:
        raise InputError(f"an npz file holds one episode, and {data.path} has {len(data):,}; name a folder")
    recording = Recording(out.parent if is_file else out, description=None)
    mask_names = ["objects"] if len(data.cameras) == 1 else [f"objects.{camera}" for camera in data.cameras]
    with recording.claimed(alone=not is_file):
        refuse_existing_file(out)  # another process may have written it before this one had the folder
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


def refuse_existing_file(out: Path) -> None:
    """A copy never replaces a file."""
    if out.is_file():
        raise InputError(f"{out} already exists; choose another --out")
