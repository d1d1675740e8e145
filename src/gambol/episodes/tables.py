"""Rows of parquet and Arrow files, a batch at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gambol.episodes.images import decode_image
from gambol.episodes.source import Limits
from gambol.errors import InputError, import_extra

_BATCH_ROWS = 256


def open_parquet(path: Path, limits: Limits, streamed: bool = True) -> Any:
    """Run-length coding lets a tiny file declare any number of values."""
    file = import_extra("pyarrow.parquet", "video", "reading parquet").ParquetFile(path, buffer_size=2**20)
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            size = max(column.num_values, column.total_uncompressed_size)
            limits.check_array(path, column.path_in_schema, [size], 1, streamed)
    limits.check_array(path, "its table", [file.metadata.num_rows], 8)
    return file


def batches(
    path: Path, limits: Limits, columns: Sequence[str], between: tuple[int, int] | None = None
) -> Iterator[Any]:
    """Record batches that hold these columns, of all rows or of those `between` two numbers."""
    if path.suffix == ".arrow":
        arrow = import_extra("pyarrow", "video", "reading Arrow")
        with arrow.memory_map(str(path)) as mapped:
            reader = arrow.ipc.open_file(mapped)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)  # reading through a damaged offset would crash the process
                yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))
        return
    with open_parquet(path, limits) as file:
        if missing := [name for name in columns if name not in file.schema_arrow.names]:
            raise InputError(f"{path} has no column {missing[0]}")
        (start, stop), first = between or (0, file.metadata.num_rows), 0
        for group in range(file.num_row_groups):
            at, first = first, first + file.metadata.row_group(group).num_rows
            for batch in file.iter_batches(_BATCH_ROWS, [group], columns, False) if first > start and at < stop else ():
                if at + len(batch) > start:
                    yield batch.slice(max(0, start - at), stop - max(at, start))
                if (at := at + len(batch)) >= stop:
                    return


def to_rows(values: Any, shape: tuple[int, ...], path: Path, limits: Limits) -> Iterator[np.ndarray]:
    """An Arrow array of numbers, of lists of them, or of encoded images."""
    values = getattr(values, "storage", values)  # of an extension type
    if str(values.type).startswith("struct"):  # an image, as Hugging Face's datasets embeds it
        values = values.field("bytes")
    if values.null_count:
        raise ValueError("a value is missing")
    if "binary" in str(values.type):
        yield from (decode_image(path, limits, content.as_py()) for content in values)
        return
    count = len(values)
    while hasattr(values, "flatten"):
        values = values.flatten()
    yield from values.to_numpy(zero_copy_only=False).reshape(count, *shape)
