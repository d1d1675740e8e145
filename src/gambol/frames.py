"""Frames, which are uint8 (H, W, 3) at rest, and video files of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gambol.errors import GambolError, InputError, import_extra

_FORMATS = {
    ".mp4": ("mp4", "libx264", "yuv420p"),
    ".webm": ("webm", "libvpx-vp9", "yuv420p"),
    ".gif": ("gif", "gif", "rgb8"),
}


def resize(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each new pixel is the mean of the area that it covers."""
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BOX))


def is_video_name(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


class VideoWriter:
    """Encodes frames as they come. The file appears only when it is whole."""

    def __init__(self, path: Path) -> None:
        if not is_video_name(path) or path.is_dir():
            raise InputError(f"{path}: a video's name ends in {', '.join(_FORMATS)}")
        self._av = import_extra("av", "video", "writing a video")
        self._path, self._frames = path, 0
        self._format, self._codec, self._pixels = _FORMATS[path.suffix.lower()]
        self._container: Any = None
        self._stream: Any = None

    @contextmanager
    def recording(self, fps: float) -> Iterator[None]:
        partial = self._path.with_name(f".{self._path.name}.partial")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file, self._av.open(file, "w", format=self._format) as self._container:
                    self._stream = self._container.add_stream(self._codec, rate=Fraction(fps).limit_denominator(1001))
                    yield
                    self._container.mux(self._stream.encode())
                partial.replace(self._path)
            finally:
                partial.unlink(missing_ok=True)
        except (OSError, self._av.FFmpegError) as error:
            raise GambolError(f"cannot write the video {self._path}: {error}") from error

    def add(self, frame: np.ndarray) -> None:
        # 4:2:0 colour needs even sides.
        frame = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
        if self._frames == 0:
            self._stream.height, self._stream.width = frame.shape[:2]
            self._stream.pix_fmt = self._pixels
        picture = self._av.VideoFrame.from_ndarray(frame, format="rgb24")
        picture.pts, self._frames = self._frames, self._frames + 1
        self._container.mux(self._stream.encode(picture))
