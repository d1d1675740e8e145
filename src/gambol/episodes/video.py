"""Video files, through PyAV. Each file is an episode without actions."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gambol.episodes.files import reading
from gambol.episodes.source import Limits, Source, StoredEpisode
from gambol.errors import InputError, import_extra, log

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".ogv", ".wmv", ".flv", ".mts")
CAMERA = "video"
# Whatever its name, a file may be a playlist, which FFmpeg would follow to other files or hosts.
_CONTAINERS = "mov,mp4,matroska,webm,avi,gif,mpeg,mpegts,mpegvideo,ogg,asf,flv"
# Bilinear, with full chroma and accurate rounding. Without those swscale darkens a picture by a level or two.
_EXACT_BILINEAR = 0x2 | 0x2000 | 0x40000


@contextmanager
def _video_stream(path: Path, limits: Limits) -> Iterator[Any]:
    av = import_extra("av", "video", "reading a video")
    options = {"format_whitelist": _CONTAINERS, "max_pixels": str(limits.pixels)}
    with reading(path), av.open(f"file:{path}", options=options, metadata_errors="replace") as container:
        _check_end(path, container.format.name)
        if not container.streams.video:
            raise InputError(f"{path} holds no video")
        stream = container.streams.best("video") or container.streams.video[0]
        limits.check_frame(path, stream.height, stream.width)
        yield stream


def _check_end(path: Path, container: str) -> None:
    """FFmpeg reads a cut file of these two kinds as far as it goes, and says nothing."""
    with path.open("rb") as file:
        if "matroska" in container and (missing := _matroska_size(file) - path.stat().st_size) > 0:
            raise ValueError(f"its last {missing:,} bytes are missing")
        if container == "gif" and file.seek(-2, os.SEEK_END) and file.read() != b"\0;":
            raise ValueError("it does not end as a GIF does")


def _matroska_size(file: BinaryIO) -> int:
    """Where its header and then its segment say that they end, or 0."""
    for _ in range(2):
        first = file.read(5)[4]  # after the element's id: a size, whose leading zeros tell its width
        width = 9 - first.bit_length()
        size = int.from_bytes(bytes([first]) + file.read(width - 1)) - 2 ** (7 * width)
        if size == 2 ** (7 * width) - 1:  # not known, in a live recording
            return 0
        file.seek(size, os.SEEK_CUR)
    return file.tell()


def _upright(frame: Any, path: Path, limits: Limits) -> np.ndarray:
    limits.check_frame(path, frame.height, frame.width)
    if frame.is_corrupt:
        raise ValueError(f"the frame at {frame.time} s cannot be decoded whole")
    pixels = frame.to_ndarray(format="rgb24", interpolation=_EXACT_BILINEAR)
    return np.rot90(pixels, round(frame.rotation / 90))


def read_segment(path: Path, limits: Limits, start: float, count: int, fps: float) -> Iterator[np.ndarray]:
    """`count` frames from `start` seconds on. Times are rounded to frame numbers, since late ones are inexact."""
    with _video_stream(path, limits) as stream:
        if start > 0:
            stream.container.seek(int(start / stream.time_base), stream=stream)
        wanted = 0
        for frame in stream.container.decode(stream):
            if (number := round((frame.time - start) * fps)) > wanted:
                break
            if number == wanted:
                yield _upright(frame, path, limits)
                if (wanted := wanted + 1) == count:
                    return
        raise ValueError(f"it has no frame at {start + wanted / fps:.2f} s, which is number {wanted} of {count}")


class VideoEpisode(StoredEpisode):
    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self._limits = path, limits
        with _video_stream(path, limits) as stream:
            self.fps = float(stream.average_rate or stream.guessed_rate or 30)
            self._count, self.is_steady = _count_frames(stream, self.fps)

    def counts(self, names: Sequence[str]) -> list[int]:
        return [self._count] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with _video_stream(self.path, self._limits) as stream:
            yield from (_upright(frame, self.path, self._limits) for frame in stream.container.decode(stream))


def _count_frames(stream: Any, fps: float) -> tuple[int, bool]:
    """From the packets, without decoding; and whether their rate is steady. A trimmed phone video hides some."""
    packets, shown, end, shortest, longest = 0, 0, 0.0, np.inf, 0
    for packet in stream.container.demux(stream):
        if packet.is_corrupt:
            raise ValueError(f"it breaks off after {packets} frames")
        if packet.size:
            packets, shown = packets + 1, shown + (not packet.is_discard)
            end = max(end, float(((packet.pts or packet.dts or 0) + (packet.duration or 0)) * stream.time_base))
            shortest, longest = min(shortest, packet.duration or np.inf), max(longest, packet.duration or 0)
    declared = float((stream.duration or 0) * stream.time_base)
    if packets < stream.frames and end < declared - max(2.5 / fps, 1.5 * float(longest * stream.time_base)):
        raise ValueError(f"it breaks off at {end:.2f} s of {declared:.2f} s")
    return shown, longest <= 1.6 * shortest


def open_videos(files: Sequence[Path], limits: Limits) -> Source:
    episodes = [VideoEpisode(path, limits) for path in files]
    if unsteady := [episode.path for episode in episodes if not episode.is_steady]:
        others = f" and {len(unsteady) - 1} more have" if len(unsteady) > 1 else " has"
        log.warning(f"{unsteady[0]}{others} a variable frame rate. Each frame is read once, however long it shows.")
    return Source("video", list(episodes), [CAMERA], fps=episodes[0].fps)
