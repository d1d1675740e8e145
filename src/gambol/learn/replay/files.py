"""A replay buffer on disk, as a series of files that are each written once."""

from pathlib import Path

import numpy as np

from gambol.errors import log
from gambol.learn.replay.buffer import ReplayBuffer
from gambol.runs.folder import RunFolder
from gambol.storage import (
    PARTIAL_FILES,
    DamagedFileError,
    Tree,
    check_version,
    encode_tree,
    expecting_contents,
    read_tree,
    write_atomically,
    writing,
)

FORMAT_VERSION = 1
_FOLDER = "replay"  # beside the checkpoints


class ReplayFiles:
    """Each checkpoint adds one file with the rows that are new, and lists the files that it needs.

    A file is on disk before any checkpoint lists it, so a kill at any moment leaves the last checkpoint whole. A file
    is deleted once the ring has overwritten all of its rows, and neither of the last two checkpoints lists it.

    Args:
        stem: Starts the names of this buffer's files, which go on with the number of rows up to their end.
    """

    def __init__(self, buffer: ReplayBuffer, *, stem: str) -> None:
        self._buffer = buffer
        self._stem = stem
        self._saved_counts = np.zeros_like(buffer.counts)
        self._files: list[list[int]] = []  # for each file, the envs' counts of rows when it was written
        self._unlisted: list[list[int]] = []  # files that only the checkpoint before the last still lists
        self._has_tidied = False

    def save(self, folder: RunFolder) -> None:
        """Write what is new. Call it just before `state_dict` goes into a checkpoint."""
        buffer = self._buffer
        if (buffer.counts == self._saved_counts).all():
            return
        counts = buffer.counts.tolist()
        content = encode_tree(
            {"format_version": FORMAT_VERSION, "kind": "replay"} | buffer.export_since(self._saved_counts)
        )
        folder.following_renames(lambda: write_atomically(self._path(folder.checkpoints, counts), content))
        self._saved_counts = buffer.counts.copy()
        self._files.append(counts)
        folder.following_renames(lambda: self._delete_unneeded(folder.checkpoints))
        while (self._files[0] <= buffer.oldest).all():
            self._unlisted.append(self._files.pop(0))

    def state_dict(self) -> Tree:
        return self._buffer.state_dict() | {"files": np.array(self._files, np.int64)}

    def load_state_dict(self, state: Tree) -> None:
        self._buffer.load_state_dict(state)
        self._saved_counts = self._buffer.counts.copy()
        self._files = state["files"].tolist()

    def load(self, checkpoints: Path) -> None:
        """Fill the buffer from the files that the state lists. A damaged one costs its own steps, and no others."""
        buffer = self._buffer
        for counts in self._files:
            path = self._path(checkpoints, counts)
            try:
                export = read_tree(path)
                check_version(export, FORMAT_VERSION, path)
            except DamagedFileError as error:
                log.warning(f"{error}. The run goes on without the steps that it held, and so not bit for bit.")
                continue
            with expecting_contents(path):
                buffer.import_rows(export)
        buffer.link_episodes()

    def _path(self, checkpoints: Path, counts: list[int]) -> Path:
        return checkpoints / _FOLDER / f"{self._stem}-{sum(counts):012d}.safetensors"

    def _delete_unneeded(self, checkpoints: Path) -> None:
        """The first time, this also deletes what an earlier process left behind when it was killed."""
        paths = {self._path(checkpoints, counts) for counts in self._unlisted}
        if not self._has_tidied:
            paths.update((checkpoints / _FOLDER).glob(f"{self._stem}-*.safetensors"))
            paths.update((checkpoints / _FOLDER).glob(PARTIAL_FILES))
            paths -= {self._path(checkpoints, counts) for counts in self._files}
        for path in paths:
            with writing(path):
                path.unlink(missing_ok=True)
        self._unlisted = []
        self._has_tidied = True
