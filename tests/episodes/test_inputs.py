"""Frames and files as people really save them."""

import io
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from formats import frames_of, write_npz, write_video
from hypothesis import given
from hypothesis import strategies as st
from numbered import numbered_frame, read_numbers
from PIL import Image

from gambol.episodes import open_episodes
from gambol.episodes.source import Limits
from gambol.episodes.video import read_segment
from gambol.errors import InputError

VALUES = {
    "uint8": lambda x: x,
    "int64": lambda x: x.astype(np.int64),
    "big-endian": lambda x: x.astype(">u2"),
    "0 to 1": lambda x: x / np.float32(255),
    "half": lambda x: (x / 255).astype(np.float16),
    "-1 to 1": lambda x: x / 127.5 - 1,
    "0 to 255": lambda x: x.astype(np.float32),
}
LAYOUTS = {
    "HWC": lambda x: x,
    "CHW": lambda x: x.transpose(0, 3, 1, 2),
    "Fortran": np.asfortranarray,
    "RGBA": lambda x: np.concatenate([x, np.full_like(x[..., :1], 255)], axis=3),
    "stacked CHW": lambda x: np.concatenate([x[::-1], 0 * x, x], axis=3).transpose(0, 3, 1, 2),
    "grey": lambda x: x[..., 0],
    "grey CHW": lambda x: x[:, None, ..., 0],
}


def frames(path, **options):
    return next(iter(open_episodes(path, **options)[0].frames.values()))


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.sampled_from(list(VALUES)), st.integers(10, 21), st.integers(10, 21), st.integers(1, 4))
def test_any_range_and_layout_gives_the_same_frames(layout, values, height, width, length):
    clean = np.random.default_rng(height).integers(
        256, size=(length, height, width, 1 if "grey" in layout else 3), dtype=np.uint8
    )
    np.savez("episode.npz", image=VALUES[values](LAYOUTS[layout](clean)))
    np.testing.assert_array_equal(frames("episode.npz"), np.broadcast_to(clean, (length, height, width, 3)))


@pytest.mark.parametrize(("name", "shape"), [("observation", (16, 20)), ("top", (16, 20)), ("image", (2, 2, 3))])
def test_grey_floats_and_tiny_frames_are_found(name, shape):
    np.savez("episode.npz", **{name: np.ones((3, *shape)), "state": np.ones((3, 4, 17))})
    data = open_episodes("episode.npz")
    assert (data.cameras, data.size, data.state_dim) == ([name], shape[:2], 68)


def test_what_is_ambiguous_is_said_and_a_flag_settles_it(notices):
    np.savez("bright.npz", rgb=np.full((3, 8, 8, 3), 0.6), action=np.float32([[0], [1], [2]]))
    episode = open_episodes("bright.npz")[0]
    assert (episode.frames["rgb"].max(), episode.actions.ravel().tolist()) == (153, [1, 2])
    assert "--pixel-range" in notices()[0]
    assert "leads to frame t; if not, give --actions-lead from" in notices()[1]
    episode = open_episodes("bright.npz", pixel_range=(-1, 1), actions_lead="from")[0]
    assert (episode.frames["rgb"].max(), episode.actions.ravel().tolist(), len(notices())) == (204, [0, 1], 2)


def test_discrete_and_constant_actions_are_kept():
    np.savez("discrete.npz", observation=frames_of(0), action=[0, 2, 1, 1, 0])
    np.savez("constant.npz", observation=frames_of(0), action=np.zeros((4, 2, 2)))
    assert open_episodes("discrete.npz")[0].actions.tolist() == [[0], [2], [1], [1]]
    assert open_episodes("constant.npz")[0].actions.tolist() == [[0] * 4] * 4


def test_differing_sizes_are_resized_to_the_first_by_averaging(notices):
    Path("data").mkdir()
    small = np.random.default_rng(0).integers(2, 250, (5, 7, 3), np.uint8)
    Image.fromarray(small).save("data/2.png")
    Image.fromarray(small.repeat(2, 0).repeat(2, 1) + np.uint8([0, 2] * 7)[:, None]).save("data/10.png")
    np.testing.assert_array_equal(frames("data"), [small, small + 1])
    assert notices() == ["Frames differ in size, and are resized to the first's, 5×7."]
    assert frames("data", size="12x9").shape == (2, 12, 9, 3)


def test_images_are_upright_whatever_their_mode():
    Path("data").mkdir()
    grey, exif = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5, Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(grey)).save("data/0.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save("data/1.png")
    for at, mode in enumerate(("P", "LA", "RGBA"), 2):
        Image.fromarray(grey).convert(mode).save(f"data/{at}.png")
    np.testing.assert_array_equal(frames("data"), np.broadcast_to(grey[..., None], (5, 6, 8, 3)))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_phone_video_is_upright(degrees):
    upright = np.zeros((48, 32, 3), np.uint8)
    upright[:16, :16] = 255
    write_video(Path("phone.mov"), [np.rot90(upright, -degrees // 90)] * 3, rotation=degrees)
    assert np.abs(frames("phone.mov").astype(int) - upright).mean() < 2


def test_each_frame_of_a_variable_rate_is_read_once(notices):
    write_video(Path("phone.mp4"), frames_of(0), times=[0, 1, 9, 10, 30])
    assert read_numbers(frames("phone.mp4")).tolist() == [1, 2, 3, 4, 5]
    assert "variable frame rate" in notices()[0]


def test_a_segment_late_in_a_long_file_starts_at_its_own_frame():
    late = 30 * 3600 * 5
    write_video(Path("long.mp4"), [numbered_frame(n) for n in range(40)], times=[0, *range(late + 1, late + 40)])
    for first in (1, 17, 31):
        start = float(np.float32((late + first) / 30))
        assert read_numbers(list(read_segment(Path("long.mp4"), Limits(10**6, 1), start, 4, 30))).tolist() == [
            *range(first, first + 4)
        ]


def test_a_playlist_with_a_videos_name_is_not_followed():
    write_video(Path("private.mp4"), frames_of(0))
    Path("list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(InputError, match=r"list\.mp4"):
        open_episodes("list.mp4")


def test_stray_files_are_skipped_with_a_count(notices):
    folder = write_npz(Path("data"))
    for name in (".DS_Store", "._episode 9.npz", "notes.txt"):
        (folder / name).write_text("not an episode")
    (folder / "loop").symlink_to(folder.absolute())
    assert open_episodes(folder).lengths == [5, 9, 7]
    assert notices() == ["Skipped 3 stray files in data."]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"episode": np.array([Trap()])}, "pickled objects under episode"),
        ({"image": frames_of(0), "action": np.array([Trap()] * 4)}, "pickled objects under action"),
        ({"image": frames_of(0), "action": np.zeros(3)}, "3 rows of action for 5 frames"),
        ({"image": frames_of(0), "action": [0, 1, np.nan, 3]}, "row 2 of action holds nan"),
        ({"image": frames_of(0) * np.int32(9)}, "from 0 to 2295.*--pixel-range"),
        ({"image": np.full((2, 8, 8, 3), np.nan)}, "nan"),
        ({"image": np.zeros((0, 8, 8, 3), np.uint8)}, "empty"),
        ({"weights": np.zeros((4, 4))}, r"no frames.*weights \(4,\)"),
    ],
)
def test_a_bad_npz_is_named_and_nothing_is_unpickled(arrays, message):
    np.savez("bad.npz", **arrays)
    with pytest.raises(InputError, match=message) as raised:
        open_episodes("bad.npz")[0]
    assert "bad.npz" in str(raised.value)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": frames_of(0)}, "has no (action|state)"),
        ({"image": frames_of(0), "action": np.ones((4, 3)), "state": np.ones((5, 1))}, r"\(3,\).*\(2,\)"),
    ],
)
def test_an_episode_unlike_the_first_is_named(arrays, message):
    np.savez(write_npz(Path("data")) / "z.npz", **arrays)
    with pytest.raises(InputError, match=rf"z\.npz.*{message}"):
        list(open_episodes("data"))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**9, 64, 64, 3), "--max-gb"), ((1, 10**5, 10**5, 3), "--max-pixels"), ((9, 8, 8, 3), "holds less")],
)
def test_a_small_npz_that_declares_much_is_refused_at_once(shape, message):
    header, start = io.BytesIO(), time.process_time()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile("bomb.npz", "w") as archive:
        archive.writestr("image.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        open_episodes("bomb.npz")
    assert time.process_time() - start < 1


def test_the_limits_hold_for_every_format_and_a_flag_raises_them():
    Image.new("1", (7000, 7000)).save("large.png")
    with pytest.raises(InputError, match=r"7,000×7,000.*--max-pixels"):
        frames("large.png")
    assert frames("large.png", max_pixels="50M", size=8).shape == (1, 8, 8, 3)
    write_video(Path("video.mp4"), frames_of(0))
    with pytest.raises(InputError, match="--max-pixels"):
        open_episodes("video.mp4", max_pixels=1000)
    with pytest.raises(InputError, match="--max-gb"):
        open_episodes(write_npz(Path("data")), max_gb=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"strid": 2}, "stride"), ({"size": "64x"}, "size"), ({"stride": 0}, "stride"), ({"state": "stat"}, "state")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        open_episodes(write_npz(Path("data")), **options)
