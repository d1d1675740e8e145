"""metrics.jsonl and TensorBoard events, which can be cut back to a checkpoint."""

import json
import math
import os
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
from tensorboard.compat.proto import event_pb2

from gambol.errors import log
from gambol.runs.folder import EVENTS, RunFolder
from gambol.storage import writing

_OURS = ".gambol"


class MetricsLog:
    """Appends rows to both. `sizes`, from a checkpoint, says how long each file was; later rows are dropped."""

    def __init__(self, folder: RunFolder, step: int, sizes: Mapping[str, int]) -> None:
        self._folder, self._first_step = folder, step
        self._events: _EventFile | None = None
        with writing(folder.path):
            for path in self._files():
                size = sizes.get(path.name, 0)
                if size == 0 or path.is_symlink():
                    path.unlink()
                elif size < path.stat().st_size:
                    os.truncate(path, size)
            self._rows = folder.metrics.open("ab")

    def _files(self) -> list[Path]:
        paths = [self._folder.metrics, *sorted(self._folder.path.glob(f"{EVENTS}*{_OURS}"))]
        return [path for path in paths if os.path.lexists(path)]

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        row = {name: value for name, value in metrics.items() if math.isfinite(value)}
        with writing(self._folder.metrics):
            self._rows.write(json.dumps({"step": step, **row}).encode() + b"\n")
            self._rows.flush()
            if self._events is None:
                name = f"{EVENTS}{int(time.time())}.{self._first_step:012d}{_OURS}"
                self._events = _EventFile(self._folder.path / name, self._first_step)
            self._events.write(step, row)

    def sync(self) -> dict[str, int]:
        """Put all rows on disk, and return each file's size."""
        with writing(self._folder.metrics):
            for file in self._open_files():
                os.fsync(file.fileno())
            return {path.name: path.stat().st_size for path in self._files()}

    def close(self) -> None:
        for file in self._open_files():
            with suppress(OSError):  # rows are flushed as they come, so this failure has been reported
                file.close()

    def _open_files(self) -> list[BinaryIO]:
        return [self._rows, *([self._events.file] if self._events else [])]


class _EventFile:
    """Written directly: TensorBoard's own writer flushes from a thread, so its size at a checkpoint is unknown."""

    def __init__(self, path: Path, first_step: int) -> None:
        self.file = path.open("ab")
        self._append(file_version="brain.Event:2")
        # Tells a TensorBoard that is already running to forget the steps after the checkpoint.
        self._append(step=first_step + 1, session_log={"status": event_pb2.SessionLog.START})

    def write(self, step: int, row: Mapping[str, float]) -> None:
        self._append(step=step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in row.items()]})

    def _append(self, **fields: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        for part in (struct.pack("<Q", len(event)), event):  # a TFRecord: each part, then its masked CRC-32C
            crc = google_crc32c.value(part)
            self.file.write(part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF))
        self.file.flush()


def read_metrics(path: Path) -> dict[str, tuple[list[int], list[float]]]:
    """Each tag's steps and values."""
    series: dict[str, tuple[list[int], list[float]]] = {}
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                step, points = int(row.pop("step")), {tag: float(value) for tag, value in row.items()}
            except (ValueError, KeyError, TypeError, AttributeError):
                log.warning(f"Line {number} of {path} is damaged, and is left out of the report.")
                continue
            for tag, value in points.items():
                steps, values = series.setdefault(tag, ([], []))
                steps.append(step)
                values.append(value)
    return series
