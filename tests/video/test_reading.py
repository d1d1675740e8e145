"""Video files of many kinds. Nothing here needs torch."""

import itertools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numbered import numbered_frame, read_numbers
from PIL import Image

from gambol.episodes import video
from gambol.episodes.source import Limits
from gambol.errors import InputError
from gambol.storage import DamagedFileError

pytestmark = pytest.mark.filterwarnings("error")
LIMITS = Limits(10**6, 1)
QUIET_X265 = {"x265-params": "log-level=0:pools=none:frame-threads=1", "preset": "superfast"}


def write(name, frames=9, codec="libx264", *, milliseconds=None, fps=25, prepare=None, pixels="yuv420p", options=None):
    """`frames` are pictures, or a count of numbered ones. `prepare` is given the stream before anything is encoded."""
    if isinstance(frames, int):
        frames = [numbered_frame(number) for number in range(frames)]
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=fps, options=options)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pixels
        context.time_base = time_base = Fraction(1, 1000 if milliseconds else fps)
        if prepare:
            prepare(stream)
        for index, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts = milliseconds[index] if milliseconds else index
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def write_sound(name, cover=False):
    with av.open(name, "w") as container:
        sound = container.add_stream("aac", rate=44100)
        if cover:
            art = container.add_stream("mjpeg")
            art.codec_context.width = art.codec_context.height = 64
            art.codec_context.pix_fmt = "yuvj420p"
            art.disposition = av.stream.Disposition.attached_pic
            container.mux(art.encode(av.VideoFrame.from_ndarray(numbered_frame(1), format="rgb24")))
            container.mux(art.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 4096), np.float32), format="fltp", layout="stereo")
        silence.sample_rate = 44100
        container.mux(sound.encode(silence))
        container.mux(sound.encode())
    return Path(name)


def read(path):
    (episode,) = video.open_videos([path], LIMITS).episodes
    frames = np.array(list(episode.rows(video.CAMERA)))
    assert episode.counts([video.CAMERA]) == [len(frames)]
    return frames


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(f"a.{ending}", "libx264") for ending in ("ts", "m2ts", "3gp", "h264", "nut", "flv", "avi", "mkv", "mp4")],
        ("a.ivf", "libvpx"),
        ("a.y4m", "rawvideo"),
        ("a.mxf", "mpeg2video"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_a_video_is_known_by_its_content_and_read_without_a_notice(name, codec, notices):
    path = write(name, codec=codec).rename("recording.001")
    assert video.is_video(path, LIMITS)
    assert read_numbers(read(path)).tolist() == list(range(9))
    assert notices() == []


def test_pictures_text_playlists_sound_and_noise_are_no_videos():
    clip = write("clip.ts")
    files = [write_sound("a.m4a"), write_sound("a.mka"), write_sound("cover.mp4", cover=True).rename("cover.m4a")]
    for ending in ("jpg", "png", "bmp", "webp", "tga", "avif"):
        if f".{ending}" in Image.registered_extensions():
            Image.fromarray(numbered_frame(3)).save(f"still.{ending}")
            files.append(Path(f"still.{ending}"))
    texts = {
        "notes.txt": "FFmpeg would render this as a terminal.\n" * 200,
        "script.ts": "export const answer: number = 42;\n" * 200,
        "words.h264": "not a picture\n" * 200,
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{clip}\n#EXT-X-ENDLIST\n",
        "list.ffconcat": f"ffconcat version 1.0\nfile {clip}\n",
        "empty": "",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    Path("noise.bin").write_bytes(np.random.default_rng(0).bytes(50_000))
    Path("folder").mkdir()
    files += map(Path, [*texts, "noise.bin", "folder"])
    assert [path for path in files if video.is_video(path, LIMITS)] == []


def test_a_damaged_or_oversized_video_is_reported_and_not_skipped():
    path = write("a.mp4")
    path.write_bytes(path.read_bytes()[:500])
    assert video.is_video(path, LIMITS)
    with pytest.raises(DamagedFileError, match=r"a\.mp4 is truncated"):
        read(path)
    small = Limits(1000, 1)
    assert video.is_video(write("a.ts"), small)
    with pytest.raises(InputError, match="--max-pixels"):
        video.open_videos([Path("a.ts")], small)


@pytest.mark.parametrize("error", [TypeError, AttributeError, KeyError, ValueError])
def test_a_programming_error_is_not_called_damage(monkeypatch, error):
    def broken(*arguments, **keywords):
        raise error("a bug")

    path = write("a.mp4")
    monkeypatch.setattr(av, "open", broken)
    with pytest.raises(error) as raised:
        read(path)
    assert type(raised.value) is error


def test_a_title_that_is_not_utf8_does_no_harm():
    path = write("a.mp4", prepare=lambda stream: stream.container.metadata.update(title="cafe!"))
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert len(read(path)) == 9


def test_a_gif_may_have_bytes_after_its_end_but_may_not_be_cut():
    pictures = [Image.fromarray(numbered_frame(number)) for number in (1, 2, 3)]
    pictures[0].save("a.gif", save_all=True, append_images=pictures[1:], duration=100, comment=b"\0;")
    path = Path("a.gif")
    whole = path.read_bytes()
    for extra in (b"", b"\n", b"\0" * 300, b"saved by an editor, really!"):
        path.write_bytes(whole + extra)
        assert read_numbers(read(path)).tolist() == [1, 2, 3]
    path.write_bytes(whole[:-1] + b"!\xfe\x07the end\0;")  # a comment after the last image
    assert len(read(path)) == 3
    for length in range(1, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.gif"):
            read(path)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx265", {"g": "2", **QUIET_X265}),
        ("a.mp4", "libx265", {"g": "10", **QUIET_X265}),
        ("a.mkv", "libx265", {"g": "5", **QUIET_X265}),
        ("a.mp4", "libx264", {"g": "10", "x264-params": "open-gop=1"}),
    ],
)
def test_a_segment_starts_at_the_frame_asked_for(name, codec, options):
    path = write(name, 24, codec, fps=30, options=options)
    for first in range(23):
        frames = list(video.read_segment(path, LIMITS, first / 30, 2, 30))
        assert read_numbers(frames).tolist() == [first, first + 1]
    with pytest.raises(DamagedFileError, match=r"no frame at 0\.80 s"):
        list(video.read_segment(path, LIMITS, 23 / 30, 2, 30))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.ts", "libx264")]
)
def test_a_variable_rate_gets_a_notice_in_any_container(name, codec, notices):
    times = [0, 33, 66, 100, 400, 433, 1500, 1533, 1566, 1600, 2900, 2933, 2966]
    source = video.open_videos([write(name, len(times), codec, milliseconds=times, fps=30)], LIMITS)
    assert notices() == [f"{name} has a variable frame rate. Each frame is read once, however long it shows."]
    assert source.fps == pytest.approx(13 / 3, rel=0.05)


@pytest.mark.parametrize("fps", [30, 240, 700])
def test_times_rounded_to_milliseconds_are_steady(fps, notices):
    assert video.open_videos([write("a.mkv", 20, fps=fps)], LIMITS).fps == pytest.approx(fps, rel=0.001)
    assert notices() == []


@pytest.mark.parametrize(("degrees", "hflip", "vflip"), list(itertools.product([0, 90, 180, 270], [0, 1], [0, 1])))
def test_every_orientation_is_shown_as_its_tag_says(degrees, hflip, vflip):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:16, :16] = 255
    path = write("a.mp4", [stored], prepare=lambda stream: stream.set_display_rotation(degrees, hflip, vflip))
    shown = np.rot90(stored, degrees // 90)  # PyAV documents a turn anticlockwise, and then the mirrorings
    shown = np.fliplr(shown) if hflip else shown
    shown = np.flipud(shown) if vflip else shown
    np.testing.assert_allclose(read(path)[0].astype(int), shown, atol=8)


@pytest.mark.parametrize(("transfer", "is_hdr"), [("SMPTE2084", True), ("ARIB_STD_B67", True), ("BT2020_10", False)])
def test_hdr_gets_one_notice_and_ten_bits_alone_get_none(transfer, is_hdr, notices):
    def tag(stream):
        stream.codec_context.color_trc = av.video.reformatter.ColorTrc[transfer]
        stream.codec_context.color_primaries = av.video.reformatter.ColorPrimaries.BT2020

    path = write("a.mov", 3, "libx265", pixels="yuv420p10le", prepare=tag, options=QUIET_X265)
    assert read_numbers(read(path)).tolist() == [0, 1, 2]
    assert ["HDR" in notice for notice in notices()] == [True] * is_hdr
    assert video.is_hdr(path, LIMITS) == is_hdr
