"""Finding a data set's files, putting them in order, and naming the one that cannot be read."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path

from gambol.errors import GambolError, InputError
from gambol.storage import DamagedFileError

WHOLE_NUMBER = re.compile(r"(\d+)")
_FRACTION = r"\.\d+(?!\.?\d)"  # of several dots, as in the time 12.00.59.25, only the last can be a decimal point
_MINUS = r"(?<![^_= ])-"  # after a letter or a digit, it is a hyphen
_LFS_POINTER_START = b"version https://git-lfs"
_MAX_CAUSE_CHARACTERS = 300
# These show a fault in a program or a machine, and say nothing about the file.
_NOT_DAMAGE = (GambolError, TypeError, AttributeError, NameError, ImportError, MemoryError)


def natural_order(path: Path, number: re.Pattern[str] = WHOLE_NUMBER) -> list[tuple[str | Decimal, ...]]:
    """Return a sort key that compares the numbers in a path by value, so that 2 comes before 10."""
    key = []
    for part in path.parts:
        pieces = number.split(part.lower())  # text and numbers alternate
        key.append(tuple(Decimal(piece) if index % 2 else piece for index, piece in enumerate(pieces)))
    return key


def number_pattern(paths: Sequence[Path]) -> re.Pattern[str]:
    """Return the pattern of a number in these names, where a dot may be a decimal point and a hyphen a minus sign.

    A hyphen that every name has before its number is no sign.
    """
    fractions = [re.findall(rf"(?<=\d){_FRACTION}", path.name) for path in paths]
    has_decimals = all(_are_fractions([text for text in place if text]) for place in zip_longest(*fractions))
    negatives = sum(bool(re.search(rf"{_MINUS}\d", path.name)) for path in paths)
    sign = f"(?:{_MINUS})?" if 0 < negatives < len(paths) else ""
    fraction = f"(?:{_FRACTION})?" if has_decimals else ""
    return re.compile(rf"({sign}\d+{fraction})")


def _are_fractions(texts: Sequence[str]) -> bool:
    """A fraction is written either to a fixed width or without trailing zeros. The counters .9 and .10 do neither."""
    has_fixed_width = len({len(text) for text in texts}) <= 1
    return has_fixed_width or not any(text != ".0" and text.endswith("0") for text in texts)


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Sort paths by the counters or times in their names."""
    number = number_pattern(paths)
    return sorted(paths, key=lambda path: (natural_order(path, number), path))


def walk(folder: Path, is_one_item: Callable[[Path], bool] | None = None) -> tuple[list[Path], int]:
    """Return the files under a folder in order, and how many hidden ones were passed over.

    A subfolder for which `is_one_item` holds is listed like a file, and is not entered.
    """
    found: list[Path] = []
    visited: set[str] = set()
    hidden = 0
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_cannot_list):
        real_root = os.path.realpath(root)
        if real_root in visited:  # links may form a loop
            folders.clear()
            continue
        visited.add(real_root)
        subfolders = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        items = {name for name in subfolders if is_one_item is not None and is_one_item(Path(root, name))}
        folders[:] = [name for name in subfolders if name not in items]
        visible = [name for name in names if not name.startswith(".")]
        found += [Path(root, name) for name in (*visible, *items)]
        hidden += len(names) - len(visible)
    return in_order(found), hidden


def _cannot_list(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename}: {error.strerror}")


def file_stamp(path: Path) -> str:
    """Return text that changes whenever the file does. The change time also moves when a copy keeps the old date."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def check_file(path: Path) -> None:
    """Refuse a file that is missing, empty or only a Git LFS pointer."""
    if not path.exists():
        raise InputError(f"{path} is missing")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER_START))
    if start == _LFS_POINTER_START:
        raise DamagedFileError(f"{path} is a Git LFS pointer, not the data. Fetch that with: git lfs pull")
    if not start:
        raise DamagedFileError(f"{path} is empty")


@contextmanager
def reading(path: Path, *, is_file: bool = True) -> Iterator[None]:
    """Check a file, and name it in the error if decoding it fails. Each decoder has its own kinds of exception.

    Unless `is_file`, the path only names something within a store, and is not checked.
    """
    try:
        if is_file:
            check_file(path)
        yield
    except _NOT_DAMAGE:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise damaged(path, error) from error


@contextmanager
def reading_metadata(path: Path, *, is_file: bool = True) -> Iterator[None]:
    """Like `reading`, for headers and JSON. There the file chooses the types, so a wrong type is damage too."""
    with reading(path, is_file=is_file):
        try:
            yield
        except (TypeError, AttributeError) as error:
            raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> DamagedFileError:
    """Build the error for a file that a decoder has refused."""
    cause = repr(error) if isinstance(error, LookupError) else getattr(error, "strerror", None) or str(error)
    return DamagedFileError(f"{path} is truncated or damaged: {cause[:_MAX_CAUSE_CHARACTERS] or type(error).__name__}")
