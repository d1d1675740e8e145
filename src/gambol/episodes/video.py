"""Video files, through PyAV. Each file is an episode without actions."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes.files import check_file
from gambol.episodes.source import Limits, Source, StoredEpisode
from gambol.episodes.video_ends import count_gif_images, why_incomplete
from gambol.errors import InputError, import_extra, log
from gambol.storage import DamagedFileError

CAMERA = "video"
# A file with one of these endings claims to be a video, so it is an error if it does not read as one.
# ".ts" is absent, because TypeScript uses it too.
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".gif"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ogv", ".wmv", ".flv"),
)
# FFmpeg also opens text and still images as videos, and follows a playlist to other files or hosts, whatever the
# file's name. It may therefore use only these of its readers: containers, and then bare streams.
_DEMUXERS = (
    "mov,matroska,avi,gif,mpeg,mpegts,ogg,asf,flv,mxf,nut,ivf,dv,rm,wtv,yuv4mpegpipe,cine,ser,dhav,"
    "h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,mjpeg,mpjpeg"
)
_STILL_IMAGE_BRANDS = ("avif", "heic", "heix", "mif1", "crx ")  # photos in MP4's container
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
_WIDE_BITS = 16
_DEFAULT_FPS = 30.0
_STEADY_RATIO = 1.6  # in a steady video, the most that the longest interval between frames may be of the shortest
_ROUNDING_SECONDS = 0.0011  # Matroska and FLV round times to milliseconds
_FIRST_REWIND_FRAMES = 4


def is_video(path: Path, limits: Limits) -> bool:
    """Tell whether a file should be read as a video.

    A usual ending settles it, so that a damaged video is reported and not skipped. For any other name PyAV looks at
    the content. Still images, text, playlists and audio (with cover art too) are not videos.
    """
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    if importlib.util.find_spec("av") is None:
        return path.suffix.lower() == ".ts"  # reading it will say what to install
    av = _import_av()
    try:
        with _open_container(path, limits) as container:
            stream = _best_stream(container)
            if stream is None or container.metadata.get("major_brand") in _STILL_IMAGE_BRANDS:
                return False
            # FFmpeg guesses a bare stream from little evidence, and then finds no picture in it.
            return stream.codec_context is None or stream.codec_context.width > 0
    except av.FFmpegError:
        return False


def open_videos(files: Sequence[Path], limits: Limits) -> Source:
    """Open each file as one episode. The frame rate is the first file's."""
    episodes = [VideoEpisode(path, limits) for path in files]
    unsteady = [episode.path for episode in episodes if not episode.is_steady]
    if unsteady:
        log.warning(f"{_these_have(unsteady)} a variable frame rate. Each frame is read once, however long it shows.")
    warn_of_hdr([episode.path for episode in episodes if episode.is_hdr])
    return Source("video", list(episodes), [CAMERA], fps=episodes[0].fps)


def is_hdr(path: Path, limits: Limits) -> bool:
    """Tell whether a video has a high dynamic range."""
    with _video_stream(path, limits) as stream:
        return _has_hdr_transfer(stream)


def warn_of_hdr(files: Sequence[Path]) -> None:
    """Give one notice for all the HDR files of a data set, if it has any."""
    if files:
        log.warning(
            f"{_these_have(files)} HDR colour, which is read without tone mapping and looks washed out. "
            "For true colours, convert the video to SDR first."
        )


class VideoEpisode(StoredEpisode):
    """A whole video file. Its frames are counted when it is opened, and decoded when they are read."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path = path
        self._limits = limits
        with _video_stream(path, limits) as stream:
            self.is_hdr = _has_hdr_transfer(stream)
            timing = _read_timing(stream, path)
        self.fps = timing.fps
        self.is_steady = timing.is_steady
        self._count = timing.frames

    def counts(self, names: Sequence[str]) -> list[int]:
        return [self._count] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with _video_stream(self.path, self._limits) as stream:
            for frame in stream.container.decode(stream):
                yield _to_pixels(frame, self.path, self._limits)


def read_segment(path: Path, limits: Limits, start: float, count: int, fps: float) -> Iterator[np.ndarray]:
    """Yield `count` frames from `start` seconds on.

    Times are rounded to frame numbers, because those late in a long file are inexact.
    """
    wanted = 0
    with _frames_from(path, limits, start, fps) as frames:
        for frame in frames:
            number = round((_time_of(frame, path) - start) * fps)
            if number > wanted:
                break
            if number == wanted:
                yield _to_pixels(frame, path, limits)
                wanted += 1
                if wanted == count:
                    return
    raise _damaged(path, f"it has no frame at {start + wanted / fps:.2f} s, which is number {wanted} of {count}")


@contextmanager
def _frames_from(path: Path, limits: Limits, start: float, fps: float) -> Iterator[Iterator[Any]]:
    """Give decoded frames that begin at or before `start` seconds.

    A seek lands on a key frame by its decoding time. Where frames are reordered, as in HEVC's open groups of pictures,
    the first frame that can be shown from there may lie after `start`. The seek is then repeated further back.
    """
    target = start
    rewind = _FIRST_REWIND_FRAMES / fps
    while target > 0:
        with _video_stream(path, limits) as stream:
            stream.container.seek(int(target / float(stream.time_base)), stream=stream)
            frames = stream.container.decode(stream)
            first = next(frames, None)
            if first is not None and round((_time_of(first, path) - start) * fps) <= 0:
                yield chain([first], frames)
                return
        target = start - rewind
        rewind *= 2
    with _video_stream(path, limits) as stream:
        yield stream.container.decode(stream)


def _import_av() -> ModuleType:
    return import_extra("av", "video", "reading a video")


def _open_container(path: Path, limits: Limits) -> Any:
    av = _import_av()
    # PyAV 18 refuses tags that are not UTF-8 unless it is told otherwise. PyAV 19 accepts them, and lacks the argument.
    major_version = int(av.__version__.split(".")[0])
    lenient_tags = {"metadata_errors": "replace"} if major_version < 19 else {}
    return av.open(
        f"file:{path}",
        container_options={"format_whitelist": _DEMUXERS},
        options={"max_pixels": str(limits.pixels)},
        **lenient_tags,
    )


def _best_stream(container: Any) -> Any:
    """Return the main video stream, or None. The cover art of an audio file does not count."""
    cover_art = _import_av().stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    best = container.streams.best("video")
    return best if best in streams else next(iter(streams), None)


@contextmanager
def _video_stream(path: Path, limits: Limits) -> Iterator[Any]:
    """Open a file's video stream. Only FFmpeg's own errors are reported as damage, so that a bug shows as a bug."""
    av = _import_av()
    try:
        check_file(path)
        with _open_container(path, limits) as container:
            if cause := why_incomplete(path, container.format.name):
                raise _damaged(path, cause)
            stream = _best_stream(container)
            if stream is None:
                raise InputError(f"{path} holds no video")
            if stream.codec_context is None:
                raise InputError(f"{path} holds video in a codec that PyAV cannot decode")
            limits.check_frame(path, stream.codec_context.height, stream.codec_context.width)
            yield stream
    except av.error.MemoryError as error:
        raise InputError(f"{path} needs more memory to decode than there is, or it is damaged") from error
    except av.FFmpegError as error:
        raise _damaged(path, error.strerror) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _damaged(path: Path, cause: str) -> DamagedFileError:
    return DamagedFileError(f"{path} is truncated or damaged: {cause}")


def _these_have(files: Sequence[Path]) -> str:
    """Begin a notice about one file or several."""
    return f"{files[0]} has" if len(files) == 1 else f"{files[0]} and {len(files) - 1} more have"


def _has_hdr_transfer(stream: Any) -> bool:
    return stream.codec_context.color_trc in _HDR_TRANSFERS


def _time_of(frame: Any, path: Path) -> float:
    if frame.time is None:
        raise InputError(f"{path} has frames without times, so an episode cannot be found in it")
    return float(frame.time)


def _to_pixels(frame: Any, path: Path, limits: Limits) -> np.ndarray:
    """Convert a decoded frame to an array, turned as a player would show it."""
    limits.check_frame(path, frame.height, frame.width)
    if frame.is_corrupt:
        raise _damaged(path, f"the frame at {frame.time} s cannot be decoded whole")
    # Without full chroma and accurate rounding, swscale darkens a picture by a level or two.
    flags = _import_av().video.reformatter.Interpolation
    interpolation = flags.BILINEAR | flags.FULL_CHR_H_INT | flags.ACCURATE_RND
    pixels = frame.to_ndarray(format=_array_format(frame.format), interpolation=interpolation)
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return np.asarray(pixels)
    return _orient(pixels, np.frombuffer(display_matrix, np.int32).reshape(3, 3))


def _array_format(stored: Any) -> str:
    """Grey and RGB of 16 bits stay so, since a depth camera or a 12-bit sensor fills only a part of their range."""
    if stored.name.startswith("gray16"):
        return "gray16le"
    is_wide_colour = stored.is_rgb and not stored.is_bayer and stored.components[0].bits == _WIDE_BITS
    return "rgb48le" if is_wide_colour else "rgb24"


def _orient(pixels: np.ndarray, display_matrix: np.ndarray) -> np.ndarray:
    """Apply the nearest of the eight turns and mirrorings. The stored pixel (x, y) is shown at (x, y, 1) @ matrix."""
    linear = display_matrix[:2, :2].astype(float)
    if abs(linear[0, 1]) > abs(linear[0, 0]):
        pixels = pixels.swapaxes(0, 1)
        linear = linear[::-1]
    if linear[0, 0] < 0:
        pixels = pixels[:, ::-1]
    if linear[1, 1] < 0:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


class _Timing(NamedTuple):
    frames: int
    fps: float  # the mean, if the rate varies
    is_steady: bool


def _read_timing(stream: Any, path: Path) -> _Timing:
    """Count and time the frames from their packets, without decoding them."""
    fps = float(stream.average_rate or stream.guessed_rate or _DEFAULT_FPS)
    tick = float(stream.time_base)
    packets = 0
    shown_at: list[int | None] = []
    end = 0.0
    longest = 0.0
    for packet in stream.container.demux(stream):
        if packet.is_corrupt:
            raise _damaged(path, f"it breaks off after {packets} frames")
        if not packet.size:
            continue
        packets += 1
        duration = (packet.duration or 0) * tick
        end = max(end, (packet.pts or packet.dts or 0) * tick + duration)
        longest = max(longest, duration)
        if not packet.is_discard:  # a trimmed phone video keeps frames that it does not show
            shown_at.append(packet.pts)
    if stream.container.format.name == "gif":
        shown_at = shown_at[: count_gif_images(path)]

    declared_end = (stream.duration or 0) * tick
    slack = max(2.5 / fps, 1.5 * longest)  # headers misstate the length by a frame or two
    if packets < stream.frames and end < declared_end - slack:
        raise _damaged(path, f"it breaks off at {end:.2f} s of {declared_end:.2f} s")

    # Intervals come from the frames' times, because Matroska gives every frame the same nominal duration.
    if None in shown_at or _are_steady(np.array(shown_at) * tick):
        return _Timing(len(shown_at), fps, is_steady=True)
    seconds = end - np.min(np.array(shown_at)) * tick
    return _Timing(len(shown_at), float(len(shown_at) / seconds), is_steady=False)


def _are_steady(times: np.ndarray) -> bool:
    """Tell whether times in seconds, in any order, are evenly spaced."""
    intervals = np.diff(np.unique(times))
    if not len(intervals):
        return True
    return bool(intervals.max() <= max(_STEADY_RATIO * intervals.min(), intervals.min() + _ROUNDING_SECONDS))
