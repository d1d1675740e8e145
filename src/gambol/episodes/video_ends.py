"""Checks that a video file is whole, for the containers that FFmpeg reads up to a cut without an error."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_GIF_SIGNATURE_AND_SIZE = 10  # bytes before the screen's flags
_GIF_EXTENSION = b"!"
_GIF_IMAGE = b","
_GIF_TRAILER = b";"
_GIF_HAS_PALETTE = 0x80
_GIF_PALETTE_BITS = 0x07
_MATROSKA_ID_BYTES = 4


def why_incomplete(path: Path, container: str) -> str | None:
    """Say what is missing from the end of a file, or return None. `container` is FFmpeg's name for its format."""
    with path.open("rb") as file:
        if "matroska" in container:
            missing = _matroska_size(file) - path.stat().st_size
            if missing > 0:
                return f"its last {missing:,} bytes are missing"
        if container == "gif" and _GIF_TRAILER not in _gif_blocks(file):
            return "it does not end as a GIF does"
    return None


def count_gif_images(path: Path) -> int:
    """Count the images of a GIF. FFmpeg gives one packet more if a comment follows the last of them."""
    with path.open("rb") as file:
        return sum(block == _GIF_IMAGE for block in _gif_blocks(file))


def _matroska_size(file: BinaryIO) -> int:
    """Return the size in bytes that the file declares, or 0 if it declares none, as in a live recording."""
    for _element in ("header", "segment"):
        file.seek(_MATROSKA_ID_BYTES, os.SEEK_CUR)
        # The leading zeros of a size give its width in bytes. A one follows them, and 7 bits a byte hold the value.
        first_byte = file.read(1)
        width = 9 - int.from_bytes(first_byte).bit_length()
        marker = 2 ** (7 * width)
        size = int.from_bytes(first_byte + file.read(width - 1)) - marker
        if size < 0 or size == marker - 1:
            return 0
        file.seek(size, os.SEEK_CUR)
    return file.tell()


def _gif_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the first byte of each block of a GIF, up to its trailer or to damage. Any bytes may follow the trailer."""
    file.seek(_GIF_SIGNATURE_AND_SIZE)
    flags = int.from_bytes(file.read(1))
    file.seek(2 + _gif_palette_bytes(flags), os.SEEK_CUR)  # the background colour, the aspect ratio and the palette
    while True:
        block = file.read(1)
        yield block
        if block == _GIF_EXTENSION:
            file.seek(1, os.SEEK_CUR)  # its label
        elif block == _GIF_IMAGE:
            file.seek(8, os.SEEK_CUR)  # its position and size
            flags = int.from_bytes(file.read(1))
            file.seek(_gif_palette_bytes(flags) + 1, os.SEEK_CUR)  # its own palette and the size of its codes
        elif block == b"\0":
            continue  # some writers pad between blocks
        else:
            return
        while length := int.from_bytes(file.read(1)):
            file.seek(length, os.SEEK_CUR)


def _gif_palette_bytes(flags: int) -> int:
    if not flags & _GIF_HAS_PALETTE:
        return 0
    colours = 2 ** ((flags & _GIF_PALETTE_BITS) + 1)
    return 3 * colours
