"""Finds the files and Parquet row groups that a filter excludes, from their statistics and their partition values."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time, timedelta
from enum import Enum, auto
from functools import cached_property
from itertools import groupby, pairwise

import pyarrow.compute as pc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import ChunkTables
from truedraw_audit.readers.chunks import InputFile, ReadPlan
from truedraw_audit.readers.file_formats.base import ValueRange
from truedraw_audit.readers.files import get_partition_day
from truedraw_audit.readers.layouts.records import NativeLayout
from truedraw_audit.readers.source import MAX_CONCURRENT_REQUESTS, FileSet

# Rows this close to the time range are read, for copies, for the decisions of its first rewards, for the `seq` numbers
# around it, and for partitions in local time.
MARGIN = timedelta(days=1)
_TIME_KEY = "timestamp"


class _Action(Enum):
    READ = auto()
    READ_WITHOUT_CANDIDATES = auto()
    SKIP = auto()


@dataclass(frozen=True)
class PruningRule:
    """The selected rows, and which of the others may be skipped."""

    since: datetime | None
    until: datetime | None
    # The accepted values, by the layout's key of a column.
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Whether to skip the rows more than MARGIN before `since`.
    skips_earlier: bool = False
    # Whether to skip those more than MARGIN after `until`, and those that `where` excludes.
    skips_others: bool = False
    # Whether a date partition has no earlier rows. In a log it may, because rows can be delivered late.
    trusts_partition_start: bool = False


@dataclass(frozen=True)
class _PartitionValidator:
    """A `RowFilter` that detects directories whose date does not bound their rows, as if it is a writer's start."""

    max_time: datetime

    def __call__(self, tables: ChunkTables) -> ChunkTables:
        for table in filter(None, (tables.decisions, tables.rewards, tables.served)):
            last_time = pc.max(table[_TIME_KEY]).cast("int64").as_py() if _TIME_KEY in table.column_names else None
            if last_time is not None and last_time > self.max_time.timestamp() * 1e6:
                raise AuditError("a date partition has rows of a later day")
        return tables


def prune_files(source: FileSet, rule: PruningRule) -> FileSet:
    """Return `source` without the files and row groups that `rule` skips, or all of it if none would remain.

    Records that can't be selected, but that are not skipped, are read without their candidates and scores.
    """
    return _Pruner(source, rule).prune()


class _Pruner:
    def __init__(self, source: FileSet, rule: PruningRule) -> None:
        self._source = source
        self._rule = rule
        # Files share a chunk only if they have the same plan object.
        self._plans: dict[tuple[int, _Action, datetime | None], ReadPlan] = {}
        self._source_plans = {id(file.plan): file.plan for file in source.files}

    def prune(self) -> FileSet:
        source = self._source
        columns_by_plan = {key: self._get_filter_columns(plan) for key, plan in self._source_plans.items()}
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            ranges = list(pool.map(lambda file: self._read_ranges(file, columns_by_plan[id(file.plan)]), source.files))
        files = tuple(
            part
            for file, group_ranges in zip(source.files, ranges, strict=True)
            for part in self._iter_file_parts(file, group_ranges)
        )
        size = sum(file.opened_file.size for file in files)
        if size == source.size:
            # Nothing depends on the dates of the partitions.
            plans = {id(file.plan): replace(file.plan, row_filter=None) for file in files}
            files = tuple(replace(file, plan=plans[id(file.plan)]) for file in files)
        return replace(source, files=files, size=size) if files else source

    def _get_filter_columns(self, plan: ReadPlan) -> dict[str, str]:
        """Return the column of each filtered key."""
        fields = plan.select_fields()
        keys = [key for key in (_TIME_KEY, *self._rule.where) if key in fields and not fields[key].path]
        if plan.layout.format == "records":
            # A record's own context takes precedence over a partition value.
            keys = [key for key in keys if fields[key].column not in plan.partition_columns]
        return {key: fields[key].column for key in keys}

    def _read_ranges(self, file: InputFile, columns: Mapping[str, str]) -> list[dict[str, ValueRange]]:
        """Return the known value ranges by key, for each row group or else for the whole file."""
        partition_ranges = {
            key: ValueRange(value, value)
            for key, column in columns.items()
            if key != _TIME_KEY and column in file.plan.partition_columns and (value := file.partitions[column])
        }
        row_groups = file.opened_file.row_groups
        return [
            {key: ranges[column] for key, column in columns.items() if column in ranges} | partition_ranges
            for ranges in (row_groups.read_ranges(list(columns.values())) if row_groups else [{}])
        ]

    @cached_property
    def _partition_starts(self) -> list[datetime]:
        return sorted(set(filter(None, map(_get_partition_start, self._source.files))))

    @cached_property
    def _max_partition_duration(self) -> timedelta:
        return max(end - start for start, end in pairwise(self._partition_starts))

    def _get_partition_end(self, file: InputFile) -> datetime | None:
        """Return the start of the next date partition, because a partition may cover a week or a month."""
        if (start := _get_partition_start(file)) is None:
            return None
        index = bisect_right(self._partition_starts, start)
        return self._partition_starts[index] if index < len(self._partition_starts) else None

    def _iter_file_parts(self, file: InputFile, group_ranges: Sequence[dict[str, ValueRange]]) -> Iterator[InputFile]:
        """Yield each run of consecutive row groups that are read in the same way."""
        actions = [self._choose_action(file, ranges) for ranges in group_ranges]
        has_statistics = all(_get_time_range(ranges) for ranges in group_ranges)
        partition_end = None
        if self._skips_partitions and not has_statistics and (start := _get_partition_start(file)):
            partition_end = self._get_partition_end(file) or start + self._max_partition_duration
        for action, run in groupby(range(len(actions)), key=actions.__getitem__):
            if action is not _Action.SKIP:
                opened_file = file.opened_file
                if opened_file.row_groups:
                    opened_file = opened_file.select_row_groups(list(run))
                yield InputFile(opened_file, file.partitions, self._get_plan(file.plan, action, partition_end))

    @cached_property
    def _skips_partitions(self) -> bool:
        starts = self._partition_starts
        return len(starts) > 1 and self._is_earlier(starts[1])

    def _is_earlier(self, end_time: datetime) -> bool:
        rule = self._rule
        return rule.skips_earlier and rule.since is not None and rule.since - end_time >= MARGIN

    def _choose_action(self, file: InputFile, ranges: Mapping[str, ValueRange]) -> _Action:
        rule = self._rule
        is_mismatch = any(key in ranges and _is_disjoint(ranges[key], values) for key, values in rule.where.items())
        start_time: datetime | None
        end_time: datetime | None
        if time_range := _get_time_range(ranges):
            start_time, end_time = time_range
            is_outside = bool(rule.since and end_time < rule.since) or bool(rule.until and start_time >= rule.until)
        else:
            start_time = _get_partition_start(file) if rule.trusts_partition_start else None
            end_time = self._get_partition_end(file)
            is_outside = False
        is_later = rule.until is not None and start_time is not None and start_time - rule.until >= MARGIN
        if (end_time and self._is_earlier(end_time)) or (rule.skips_others and (is_later or is_mismatch)):
            return _Action.SKIP
        if (is_outside or is_mismatch) and isinstance(file.plan.layout, NativeLayout):
            return _Action.READ_WITHOUT_CANDIDATES
        return _Action.READ

    def _get_plan(self, plan: ReadPlan, action: _Action, partition_end: datetime | None) -> ReadPlan:
        key = (id(plan), action, partition_end)
        if key not in self._plans:
            if action is _Action.READ_WITHOUT_CANDIDATES and isinstance(plan.layout, NativeLayout):
                plan = replace(plan, layout=replace(plan.layout, reads_candidates=False))
            if partition_end:
                plan = replace(plan, row_filter=_PartitionValidator(partition_end + MARGIN))
            self._plans[key] = plan
        return self._plans[key]


def _get_partition_start(file: InputFile) -> datetime | None:
    # The partitions of a compacted file are those of its source.
    day = None if file.opened_file.origin else get_partition_day(file.partitions)
    return datetime.combine(day, time(), UTC) if day else None


def _get_time_range(ranges: Mapping[str, ValueRange]) -> tuple[datetime, datetime] | None:
    if (time_range := ranges.get(_TIME_KEY)) and isinstance(time_range.low, datetime):
        return time_range.low, time_range.high
    return None


def _is_disjoint(value_range: ValueRange, texts: Sequence[str]) -> bool:
    """Return whether no value in `value_range` is read as one of `texts`."""
    # Every form of a missing value matches the empty text.
    if type(value_range.low) not in (str, int) or "" in texts:
        return False
    with suppress(ValueError):
        return not any(value_range.low <= type(value_range.low)(text) <= value_range.high for text in texts)
    return False
