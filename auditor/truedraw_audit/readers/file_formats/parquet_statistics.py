"""The minimum and maximum that a Parquet footer stores for each column of each row group."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import orjson
import pyarrow.parquet as pq

from truedraw_audit.readers.file_formats.base import ValueRange
from truedraw_audit.readers.files import File

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS_BY_UNIT = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def read_value_ranges(file: File, columns: Sequence[str]) -> list[dict[str, ValueRange]]:
    """Return, for each row group, the ranges of those top-level `columns` that have statistics and no null."""
    with file.open() as handle:
        metadata = pq.read_metadata(handle)
    if file.snapshot_entry:
        # A table that renames columns stores them under other names.
        table_columns = file.snapshot_entry.columns
        columns = [
            column.name
            for column in table_columns
            if column.name in columns and column.physical_name == column.name and column.field_id is None
        ]
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    column_indices = {name: paths.index(name) for name in columns if name in paths}
    return [
        {
            name: value_range
            for name, index in column_indices.items()
            if (value_range := _get_range(metadata.row_group(group_index).column(index).statistics))
        }
        for group_index in range(metadata.num_row_groups)
    ]


def _get_range(statistics: pq.Statistics | None) -> ValueRange | None:
    if statistics is None or not statistics.has_min_max or statistics.null_count != 0:
        return None
    logical_type = orjson.loads(statistics.logical_type.to_json())
    # A time may be outside the range of `datetime`, and a truncated bound may not be UTF-8.
    with suppress(OverflowError, ValueError):
        if logical_type["Type"] == "Timestamp":
            scale = _NANOSECONDS_BY_UNIT[logical_type["timeUnit"]]
            return ValueRange(
                low=_EPOCH + timedelta(microseconds=statistics.min_raw * scale // 1_000),
                high=_EPOCH + timedelta(microseconds=-(-statistics.max_raw * scale // 1_000)),
            )
        if type(statistics.min) in (str, int):
            return ValueRange(statistics.min, statistics.max)
    return None
