"""metrics.jsonl and TensorBoard events, which can be cut back to a checkpoint."""

import io
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from gambol.errors import log
from gambol.runs.folder import EVENTS, RunFolder
from gambol.storage import writing

_EVENTS_SUFFIX = ".gambol"  # tells our event files from any that a user's callback writes


class MetricsLog:
    """Appends each row of metrics to metrics.jsonl and to an event file.

    Args:
        step: The step that the run starts or resumes from.
        sizes: How long each file was at that step's checkpoint, as `sync` gave it. Later rows are dropped.
    """

    def __init__(self, folder: RunFolder, step: int, sizes: Mapping[str, int]) -> None:
        self._folder = folder
        self._rows_name = folder.metrics.name
        self._events_name = f"{EVENTS}{int(time.time())}.{step:012d}{_EVENTS_SUFFIX}"
        self._events = _EventEncoder(step)
        with writing(folder.path):
            for path in self._files():
                size = sizes.get(path.name, 0)
                if size == 0 or path.is_symlink():
                    path.unlink()
                elif size < path.stat().st_size:
                    os.truncate(path, size)
        self._append(self._rows_name, b"")

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        """Append one row. Values that are not finite are left out."""
        row = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._append(self._rows_name, json.dumps({"step": step, **row}).encode() + b"\n")
        self._append(self._events_name, self._events.encode(step, row))

    def sync(self) -> dict[str, int]:
        """Put all rows on disk, and return each file's size."""

        def sync_files() -> dict[str, int]:
            rows = self._folder.metrics
            sizes = {}
            for path in self._files():
                with writing(path), path.open("ab") as file:
                    os.fsync(file.fileno())
                    sizes[path.name] = file.tell()
            with writing(rows):  # this fails if the folder has moved meanwhile, and some files may have been missed
                rows.parent.stat()
            return sizes

        return self._folder.following_renames(sync_files)

    def _files(self) -> list[Path]:
        rows = self._folder.metrics
        paths = [rows, *sorted(rows.parent.glob(f"{EVENTS}*{_EVENTS_SUFFIX}"))]
        return [path for path in paths if os.path.lexists(path)]

    def _append(self, name: str, content: bytes) -> None:
        def append() -> None:
            path = self._folder.file(name)
            with writing(path), path.open("ab") as file:
                file.write(content)

        self._folder.following_renames(append)


class _EventEncoder:
    """Turns rows into the bytes of an event file, with TensorBoard's own `RecordWriter`.

    Its `EventFileWriter` would write from a thread, to a path that is fixed at the start. A run needs to know the
    file's size at each checkpoint, and to follow its folder.
    """

    def __init__(self, first_step: int) -> None:
        from tensorboard.compat.proto import event_pb2  # only runs that write files pay for importing these
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event_type = event_pb2.Event
        self._buffer = io.BytesIO()
        self._writer = RecordWriter(self._buffer)
        self._add(file_version="brain.Event:2")
        # This tells a TensorBoard that is already running to forget the steps after the checkpoint.
        self._add(step=first_step + 1, session_log={"status": event_pb2.SessionLog.START})

    def encode(self, step: int, row: Mapping[str, float]) -> bytes:
        """The bytes to append for this row. Those of the first row start with the file's header."""
        self._add(step=step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in row.items()]})
        content = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return content

    def _add(self, **fields: object) -> None:
        self._writer.write(self._event_type(wall_time=time.time(), **fields).SerializeToString())


def read_metrics(path: Path) -> dict[str, tuple[list[int], list[float]]]:
    """Each tag's steps and values. A run that has written no file has none."""
    series: dict[str, tuple[list[int], list[float]]] = {}
    if not path.exists():
        return series
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                row = json.loads(line)
                step = int(row.pop("step"))
                points = {tag: float(value) for tag, value in row.items()}
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
                log.warning(f"Line {number} of {path} is damaged, and is left out of the report.")
                continue
            for tag, value in points.items():
                steps, values = series.setdefault(tag, ([], []))
                steps.append(step)
                values.append(value)
    return series
