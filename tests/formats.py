"""The numbered episodes, written in each format. Each writer returns the data's path."""

import shutil
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
from gymnasium import spaces
from numbered import LENGTHS, SIDE, numbered_frame, numbers_of
from PIL import Image

SAMPLES = Path(__file__).parent / "samples"


def frames_of(episode):
    return np.stack([numbered_frame(number) for number in numbers_of(episode)])


def actions_of(episode):
    """One for each frame; the last leads nowhere."""
    return np.float32([numbers_of(episode), numbers_of(episode) + 1]).T


def write_npz(folder, actions=lambda rows: rows[:-1], save=np.savez_compressed):
    folder.mkdir()
    for episode in range(len(LENGTHS)):
        arrays = {"action": actions(actions_of(episode)), "state": numbers_of(episode)[:, None]}
        save(folder / f"episode {9 + episode}.npz", image=frames_of(episode), **arrays)
    return folder


def write_video(path, frames, codec="libx264", times=None, rotation=0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=30)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for at, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = at if times is None else times[at], Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_videos(folder, suffix=".mp4", codec="libx264", **options):
    folder.mkdir()
    for episode in range(len(LENGTHS)):
        write_video(folder / f"take{9 + episode}{suffix}", frames_of(episode), codec, **options)
    return folder


def write_images(folder):
    for episode in range(len(LENGTHS)):
        (folder / str(9 + episode)).mkdir(parents=True)
        for at, frame in enumerate(frames_of(episode), 7):
            Image.fromarray(frame).save(folder / str(9 + episode) / f"{at}.{'PNG' if at % 2 else 'jpg'}")
    return folder


def write_minari(folder, data_format, jpeg=True, nested=True):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    camera, vector = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), spaces.Box(0, 99, (1,))
    seen = spaces.Dict(eyes=spaces.Tuple([camera]), joints=vector) if nested else camera
    acted = spaces.Tuple([vector, spaces.Discrete(99)]) if nested else spaces.Box(0, 99, (2,))
    folder.mkdir()
    storage = MinariStorage.new(folder.absolute() / "data", seen, acted, data_format=data_format, jpeg_encoding=jpeg)
    for episode, length in enumerate(LENGTHS):
        frames, actions, numbers = frames_of(episode), actions_of(episode)[:-1], np.float32(numbers_of(episode))
        buffer = EpisodeBuffer(
            seed=episode + 5,
            observations={"eyes": (frames,), "joints": numbers[:, None]} if nested else frames,
            actions=(actions[:, :1], actions[:, 1].astype(np.int64)) if nested else actions,
            rewards=numbers[:-1].tolist(),
            terminations=[False] * (length - 2) + [True],
            truncations=[False] * (length - 1),
        )
        storage.update_episodes([buffer])
    return folder


WITH_ACTIONS = {
    "npz": write_npz,
    "npz, as many actions": partial(write_npz, actions=lambda rows: rows, save=np.savez),
    "npz, zeros first": partial(write_npz, actions=lambda rows: np.r_[0 * rows[:1], rows[:-1]]),
    "lerobot v2.1": lambda folder: shutil.copytree(SAMPLES / "lerobot-v2.1", folder),
    "lerobot v3.0": lambda folder: shutil.copytree(SAMPLES / "lerobot-v3.0", folder),
    **{f"minari {kind}": partial(write_minari, data_format=kind) for kind in ("hdf5", "arrow", "parquet")},
    "minari hdf5, raw": partial(write_minari, data_format="hdf5", jpeg=False, nested=False),
    "minari arrow, raw": partial(write_minari, data_format="arrow", jpeg=False, nested=False),
}
WRITERS = WITH_ACTIONS | {
    "mp4": write_videos,
    "mp4, index first": partial(write_videos, movflags="faststart"),
    "mkv": partial(write_videos, suffix=".mkv"),
    "webm": partial(write_videos, suffix=".webm", codec="libvpx-vp9"),
    "avi": partial(write_videos, suffix=".avi", codec="mpeg4"),
    "gif": partial(write_videos, suffix=".gif", codec="gif"),
    "images": write_images,
}
