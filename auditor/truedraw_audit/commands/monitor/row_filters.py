"""Limits a file that has records of several days to those of one, so that no other day's fault reaches its audit."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Ints, Mask, column_to_numpy, fill_nulls, get_column
from truedraw_audit.core.schema import ChunkTables

# The tables of `ChunkTables` whose rows are not valid records with a time.
_UNDATED_TABLES = ("closes", "erased", "rejected", "rejected_fields", "unreadable_decisions", "unreadable_rewards")


def get_times(table: pa.Table) -> Ints:
    """Return each row's timestamp in microseconds, or NULL_TIMESTAMP."""
    timestamps = get_column(table, "timestamp")
    if timestamps is None:
        return np.full(table.num_rows, NULL_TIMESTAMP)
    return fill_nulls(timestamps.cast(pa.int64()), NULL_TIMESTAMP)


@dataclass(frozen=True)
class DayFilter:
    """Keeps the decisions in [start_time, end_time), and the events in [start_time, event_end_time].

    A row without a time has that of the nearest earlier record in its chunk.
    """

    start_time: int
    end_time: int
    event_end_time: int
    # True for another day's partition, whose unreadable rows belong to that day.
    is_other_partition: bool

    def __call__(self, tables: ChunkTables) -> ChunkTables:
        locations, times = _list_dated_records(tables)

        def filter_table(table: pa.Table, end_time: int) -> pa.Table:
            row_times = get_times(table)
            undated_mask: Mask = row_times == NULL_TIMESTAMP
            if len(times) and undated_mask.any():
                indices = np.searchsorted(locations, column_to_numpy(table, "location", 0)) - 1
                row_times = np.where(undated_mask, times[np.maximum(indices, 0)], row_times)
            return table.filter((row_times == NULL_TIMESTAMP) | (row_times >= self.start_time) & (row_times < end_time))

        end_times = {"decisions": self.end_time, "rewards": self.event_end_time + 1, "served": self.event_end_time + 1}
        filtered_tables: dict[str, pa.Table | None] = dict.fromkeys(_UNDATED_TABLES)
        if not self.is_other_partition:
            end_times |= dict.fromkeys(_UNDATED_TABLES, self.end_time)
        for name, end_time in end_times.items():
            if table := getattr(tables, name):
                filtered_tables[name] = filter_table(table, end_time) or None
        return replace(tables, **filtered_tables)  # type: ignore[arg-type]


def _list_dated_records(tables: ChunkTables) -> tuple[Ints, Ints]:
    """Return the locations of the records that have a time, in ascending order, and those times."""
    records = list(filter(None, (tables.decisions, tables.rewards, tables.served)))
    empty = np.empty(0, np.int64)
    locations = np.concatenate([empty, *(column_to_numpy(table, "location", 0) for table in records)])
    times = np.concatenate([empty, *map(get_times, records)])
    indices = np.flatnonzero(times != NULL_TIMESTAMP)
    indices = indices[np.argsort(locations[indices], kind="stable")]
    return locations[indices], times[indices]
