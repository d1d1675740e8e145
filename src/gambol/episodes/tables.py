"""Rows of parquet and Arrow files, a batch at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gambol.episodes.decoding import decode_image
from gambol.episodes.source import Limits
from gambol.errors import InputError, import_extra

_BATCH_ROWS = 256
_BUFFER_BYTES = 2**20
_INDEX_BYTES = 8  # what a row costs at least, once it is numbered


def open_parquet(path: Path, limits: Limits, *, streamed: bool = True) -> Any:
    """Open a parquet file within the limits. Run-length coding lets a tiny file declare any number of values."""
    parquet = import_extra("pyarrow.parquet", "video", "reading parquet")
    file = parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES)
    for group_number in range(file.metadata.num_row_groups):
        group = file.metadata.row_group(group_number)
        for column_number in range(group.num_columns):
            column = group.column(column_number)
            size = max(column.num_values, column.total_uncompressed_size)
            limits.check_array(path, column.path_in_schema, [size], itemsize=1, streamed=streamed)
    limits.check_array(path, "its table", [file.metadata.num_rows], itemsize=_INDEX_BYTES)
    return file


def batches(
    path: Path, limits: Limits, columns: Sequence[str], *, between: tuple[int, int] | None = None
) -> Iterator[Any]:
    """Yield record batches that hold these columns: of all rows, or of a parquet file's rows `between` two numbers."""
    if path.suffix == ".arrow":
        return _arrow_batches(path)
    return _parquet_batches(path, limits, columns, between)


def _arrow_batches(path: Path) -> Iterator[Any]:
    arrow = import_extra("pyarrow", "video", "reading Arrow")
    with arrow.memory_map(str(path)) as mapped:
        reader = arrow.ipc.open_file(mapped)
        for number in range(reader.num_record_batches):
            batch = reader.get_batch(number)
            batch.validate(full=True)  # reading through a damaged offset would crash the process
            for start in range(0, len(batch), _BATCH_ROWS):
                yield batch.slice(start, _BATCH_ROWS)


def _parquet_batches(
    path: Path, limits: Limits, columns: Sequence[str], between: tuple[int, int] | None
) -> Iterator[Any]:
    with open_parquet(path, limits) as file:
        for name in columns:
            if name not in file.schema_arrow.names:
                raise InputError(f"{path} has no column {name}")
        start, stop = between or (0, file.metadata.num_rows)
        group_stop = 0
        for group in range(file.num_row_groups):
            row = group_stop
            group_stop += file.metadata.row_group(group).num_rows
            if group_stop <= start or row >= stop:
                continue
            for batch in file.iter_batches(_BATCH_ROWS, row_groups=[group], columns=columns, use_threads=False):
                if row + len(batch) > start:
                    yield batch.slice(max(0, start - row), stop - max(row, start))
                row += len(batch)
                if row >= stop:
                    return


def to_rows(values: Any, shape: tuple[int, ...], path: Path, limits: Limits) -> Iterator[np.ndarray]:
    """Yield the rows of an Arrow array of numbers, of lists of them, or of encoded images."""
    values = getattr(values, "storage", values)  # of an extension type
    if str(values.type).startswith("struct"):  # an image, as Hugging Face's datasets embeds it
        values = values.field("bytes")
    if values.null_count:
        raise ValueError("a value is missing")
    if "binary" in str(values.type):
        for content in values:
            yield decode_image(path, limits, content.as_py())
        return
    count = len(values)
    while hasattr(values, "flatten"):
        values = values.flatten()
    yield from values.to_numpy(zero_copy_only=False).reshape(count, *shape)
