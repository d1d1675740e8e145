"""The videos that gambol writes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.frames import VideoWriter

NAMES = ["a.mp4", "a.webm", "a.gif"]


def write(name, frames, **options):
    writer = VideoWriter(Path(name), **options)
    with writer.recording(10):
        for frame in frames:
            writer.add(frame)


def noise(count, height=64, width=64):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


@pytest.mark.parametrize("name", NAMES)
def test_only_a_video_of_gambols_is_replaced(name):
    Path(name).touch()  # as a temporary file is made
    write(name, noise(20))
    write(name, noise(3))
    assert open_episodes(name).lengths == [3]
    with pytest.raises(InputError, match="already exists"):
        write(name, noise(2), replace=False)
    Path(name).write_bytes(b"precious")
    with pytest.raises(InputError, match="already exists"):
        write(name, noise(2))
    assert Path(name).read_bytes() == b"precious"


def test_a_file_that_appears_while_a_video_is_written_is_kept():
    def frames():
        yield from noise(2)
        Path("a.mp4").write_bytes(b"precious")

    with pytest.raises(InputError, match="already exists"):
        write("a.mp4", frames())
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"a.mp4": b"precious"}


def test_a_gif_with_its_comment_opens_in_pillow():
    write("a.gif", noise(3))
    with Image.open("a.gif") as picture:
        assert picture.n_frames == 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("keep_size", [False, True])
def test_an_odd_size_is_kept_or_there_is_a_notice(name, keep_size, notices):
    frame = np.zeros((47, 63, 3), np.uint8)
    frame[-1] = frame[:, -1] = 255
    write(name, [frame] * 2, keep_size=keep_size)
    read = open_episodes(name)[0].frames["video"][0]
    is_padded = not keep_size and name != "a.gif"
    assert read.shape[:2] == ((48, 64) if is_padded else (47, 63))
    assert any("padded to 48×64" in notice for notice in notices()) == is_padded
    assert np.abs(read[:47, :63].astype(int) - frame).mean() < 3
