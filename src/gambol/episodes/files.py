"""Finding a data set's files, and naming the one that cannot be read."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gambol.errors import GambolError, InputError
from gambol.storage import DamagedFileError

_LFS = b"version https://git-lfs"


def natural_order(path: Path) -> list[tuple[str | int, ...]]:
    """A sort key that puts 2 before 10."""
    return [
        tuple(int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", part.lower())))
        for part in path.parts
    ]


def walk(folder: Path) -> tuple[list[Path], int]:
    """The files under a folder in natural order, and how many hidden ones were passed over."""
    found, hidden, seen = list[Path](), 0, set[str]()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_cannot_list):
        is_new = (real := os.path.realpath(root)) not in seen  # links may form a loop
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith(".") and name != "__MACOSX")
        shown = [Path(root, name) for name in names if is_new and not name.startswith(".")]
        found, hidden = found + shown, hidden + is_new * (len(names) - len(shown))
    return sorted(found, key=lambda path: (natural_order(path), path)), hidden


def _cannot_list(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename}: {error.strerror}")


def check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing" if not path.exists() else f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS))
    if start == _LFS:
        raise DamagedFileError(f"{path} is a Git LFS pointer, not the data. Fetch that with: git lfs pull")
    if not start:
        raise DamagedFileError(f"{path} is empty")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise nearly any kind of exception on a damaged file."""
    try:
        check_file(path)
        yield
    except GambolError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or (repr(error) if isinstance(error, LookupError) else error)
        raise DamagedFileError(f"{path} is truncated or damaged: {str(cause)[:300] or type(error).__name__}") from error
