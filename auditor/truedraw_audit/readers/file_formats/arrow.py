"""In-memory tables and Arrow IPC files."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters.arrays import wrap_valid_column
from truedraw_audit.readers.converters.layout_normalization import normalize_column
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    FileSplit,
    InMemoryLoader,
    Kinds,
    OpenedFile,
    build_locations,
)
from truedraw_audit.readers.files import File

# The approximate size of one value as text, including punctuation.
BYTES_PER_VALUE = 16
_SAMPLE_ROW_COUNT = 8
# A loaded table may have a Boolean column of this name, which is false for each deleted row.
KEEP_COLUMN = "\0keep"


@dataclass(frozen=True)
class ArrowDecoder:
    """Decodes splits that load Arrow tables."""

    # Only tables with the same schema can be read together.
    schema_key: str
    value_format: ValueFormat = ValueFormat()

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns:
        tables = [split.load() for split in splits]
        row_counts = {split.base_location: len(table) for split, table in zip(splits, tables, strict=True)}
        table = pa.concat_tables(tables, promote_options="permissive")
        columns = {name: normalize_column(table, name) for name in kinds}
        locations = build_locations(row_counts)
        if KEEP_COLUMN in table.column_names:
            keep_mask = table[KEEP_COLUMN].fill_null(True).to_numpy()
            columns = {name: values.filter(keep_mask) for name, values in columns.items()}
            locations = locations[keep_mask]
        converted = {name: wrap_valid_column(values) for name, values in columns.items()}
        return DecodedColumns(converted, locations, line_counts=row_counts)

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        return []


class _TableSliceLoader(InMemoryLoader):
    def __reduce__(self) -> tuple[Callable[[pa.Buffer], InMemoryLoader], tuple[pa.Buffer]]:
        # The default pickling of a slice copies the buffers of the entire parent table.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.content.schema) as writer:
            writer.write_table(self.content)
        return _deserialize_slice, (sink.getvalue(),)


def _deserialize_slice(buffer: pa.Buffer) -> InMemoryLoader:
    return _TableSliceLoader(pa.ipc.open_stream(buffer).read_all())


def iter_table_splits(
    name: str, tables: Iterable[pa.Table], locator: Locator, *, row_size: float, split_size: int, row_offset: int = 0
) -> Iterator[FileSplit]:
    """Slice consecutive `tables` into splits of about `split_size` bytes. `row_offset` rows precede the first."""
    rows_per_split = max(1, int(split_size / row_size))
    for table in tables:
        for start in range(0, len(table), rows_per_split):
            rows = table.slice(start, rows_per_split)
            base_location = locator.open_span(name, row_offset + start)
            yield FileSplit(base_location, int(len(rows) * row_size), _TableSliceLoader(rows))
        row_offset += len(table)


def is_table(source: object) -> bool:
    return _is_lazy_frame(source) or hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")


def _is_lazy_frame(source: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(source, polars.LazyFrame)


def _collect_lazy_frame(frame: Any) -> Any:
    try:
        # Collected once, because a query may return its rows in a different order each time.
        return frame.collect()
    except (sys.modules["polars"].exceptions.PolarsError, OSError) as error:
        raise AuditError(
            f"the LazyFrame can't be collected ({type(error).__name__}); call its collect() to see the cause"
        ) from None


def open_table(source: Any) -> OpenedFile | None:
    """Open a DataFrame or an Arrow-compatible table. Return None if it has no rows."""
    name = type(source).__name__
    decoder = ArrowDecoder(f"table {id(source)}")
    if _is_lazy_frame(source):
        source = _collect_lazy_frame(source)
    pandas = sys.modules.get("pandas")
    select_columns: Callable[[list[str]], pa.Table]
    if pandas and isinstance(source, pandas.DataFrame):
        index_names = [level for level in source.index.names if level is not None and level not in source.columns]
        frame = (source.reset_index(index_names) if index_names else source).rename(columns=str)
        columns = tuple(frame.columns)
        row_count = len(frame)
        sample_cells = frame.head(_SAMPLE_ROW_COUNT).to_numpy(object).ravel()
        values_per_row = sum(map(_count_values, sample_cells)) / _SAMPLE_ROW_COUNT

        def select_columns(names: list[str]) -> pa.Table:
            return pa.table({name: convert_series(frame[name]) for name in names} or {"": pa.nulls(row_count)})
    else:
        try:
            table = pa.table(source)
        except (pa.ArrowException, TypeError) as error:
            raise AuditError(f"the {name} is not a table of named columns ({type(error).__name__})") from None
        columns = tuple(table.column_names)
        row_count = len(table)
        select_columns = table.select
        values_per_row = max(len(columns), table.get_total_buffer_size() / max(row_count, 1) / 8)
    if not row_count:
        return None
    row_size = max(values_per_row, 1) * BYTES_PER_VALUE

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        return iter_table_splits(name, [select_columns(list(kinds))], locator, row_size=row_size, split_size=split_size)

    return OpenedFile(name, int(row_count * row_size), columns, decoder, iter_splits, row_count=row_count)


def _count_values(cell: object) -> int:
    if isinstance(cell, np.ndarray):
        return cell.size
    return len(cell) if isinstance(cell, list | dict) else 1


def convert_series(series: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a pandas Series. Values of mixed types become text."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        # NaN must not become null: a NaN score is an error, and a null score is an ineligible item.
        return pa.array(series.to_numpy())
    for from_pandas in (False, True):
        try:
            return pa.array(series, from_pandas=from_pandas or series.dtype != object)
        except pa.ArrowException, OverflowError:
            continue
    return pa.array([_format_cell(cell) for cell in series.astype(object).where(series.notna(), None)], pa.string())


def _format_cell(cell: object) -> str | None:
    """Format a cell of a column with mixed types, such as the ids 7 and "a"."""
    if cell is None:
        return None
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def open_ipc(file: File, *, is_stream: bool) -> OpenedFile:
    """Open an Arrow IPC file, in the streaming format if `is_stream`."""

    def open_batches(handle: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        if is_stream:
            stream = pa.ipc.open_stream(handle)
            return stream.schema, iter(stream)
        reader = pa.ipc.open_file(handle)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        row_offset = 0
        with file.open() as handle:
            _, batches = open_batches(handle)
            for batch in batches:
                # The IPC reader does not check offsets, so corrupt ones would cause out-of-bounds reads.
                batch.validate(full=True)
                row_size = max(2 * batch.nbytes / max(len(batch), 1), 1)
                table = pa.table(batch.select(list(kinds)))
                yield from iter_table_splits(
                    file.name, [table], locator, row_size=row_size, split_size=split_size, row_offset=row_offset
                )
                row_offset += len(batch)

    with file.open() as handle:
        schema, _ = open_batches(handle)
    decoder = ArrowDecoder(str(schema.remove_metadata()))
    return OpenedFile(file.name, 3 * file.size, tuple(schema.names), decoder, iter_splits)
