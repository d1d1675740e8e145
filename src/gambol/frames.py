"""Frames, which are uint8 (H, W, 3) at rest, and the videos and pictures that are written from them.

Each video and picture carries a comment saying that gambol made it. Only a file with that comment is ever replaced.
"""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from gambol.errors import GambolError, InputError, import_extra, log

if TYPE_CHECKING:
    from PIL import Image


class _VideoFormat(NamedTuple):
    container: str
    codec: str
    pixel_format: str


_SUBSAMPLED = "yuv420p"  # every player shows it, but its sides must be even
_FULL_COLOUR = "yuv444p"
_VIDEO_FORMATS = {
    ".mp4": _VideoFormat("mp4", "libx264", _SUBSAMPLED),
    ".webm": _VideoFormat("webm", "libvpx-vp9", _SUBSAMPLED),
    ".gif": _VideoFormat("gif", "gif", "rgb8"),
}
_MAX_RATE_DENOMINATOR = 1001  # as in 30000/1001 frames a second
_JPEG_QUALITY = 90
_VIDEO = "a video"
_COMMENT_WITHIN = 4096  # every format puts the comment this many bytes or fewer from an end of the file


def resize(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize a frame, so that each new pixel is the mean of the area that it covers."""
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BOX))


def is_video_name(path: Path) -> bool:
    """Tell whether `VideoWriter` can write a file with this ending."""
    return path.suffix.lower() in _VIDEO_FORMATS


def may_replace(path: Path, subject: str) -> bool:
    """Tell whether a path is free, holds an empty file, or holds what gambol drew of the same `subject`."""
    if not path.is_file():
        return not path.exists()
    try:
        with path.open("rb") as file:
            head = file.read(_COMMENT_WITHIN)
            file.seek(max(0, path.stat().st_size - _COMMENT_WITHIN))
            tail = file.read()
    except OSError:
        return False
    return not head or _comment(subject).encode() in head + tail


def check_replaceable(path: Path, subject: str) -> None:
    """Refuse a path unless `may_replace` allows it."""
    if not may_replace(path, subject):
        raise InputError(
            f"{path} already exists, and gambol did not make it as {subject}. Choose another name, or delete it."
        )


def encode_picture(picture: "Image.Image", suffix: str, subject: str) -> bytes:
    """Encode a PNG if the suffix is ".png", and else a JPEG. `subject` is a phrase such as "a contact sheet"."""
    from PIL.PngImagePlugin import PngInfo

    content = io.BytesIO()
    if suffix.lower() == ".png":
        texts = PngInfo()
        texts.add_text("Comment", _comment(subject))
        picture.save(content, "PNG", pnginfo=texts)
    else:
        picture.save(content, "JPEG", quality=_JPEG_QUALITY, comment=_comment(subject))
    return content.getvalue()


def _comment(subject: str) -> str:
    return f"gambol made this: {subject!a}"


class VideoWriter:
    """Encodes frames as they come. The file appears only when it is whole.

    Args:
        path: A .mp4, .webm or .gif file.
        keep_size: Whether frames with an odd side keep it, which takes a colour format that some players lack.
            Otherwise their last row or column is repeated.
        replace: Whether an earlier video of gambol's may be replaced. No other file ever is.
    """

    def __init__(self, path: Path, *, keep_size: bool = False, replace: bool = True) -> None:
        if not is_video_name(path) or path.is_dir():
            raise InputError(f"{path}: a video's name ends in {', '.join(_VIDEO_FORMATS)}")
        self._av = import_extra("av", "video", "writing a video")
        self._path = path
        self._keep_size = keep_size
        self._replace = replace
        self._format = _VIDEO_FORMATS[path.suffix.lower()]
        self._frames = 0
        self._stream: Any = None
        self._check_target()

    @contextmanager
    def recording(self, fps: float) -> Iterator[None]:
        """Take frames within this block. After an exception nothing is kept."""
        partial = self._path.with_name(f".{self._path.name}.{secrets.token_hex(4)}.partial")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("x+b") as file, self._encoding(file, fps):
                    yield
                self._check_target()  # another process may have taken the name meanwhile
                partial.replace(self._path)
            finally:
                partial.unlink(missing_ok=True)
        except (OSError, self._av.FFmpegError) as error:
            raise GambolError(f"cannot write the video {self._path}: {error}") from error

    def add(self, frame: np.ndarray) -> None:
        """Append a uint8 (H, W, 3) frame."""
        height, width = frame.shape[:2]
        if self._frames == 0:
            self._set_size(height, width)
        if self._stream.codec_context.pix_fmt == _SUBSAMPLED:
            frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        picture = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
        picture.pts = self._frames
        self._stream.container.mux(self._stream.encode(picture))
        self._frames += 1

    def _check_target(self) -> None:
        if not self._replace and self._path.exists():
            raise InputError(f"{self._path} already exists; choose another name")
        check_replaceable(self._path, _VIDEO)

    @contextmanager
    def _encoding(self, file: BinaryIO, fps: float) -> Iterator[None]:
        with self._av.open(file, "w", format=self._format.container) as container:
            container.metadata["comment"] = _comment(_VIDEO)
            rate = Fraction(fps).limit_denominator(_MAX_RATE_DENOMINATOR)
            self._stream = container.add_stream(self._format.codec, rate=rate)
            yield
            container.mux(self._stream.encode())
        if self._format.container == "gif" and self._frames:
            _append_gif_comment(file, _comment(_VIDEO).encode())

    def _set_size(self, height: int, width: int) -> None:
        """Set the stream's size and colour format for the first frame."""
        pixel_format = self._format.pixel_format
        if pixel_format == _SUBSAMPLED and (height % 2 or width % 2):
            if self._keep_size:
                pixel_format = _FULL_COLOUR
                log.warning(
                    f"{self._path} has 4:4:4 colour to keep its size of {height}×{width}. Some players lack it."
                )
            else:
                height += height % 2
                width += width % 2
                log.warning(f"{self._path} is padded to {height}×{width}, because many players need even sides.")
        encoder = self._stream.codec_context
        encoder.height = height
        encoder.width = width
        encoder.pix_fmt = pixel_format


def _append_gif_comment(file: BinaryIO, comment: bytes) -> None:
    """Put a comment block before a GIF's last byte, which is its trailer. FFmpeg writes no metadata to a GIF."""
    file.seek(-1, os.SEEK_END)
    trailer = file.read()
    file.seek(-1, os.SEEK_END)
    file.write(b"!\xfe" + bytes([len(comment)]) + comment + b"\0" + trailer)
