"""Where a folder is now, while a run writes to it and a user may rename, delete or replace it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gambol.errors import log

_OPEN_FILES = "/proc/self/fd"  # on Linux, links to what this process has open, under its present name


class Location:
    """A folder's path. Within `tracked` it means the folder itself, and not whatever has taken its name."""

    def __init__(self, path: Path) -> None:
        self.last_known = path
        self._identity: os.stat_result | None = None
        self._descriptor: int | None = None

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """Hold the folder open, which also keeps the system from giving its identity to a new one."""
        self._identity = os.stat(self.last_known)
        if os.name == "posix":  # Windows opens no folders, and refuses to rename one that holds an open lock file
            self._descriptor = os.open(self.last_known, os.O_RDONLY)
        try:
            yield
        finally:
            self.find()
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = None
            self._identity = None

    def find(self) -> Path | None:
        """The folder's present path, or None if it is gone. Only Linux can tell where a renamed folder went."""
        if self._identity is None or self._is_at(self.last_known):
            return self.last_known
        moved = Path(os.path.realpath(f"{_OPEN_FILES}/{self._descriptor}"))
        if not self._is_at(moved):
            return None
        log.warning(f"The folder {self.last_known} is now at {moved}, and the run goes on there.")
        self.last_known = moved
        return moved

    def _is_at(self, path: Path) -> bool:
        assert self._identity is not None
        try:
            return os.path.samestat(os.stat(path), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # a fault of the disk says nothing about the name, and the next write reports it
            return path == self.last_known
