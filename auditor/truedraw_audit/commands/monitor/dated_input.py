"""Finds which files of an input hold which days: from date partitions, or else by reading each new file once."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.commands.monitor.history import DayContent, compute_digest
from truedraw_audit.commands.monitor.row_filters import DayFilter, get_times
from truedraw_audit.core.arrays import (
    DAY,
    NULL_TIMESTAMP,
    SECOND,
    Hashes,
    RaggedArray,
    column_to_numpy,
    get_column,
    iter_groups,
)
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import to_datetime
from truedraw_audit.core.hashing import hash_lists, hash_pair, hash_text
from truedraw_audit.core.locations import Locator, redact
from truedraw_audit.core.option_types import DataSource
from truedraw_audit.core.source_protocol import Source
from truedraw_audit.pipeline.job import as_list
from truedraw_audit.pipeline.side_tables import iter_chunk_tables
from truedraw_audit.readers.file_selection import FileSelection
from truedraw_audit.readers.files import File, get_partition_day
from truedraw_audit.readers.table_formats import find_files

ONE_DAY = timedelta(days=1)
_CHUNK_BYTES = 16_000_000
# A day at either end of a log that is isolated, and smaller than this fraction of the largest, is a clock error.
_MIN_EDGE_DAY_FRACTION = 0.01
# Within the range of integers that every JSON parser reads exactly.
_CHECKSUM_MODULUS = 2**52

type FileIndex = dict[str, dict[date, DayContent]]


def get_start(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def to_microseconds(value: datetime) -> int:
    return round(value.timestamp() * SECOND)


def is_path_source(source: DataSource) -> bool:
    paths = as_list(source)
    return bool(paths) and all(isinstance(path, str | os.PathLike) and path not in ("", "-") for path in paths)


def _get_file_digest(file: File) -> str:
    # Without the directory, so that a relative and an absolute path give the same digest.
    return compute_digest(os.path.basename(file.name), file.partitions, file.size, file.modified_ns)  # noqa: PTH119


@dataclass(eq=False)
class DatedInput:
    """The files of the log, of a rewards input or of a scores input."""

    name: str
    open_source: Callable[[FileSelection], Source]
    partitions: defaultdict[date, list[File]] = field(default_factory=lambda: defaultdict(list))
    unpartitioned_files: list[File] = field(default_factory=list)
    # By file name, for those of `unpartitioned_files` that were indexed.
    contents: dict[str, dict[date, DayContent]] = field(default_factory=dict)
    # By file name, why it could not be indexed.
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_source(cls, source: DataSource, open_source: Callable[[FileSelection], Source]) -> Self:
        """List the files of `source`, for which `is_path_source` must hold. None is opened."""
        paths = list(map(os.fspath, as_list(source)))
        dated_input = cls(redact(paths[0]), open_source)
        for file in find_files(paths):
            if file.spool:
                raise AuditError(f"{file.name} is a pipe, and monitor needs files that it can read again")
            if file.size and (day := get_partition_day(file.partitions)):
                dated_input.partitions[day].append(file)
            elif file.size:
                dated_input.unpartitioned_files.append(file)
        return dated_input

    def index_files(self, stored_index: FileIndex) -> FileIndex:
        """Find the days in each unpartitioned file, reading only those that `stored_index` lacks."""
        index: FileIndex = {}
        for file in self.unpartitioned_files:
            digest = compute_digest(file.path, _get_file_digest(file))
            try:
                content = stored_index.get(digest) or self._read_file(file)
            except AuditError as error:
                self.errors[file.name] = str(error)
            else:
                index[digest] = self.contents[file.name] = content
        return index

    def _read_file(self, file: File) -> dict[date, DayContent]:
        return _read_contents(self.open_source(FileSelection(file.name, [file])))

    def find_unreadable_files(self, days: list[date]) -> Iterator[str]:
        """Read the partitions of `days`, and yield the names of the files that raise an error."""
        for file in (file for day in days for file in self.partitions.get(day, ())):
            try:
                self._read_file(file)
            except AuditError:
                yield file.name

    @property
    def undated_files(self) -> list[File]:
        """The files in which no day is known."""
        return [file for file in self.unpartitioned_files if not self.contents.get(file.name)]

    def get_time_range(self) -> tuple[date, datetime] | None:
        """Return the first day, and the time up to which there may be records; None if no day is known."""
        sizes = Counter({day: sum(file.size for file in files) for day, files in self.partitions.items()})
        end_times = {day: get_start(day + ONE_DAY) for day in sizes}
        for file in self.unpartitioned_files:
            contents = self.contents.get(file.name, {})
            record_count = sum(content.record_count for content in contents.values())
            for day, content in contents.items():
                sizes[day] += file.size * content.record_count // record_count
                end_times[day] = max(end_times.get(day, get_start(day)), to_datetime(content.last_time))
        if not sizes:
            return None
        min_size = _MIN_EDGE_DAY_FRACTION * max(sizes.values())
        days = [day for day, size in sizes.items() if size >= min_size]
        last_day = max(days)
        # The day in progress is small too, but follows the others.
        if last_day < date.max and last_day + ONE_DAY in sizes:
            last_day += ONE_DAY
        return min(days), end_times[last_day]

    def list_digests(self, day: date) -> Iterator[str]:
        """Yield a digest for each file with records of `day`. It changes when those do."""
        yield from map(_get_file_digest, self.partitions.get(day, ()))
        for contents in self.contents.values():
            if content := contents.get(day):
                yield compute_digest(content.record_count, content.checksum)

    def select_files(
        self, day: date, event_end_time: datetime, other_days: list[date], *, includes_undated: bool
    ) -> FileSelection:
        """Return the records of `day`, and the events up to `event_end_time`.

        Args:
            day: The day to audit.
            event_end_time: The time of the last reward that counts.
            other_days: The other days whose files may hold some of those records.
            includes_undated: Whether the files in which no day is known are read, in full.
        """
        times = [to_microseconds(value) for value in (get_start(day), get_start(day + ONE_DAY), event_end_time)]
        start_time, end_time, last_event_time = times
        neighbor_files = [file for other_day in other_days for file in self.partitions.get(other_day, ())]
        row_filters = {
            file.name: DayFilter(start_time, end_time, last_event_time, is_other_partition=True)
            for file in neighbor_files
        }
        files = [*self.partitions.get(day, ()), *neighbor_files, *(self.undated_files if includes_undated else ())]
        for file in self.unpartitioned_files:
            contents = self.contents.get(file.name, {})
            if day in contents or any(other_day > day and other_day in contents for other_day in other_days):
                files.append(file)
                row_filters[file.name] = DayFilter(
                    start_time, end_time, last_event_time, is_other_partition=day not in contents
                )
        return FileSelection(self.name, sorted(files, key=lambda file: file.name), row_filters)


def _read_contents(source: Source) -> dict[date, DayContent]:
    contents: dict[date, DayContent] = {}
    for tables in iter_chunk_tables(source, Locator(), _CHUNK_BYTES):
        for table in filter(None, (tables.decisions, tables.rewards, tables.served)):
            _add_records(contents, table)
    return contents


def _add_records(contents: dict[date, DayContent], table: pa.Table) -> None:
    times = get_times(table)
    hashes = _hash_records(table)[times != NULL_TIMESTAMP]
    times = times[times != NULL_TIMESTAMP]
    if not len(times):
        return
    for _, indices in iter_groups(times // DAY):
        last_time = int(times[indices].max())
        day = to_datetime(last_time).date()
        previous = contents.get(day, DayContent(0, 0, last_time))
        contents[day] = DayContent(
            record_count=previous.record_count + len(times[indices]),
            checksum=(previous.checksum + int(hashes[indices].sum())) % _CHECKSUM_MODULUS,
            last_time=max(previous.last_time, last_time),
        )


def _hash_records(table: pa.Table) -> Hashes:
    """Hash the fields that a repair is likely to change. A column of nulls hashes as an absent one does."""
    hashes = hash_pair(get_times(table), column_to_numpy(table, "value", 0.0).astype(np.float64).view(np.uint64))
    for name in ("request_id", "item", "name"):
        texts = get_column(table, name)
        hashes = hash_pair(hashes, hash_text(pa.nulls(table.num_rows, pa.string()) if texts is None else texts))
    for name in ("propensities", "rewards", "scores"):
        lists = RaggedArray.from_table(table, name, 0.0)
        bits = lists.values.astype(np.float64).view(np.uint64)
        hashes = hash_pair(hashes, hash_lists(RaggedArray(lists.lengths, bits)))
    return hashes
