"""Atomic files, and trees of arrays and JSON values stored as safetensors. Nothing is pickled."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from gambol.errors import GambolError, InputError, failed_allocation

Tree = dict[str, Any]
MAX_JSON_BYTES = 64 * 2**20
PARTIAL_FILES = ".*.partial"  # matches the files that a kill leaves half written
_ARRAY = "__array__"  # the key under which a tree's JSON names a tensor


class DamagedFileError(InputError):
    """A stored file is cut short, altered, or not gambol's."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file when the disk refuses a write."""
    try:
        yield
    except OSError as error:
        raise GambolError(f"cannot write {path}: {error.strerror or error}") from error


def cache_root() -> Path:
    """The folder in which gambol keeps what it can make again."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GAMBOL_CACHE_DIR") or Path(home, "gambol"))


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, as `replacing` does."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, *, keep_old_as: Path | None = None, make_folders: bool = True) -> Iterator[BinaryIO]:
    """Replace `path` whole or not at all. The old file moves only once the new one is on disk.

    Each writer has a partial file of its own, so two that write one path at once cannot mix their bytes.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    with writing(path):
        if make_folders:
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as is not None and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def sole_writer(lock_file: Path, what: str) -> Iterator[None]:
    """Make the lock's folder, and be its only writer. The system frees the lock if the process dies."""
    lock = filelock.FileLock(lock_file, blocking=False)
    folder = lock_file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another process is writing {what} in {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def encode_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def write_json(path: Path, value: Any) -> None:
    """Write a value as indented JSON, whole or not at all."""
    write_atomically(path, encode_json(value))


def read_json(path: Path) -> Tree:
    """Read a JSON object. A file that is missing, or holds anything else, counts as damaged."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than {MAX_JSON_BYTES // 2**20} MB")
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedFileError(f"cannot read {path}: {error}") from error
    if not isinstance(value, dict):
        raise DamagedFileError(f"cannot read {path}: expected a JSON object")
    return value


def check_version(document: Mapping[str, Any], newest: int, path: Path) -> None:
    """Refuse a document that has no format version, or one above `newest`."""
    version = document.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise DamagedFileError(f"{path} has no format version, so gambol did not write it")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, which is newer than this gambol reads ({newest}). Upgrade gambol."
        )


def encode_tree(tree: Tree) -> bytes:
    """Store the arrays as tensors named by their path, and the rest as JSON in the header, with a checksum."""
    arrays: dict[str, np.ndarray] = {}

    def lift_arrays(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name] = np.asarray(node, order="C")
            return {_ARRAY: name}
        if isinstance(node, Mapping):
            return {key: lift_arrays(value, f"{name}/{key}" if name else key) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [lift_arrays(value, f"{name}/{index}") for index, value in enumerate(node)]
        return node.item() if isinstance(node, np.generic) else node

    document = json.dumps(lift_arrays(tree, ""))
    # safetensors builds the file and then copies it, and aborts if memory runs out. Asking first gives a MemoryError.
    np.empty(2 * sum(array.nbytes for array in arrays.values()), np.uint8)
    return safetensors.numpy.save(arrays, metadata={"gambol": document, "sha256": digest(arrays, document)})


def holds_tree(path: Path) -> bool:
    """Whether gambol wrote this file, as far as its header tells."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            return "gambol" in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def read_tree(path: Path) -> Tree:
    """Read what `encode_tree` made, and verify its checksum."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            if "gambol" not in metadata:
                raise ValueError("it holds no gambol header")
            names = file.keys()
            arrays = {name: np.array(file.get_tensor(name)) for name in names}
        if digest(arrays, metadata["gambol"]) != metadata.get("sha256"):
            raise ValueError("its checksum does not match")
        return dict(json.loads(metadata["gambol"], object_hook=lambda node: arrays.get(node.get(_ARRAY, ""), node)))
    except (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        if failed_allocation(error):  # the file is whole, and must not be set aside as damaged
            raise
        raise DamagedFileError(f"{path} is damaged or is not a gambol file: {error}") from error


def digest(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    """The SHA-256 of named arrays: their names, types, shapes and bytes."""
    checksum = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()


@contextmanager
def expecting_contents(path: Path) -> Iterator[None]:
    """Report a readable file with missing or misshapen contents as bad input."""
    try:
        yield
    except GambolError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, AssertionError, RuntimeError) as error:
        if failed_allocation(error):
            raise
        raise DamagedFileError(f"{path} does not hold what gambol expects: {error!r}") from error
