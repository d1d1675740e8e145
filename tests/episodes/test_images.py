"""Image files: their order, their series, and pixels that mean the same wherever they are stored."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from played import lerobot_rows, play, write_lerobot, write_minari

from gambol.episodes import open_episodes
from gambol.episodes.files import reading
from gambol.errors import InputError

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


@pytest.fixture
def tifffile():
    return pytest.importorskip("tifffile")


def save_numbered(names):
    """Each file's grey level is its place in the list."""
    for level, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (level,) * 3).save(Path("data", name), "PNG")


def levels(**options):
    return [
        {camera: frames[:, 0, 0, 0].tolist() for camera, frames in episode.frames.items()}
        for episode in open_episodes("data", **options)
    ]


def first_frame(path, **options):
    data = open_episodes(path, **options)
    return next(data.frames(0))


@pytest.mark.parametrize(
    "stems",
    [
        [str(1700000000 + step / 8) for step in range(10)],
        ["rgb_9.95", "rgb_10.0", "rgb_10.05", "rgb_10.5"],
        ["1.050000", "1.100000", "2.000000"],
        ["take.1.8", "take.1.9", "take.1.10", "take.1.11"],
        ["2024-01-01_23-59-59", "2024-01-02_00-00-00", "2024-01-02_00-00-01"],
        ["0_reach", "1_reach", "2_grasp", "3_grasp", "4_reach"],
        ["0001_a8f3", "0005_77b1", "0012_c0de"],
        ["cam_1", "cam_2", "cam_10"],
        ["run_1", "run_2", "run_10"],
        ["a", "b", "c"],
        ["-10", "-2", "-1", "0", "1"],
        ["t_-1.0", "t_-0.5", "t_0.0", "t_0.5"],
        ["page_-1", "page_-2", "page_-10"],
        ["12.00.59.9", "12.01.00.125", "12.01.00.25", "12.01.00.5"],
        ["2024.01.10_5.125", "2024.01.10_5.25", "2024.01.10_5.5"],
        ["0_start", "5_move", "10_move", "15_move", "20_move", "25_move", "27_end"],
        ["reach_0", "reach_1", "grasp_2", "grasp_3", "lift_4", "lift_5"],
    ],
    ids=lambda stems: stems[0],
)
def test_one_series_is_read_in_order_of_time(stems, notices):
    save_numbered([f"{stem}.png" for stem in stems])
    assert levels() == [{"image": list(range(len(stems)))}]
    assert not notices()


@pytest.mark.parametrize(
    ("first", "second", "cameras"),
    [
        ("left_{}.png", "right_{}.png", ["left", "right"]),
        ("{}_left.png", "{}_right.png", ["left", "right"]),
        ("cam0_{}.png", "cam1_{}.png", ["cam0", "cam1"]),
        ("{}.jpg", "{}.png", ["jpg", "png"]),
        ("{}.25_front.png", "{}.251_side.png", ["front", "side"]),
        ("cam0/{}.png", "cam1/{}.png", ["cam0", "cam1"]),
        ("frame-{}.color.png", "frame-{}.depth.png", ["color", "depth"]),
        ("rgb/{}.png", "depth/{}.png", ["rgb", "depth"]),
        ("images/{}.png", "depths/{}.png", ["images", "depths"]),
        ("rgb/{}.png", "normals/{}.png", ["rgb", "normals"]),
    ],
)
def test_two_series_are_two_cameras(first, second, cameras, notices):
    save_numbered([pattern.format(number) for pattern in (first, second) for number in (9, 10, 11)])
    assert [list(episode.values()) for episode in levels()] == [[[0, 1, 2]]]
    assert f"also offers {cameras[1]}" in notices()[0]
    assert levels(camera=cameras) == [{cameras[0]: [0, 1, 2], cameras[1]: [3, 4, 5]}]


def test_cameras_that_take_turns_with_one_counter_are_not_mixed():
    save_numbered(["left_0.png", "left_2.png", "left_4.png", "right_1.png", "right_3.png", "right_5.png"])
    assert levels() == [{"left": [0, 1, 2]}]


def test_a_lone_picture_is_not_the_default_camera():
    save_numbered(["frame_0.png", "frame_1.png", "frame_2.png", "calibration_1.png"])
    assert levels() == [{"frame": [0, 1, 2]}]


@pytest.mark.parametrize(("colour", "depth"), [("rgb/ep0", "depth/ep0"), (".", "depth"), ("images0", "masks/0")])
def test_depth_beside_colour_is_no_episode(colour, depth, notices):
    save_numbered([f"{folder}/{number}.png" for folder in (colour, depth) for number in (0, 1)])
    assert levels() == [{"image": [0, 1]}]
    assert str(Path("data", depth)) in notices()[0]
    assert first_frame(Path("data", depth))[0, 0, 0] == 2


def test_the_only_colour_series_is_called_image():
    save_numbered(["0.rgb.png", "1.rgb.png", "0.depth.png", "1.depth.png"])
    assert levels() == [{"image": [0, 1]}]


@pytest.mark.parametrize("pattern", ["ep{}_frame{}.png", "rgb_{}/{}.png", "cam0_episode{}/{}.png"])
def test_episodes_are_told_apart_by_name(pattern):
    save_numbered([pattern.format(episode, frame) for episode in (2, 10) for frame in (0, 1)])
    assert levels() == [{"image": [0, 1]}, {"image": [2, 3]}]


def test_doubtful_names_get_a_notice(notices):
    save_numbered(["0_0.png", "0_1.png", "1_0.png", "1_1.png", "preview.png"])
    assert levels() == [{"image": [0, 1, 2, 3]}]
    assert "preview.png" in notices()[0]
    assert "Two numbers count up" in notices()[1]


@pytest.mark.parametrize(("suffix", "options"), [("tif", {}), ("webp", {"lossless": True}), ("png", {})])
def test_a_file_of_several_frames_is_an_episode(suffix, options):
    Path("data").mkdir()
    pictures = [Image.new("RGB", (8, 8), (20 * level,) * 3) for level in range(5)]
    pictures[0].save(f"data/2.{suffix}", save_all=True, append_images=pictures[1:3], **options)
    pictures[3].save(f"data/10.{suffix}", save_all=True, append_images=pictures[4:], **options)
    assert levels() == [{"image": [0, 20, 40]}, {"image": [60, 80]}]


@pytest.mark.parametrize(
    ("pixels", "options", "white"),
    [
        (np.uint16(RAMP * 255), {}, 255),
        (np.uint16(RAMP * 4095), {}, 4095),
        (np.uint16(RAMP * 65535), {}, 65535),
        (np.uint16(RAMP * 1200), {"pixel_range": (0, 2400)}, 2400),
        (np.uint16(RAMP * 9000), {"pixel_range": (0, 3000)}, 3000),
        (np.int32(RAMP * 255), {}, 255),
        (np.float32(RAMP), {}, 1),
        (np.float32(RAMP * 255), {}, 255),
        (np.float32(RAMP * 1.2), {}, 2),
        (np.float32(RAMP * 5), {}, 8),
        (np.float32(np.where(RAMP > 0, RAMP * 5, np.nan)), {"pixel_range": (0, 4)}, 4),
    ],
)
def test_wide_pixels_read_alike_from_an_array_a_file_and_a_table(pixels, options, white):
    def rows(episode):
        return {"observation.images.top": np.stack([pixels, pixels])}

    np.savez("array.npz", image=pixels[None])
    Image.fromarray(pixels).save("file.tif")
    paths = ["array.npz", "file.tif", write_lerobot(Path("table"), play([2]), rows)]
    if pixels.dtype == np.uint16:
        Image.fromarray(pixels).save("file.png")
        paths.append("file.png")
    expected = np.nan_to_num(pixels / white).clip(0, 1) * 255
    for path in paths:
        np.testing.assert_allclose(first_frame(path, **options)[..., 1], expected, atol=0.501)


def test_a_guessed_range_is_said_and_an_impossible_one_names_the_option(notices):
    Image.fromarray(np.uint16(RAMP * 4000)).save("sensor.png")
    first_frame("sensor.png")
    assert "0 for black and 4095 for white; --pixel-range" in notices()[0]
    Image.fromarray(np.float32(RAMP * 4000)).save("millimetres.tif")
    with pytest.raises(InputError, match=r"from 0 to 4000.*--pixel-range"):
        first_frame("millimetres.tif")


@pytest.mark.parametrize("codec", ["png", "tiff"])
def test_16_bit_colour_keeps_its_low_bits(codec):
    pixels = np.uint16(np.stack([RAMP, RAMP.T, 1 - RAMP], axis=-1) * 1023)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = encoder.height = 16
    encoder.pix_fmt = "rgb48be" if codec == "png" else "rgb48le"
    packets = encoder.encode(av.VideoFrame.from_ndarray(pixels, format="rgb48le"))
    Path(f"frame.{codec}").write_bytes(bytes(packets[0]))
    np.testing.assert_allclose(first_frame(f"frame.{codec}"), pixels / 1023 * 255, atol=0.501)


@pytest.mark.parametrize(
    "layout",
    [{}, {"tile": (16, 16), "compression": "zlib"}, {"bigtiff": True}, {"byteorder": ">"}, {"rowsperstrip": 4}],
    ids=str,
)
def test_every_page_of_16_bit_colour_keeps_its_low_bits(layout, tifffile):
    pixels = np.uint16(np.stack([RAMP, RAMP.T, 1 - RAMP], axis=-1) * 4095)
    for pages in (pixels[None], np.stack([pixels, pixels[::-1]])):
        tifffile.imwrite("pages.tif", pages, photometric="rgb", **layout)
        np.testing.assert_allclose(open_episodes("pages.tif")[0].frames["image"], pages / 4095 * 255, atol=0.501)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_big_endian_floats(compression, tifffile):
    tifffile.imwrite("depth.tif", np.float32(RAMP), byteorder=">", compression=compression)
    np.testing.assert_allclose(first_frame("depth.tif")[..., 0], RAMP * 255, atol=0.501)


def test_a_16_bit_ppm_keeps_its_low_bits():
    pixels = np.uint16(np.stack([RAMP, RAMP.T, 1 - RAMP], axis=-1) * 1023)
    Path("frame.ppm").write_bytes(b"P6 16 16 65535\n" + pixels.astype(">u2").tobytes())
    np.testing.assert_allclose(first_frame("frame.ppm"), pixels / 1023 * 255, atol=0.501)


@pytest.mark.parametrize(("stored", "given"), [("gray16le", "gray16le"), ("gbrp16le", "rgb48le")])
def test_a_16_bit_video_reads_as_the_same_array_does(stored, given):
    pixels = np.uint16((RAMP if stored == given else np.stack([RAMP, RAMP.T, 1 - RAMP], axis=-1)) * 4095)
    with av.open("sensor.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=16, height=16, pix_fmt=stored)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=given)))
        container.mux(stream.encode())
    np.savez("sensor.npz", image=pixels[None])
    for options in ({}, {"pixel_range": (0, 8000)}):
        np.testing.assert_array_equal(first_frame("sensor.mkv", **options), first_frame("sensor.npz", **options))


def test_a_thumbnail_is_no_frame(tifffile):
    Path("data").mkdir()
    for level in range(2):
        with tifffile.TiffWriter(f"data/{level}.tif") as file:
            file.write(np.full((8, 8, 3), level, np.uint8))
            file.write(np.full((2, 2, 3), level, np.uint8), subfiletype=1)
    assert levels() == [{"image": [0, 1]}]


def test_colour_is_the_default_camera():
    def rows(episode):
        return {"observation.images.range": np.uint16(episode.frames[:-1, ..., 0])} | lerobot_rows(episode)

    assert open_episodes(write_lerobot(Path("table"), play([2]), rows)).cameras == ["observation.images.top"]
    np.savez("array.npz", depth=np.ones((2, 16, 16, 3)), front=np.ones((2, 16, 16, 3), np.uint8))
    assert open_episodes("array.npz").cameras == ["front"]


@pytest.mark.parametrize(
    "stack",
    [
        lambda frames: np.stack([0 * frames[..., 0], frames[..., 0]], axis=3),
        lambda frames: np.stack([0 * frames[..., 0]] * 3 + [frames[..., 0]], axis=1),
        lambda frames: np.stack([0 * frames, frames], axis=1),
    ],
    ids=["two channels", "four grey frames", "two colour frames"],
)
def test_minari_gives_the_newest_frame_of_a_stack(stack, notices):
    played = play([3])
    write_minari(Path(), played, "hdf5", observe=lambda episode: stack(episode.frames))
    np.testing.assert_array_equal(open_episodes(".")[0].frames["observation"], played[0].frames)
    assert "as a stack" in notices()[0]


@pytest.mark.parametrize(("shape", "cause"), [((16, 16, 2), "2 channels"), ((4, 16, 16, 3), "stack of several")])
def test_an_array_that_is_no_frames_names_the_cause(shape, cause, notices):
    np.savez("alone.npz", image=np.zeros((3, *shape), np.uint8))
    with pytest.raises(InputError, match=cause):
        open_episodes("alone.npz")
    np.savez("beside.npz", image=np.zeros((3, *shape), np.uint8), state=np.zeros((3, 2)))
    assert open_episodes("beside.npz").cameras == []
    assert cause in notices()[0]


def test_a_programming_error_is_not_called_damage():
    Path("fine").write_text("content")
    with pytest.raises(TypeError), reading(Path("fine")):
        Image.open("fine", no_such_argument=True)
