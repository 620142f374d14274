"""Parquet files, read one row group at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.file_formats.arrow import BYTES_PER_VALUE, ArrowDecoder, iter_table_splits
from truedraw_audit.readers.file_formats.base import FileSplit, Kinds, OpenedFile, RowGroups
from truedraw_audit.readers.file_formats.compacted import is_compacted, open_compacted
from truedraw_audit.readers.file_formats.parquet_statistics import read_value_ranges
from truedraw_audit.readers.file_formats.snapshot_projection import list_physical_names, project_table
from truedraw_audit.readers.files import File


@dataclass(frozen=True)
class _RowGroupLoader:
    file: File
    index: int
    # The number of rows in the preceding row groups.
    row_offset: int
    columns: list[str]
    # Lists of ids stay dictionary-encoded, which avoids materializing a string for each candidate.
    dictionary_paths: list[str]

    def __call__(self) -> pa.Table:
        with self.file.open() as handle:
            reader = self._open_reader(handle)
            table = reader.read_row_group(self.index, self._list_stored_columns(reader), use_threads=False)
            return self._finish_table(table, self.row_offset)

    def iter_tables(self, row_count: int) -> Iterator[pa.Table]:
        """Yield the row group as tables of at most `row_count` rows."""
        with self.file.open() as handle:
            reader = self._open_reader(handle)
            columns = self._list_stored_columns(reader)
            row_offset = self.row_offset
            for batch in reader.iter_batches(row_count, [self.index], columns, use_threads=False):
                yield self._finish_table(pa.table(batch), row_offset)
                row_offset += len(batch)

    def _open_reader(self, handle: pa.NativeFile) -> pq.ParquetFile:
        return pq.ParquetFile(
            handle,
            read_dictionary=self.dictionary_paths,
            pre_buffer=False,
            buffer_size=2**20,
            page_checksum_verification=True,
        )

    def _list_stored_columns(self, reader: pq.ParquetFile) -> list[str]:
        entry = self.file.snapshot_entry
        return list_physical_names(entry, self.columns, reader.schema_arrow) if entry else self.columns

    def _finish_table(self, table: pa.Table, row_offset: int) -> pa.Table:
        # The Parquet reader does not check that strings are valid UTF-8.
        table.validate(full=True)
        entry = self.file.snapshot_entry
        return project_table(entry, self.columns, table, row_offset) if entry else table


def _estimate_text_size(row_group: pq.RowGroupMetaData) -> int:
    text_size = sum(_estimate_column_size(row_group.column(index)) for index in range(row_group.num_columns))
    return int(max(text_size, row_group.total_byte_size))


def _estimate_column_size(column: pq.ColumnChunkMetaData) -> int:
    size: int = column.num_values * BYTES_PER_VALUE
    # A dictionary stores a repeated string once, so only the statistics show how long the values are.
    if column.physical_type == "BYTE_ARRAY" and (statistics := column.statistics) and statistics.has_min_max:
        size = max(size, statistics.num_values * min(len(statistics.min_raw), len(statistics.max_raw)))
    return size


def _iter_splits(
    file: File,
    leaf_paths: Sequence[str],
    row_offsets: Sequence[int],
    group_sizes: Sequence[int],
    indices: Sequence[int],
    split_size: int,
    locator: Locator,
    kinds: Kinds,
) -> Iterator[FileSplit]:
    """Implement `RowGroups.iter_splits`. `row_offsets` has that of each row group, followed by the total."""
    dictionary_paths = [path for path in leaf_paths if kinds.get(path.partition(".")[0]) == "ids"]
    for index in indices:
        row_offset = row_offsets[index]
        row_count = row_offsets[index + 1] - row_offset
        group_size = group_sizes[index]
        loader = _RowGroupLoader(file, index, row_offset, list(kinds), dictionary_paths)
        if row_count and (file.spool or group_size > 2 * split_size):
            # A row group can only be read sequentially, so one that is too large for a chunk is split as it is read.
            yield from iter_table_splits(
                file.name,
                loader.iter_tables(max(1, row_count * split_size // group_size)),
                locator,
                row_size=group_size / row_count,
                split_size=2 * split_size,
                row_offset=row_offset,
            )
        elif row_count:
            yield FileSplit(locator.open_span(file.name, row_offset), group_size, loader)


def open_parquet(file: File) -> OpenedFile | None:
    """Open a Parquet file. Return None if it has no rows."""
    with file.open() as handle:
        reader = pq.ParquetFile(handle)
        schema = reader.schema_arrow
        metadata = reader.metadata
        leaf_paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        group_sizes = [_estimate_text_size(row_group) for row_group in row_groups]
    row_counts = [row_group.num_rows for row_group in row_groups]
    if not sum(row_counts):
        return None
    if is_compacted(metadata, schema) and not file.snapshot_entry:
        return open_compacted(file, metadata, schema, group_sizes)

    iter_splits = partial(_iter_splits, file, leaf_paths, list(accumulate(row_counts, initial=0)), group_sizes)
    entry = file.snapshot_entry
    columns = tuple(column.name for column in entry.columns) if entry else tuple(schema.names)
    decoder = ArrowDecoder(f"{columns} {schema.remove_metadata()}")
    return OpenedFile(
        file.name,
        sum(group_sizes),
        columns,
        decoder,
        partial(iter_splits, range(len(group_sizes))),
        is_streamable=not file.spool,
        row_groups=RowGroups(range(len(group_sizes)), group_sizes, partial(read_value_ranges, file), iter_splits),
    )
