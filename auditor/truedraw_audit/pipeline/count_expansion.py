"""`--column count=`: repeats each aggregated row, so that every pass reads the same rows as in the original log.

A frequency weight inside the aggregators would be faster, but folds, samples and tests of independence are defined on
single impressions, so only repetition gives every check its exact result.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.reward_moments import RewardMoments
from truedraw_audit.aggregates.unmapped_columns import RewardGroupSamples
from truedraw_audit.core.arrays import Floats, Ints, Mask, RaggedArray, column_to_numpy, find_indices, get_non_null_mask
from truedraw_audit.core.column_hints import COUNT_NAMES, match_name
from truedraw_audit.core.errors import AuditError, LocatedError, locate_errors
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.schema import UNMAPPED_NUMBER_PREFIX, ChunkTables, Format, list_inline_reward_columns
from truedraw_audit.core.source_protocol import Chunk, Source
from truedraw_audit.joins.filtered_rejections import drop_filtered_rejections
from truedraw_audit.joins.filters import DecisionFilter
from truedraw_audit.readers.column_usage import get_column_usage

MAX_IMPRESSIONS = 10**9
_READ_CHUNK_BYTES = 8_000_000
# The approximate size of one value as text, including punctuation.
_BYTES_PER_VALUE = 16
_REPEATED_TABLES = ("decisions", "rejected", "unreadable_decisions")
_TOTAL_NAMES = re.compile(r"(total|sum|num).+|.+(total|sum|count)|(click|conversion|purchase|order|reward)s|successes")
_MEAN_NAMES = re.compile(r"ctr|cvr|(avg|average|mean).*|.*(avg|average|mean|rate)")
# A rating may also be an integer below its row's count, but its scale ends here.
_MAX_RATING = 10
_MIN_AGGREGATED_EVENT_RATE = 0.25
_MIN_COUNT_RATIO = 2


@dataclass(frozen=True, eq=False)
class _RepeatedChunk:
    # Has at most one of `_REPEATED_TABLES`.
    tables: ChunkTables
    # The number of copies of each row of that table.
    counts: Ints
    size: int

    def read(self) -> ChunkTables:
        row_indices = np.repeat(np.arange(len(self.counts)), self.counts)
        for name in _REPEATED_TABLES:
            if table := getattr(self.tables, name):
                return replace(self.tables, **{name: table.take(row_indices)})
        return self.tables


@dataclass(frozen=True)
class _ExpandedSource:
    source: Source
    decision_filter: DecisionFilter
    name: str
    format: Format
    size: int
    notes: tuple[str, ...]

    def iter_chunks(self, size: int, locator: Locator) -> Iterator[Chunk]:
        for tables in _iter_aggregated_tables(self.source, self.decision_filter, locator):
            yield _RepeatedChunk(ChunkTables(skipped=tables.skipped), np.empty(0, np.int64), size=0)
            for name in _REPEATED_TABLES:
                if table := getattr(tables, name):
                    row_bytes = _BYTES_PER_VALUE * table.num_columns
                    for rows, counts in _split_rows(table, _get_counts(tables, table), max(1, size // row_bytes)):
                        yield _RepeatedChunk(ChunkTables(**{name: rows}), counts, int(counts.sum()) * row_bytes)


def expand_counts(source: Source, decision_filter: DecisionFilter) -> Source:
    """Return `source` with each row repeated `count` times, or unchanged if it has no count column.

    Raises:
        AuditError: A count is unknown, the counts exceed MAX_IMPRESSIONS, or the rows are not identical impressions.
    """
    columns_by_role = get_column_usage(source).columns_by_role
    if "count" not in columns_by_role:
        return source
    locator = Locator()
    impression_count = 0.0
    size = 0.0
    reward_shapes: defaultdict[str, _RewardShape] = defaultdict(_RewardShape)
    with locate_errors(locator):
        for tables in _iter_aggregated_tables(source, decision_filter, locator):
            for table in filter(None, [tables.decisions, tables.rejected]):
                counts = _get_counts(tables, table)
                impression_count += counts.sum(dtype=np.float64)
                size += counts.sum(dtype=np.float64) * _BYTES_PER_VALUE * table.num_columns
                if table is tables.decisions:
                    _validate_request_ids(table, counts)
                    for column in list_inline_reward_columns(table):
                        reward_shapes[column].update(RaggedArray.from_table(table, column, np.nan).values, counts)
    option = f"--column count={columns_by_role['count'][0]}"
    if not 0 < impression_count <= MAX_IMPRESSIONS:
        raise AuditError(
            f"{option}: the counts must sum to between 1 and {MAX_IMPRESSIONS:,}, got {impression_count:,.0f}"
        )
    for column, reward_shape in reward_shapes.items():
        for name in columns_by_role.get("reward" if column == "rewards" else column, ()):
            if aggregate := reward_shape.describe_aggregate(name):
                raise AuditError(
                    f"{option}: the reward column {name!r} looks like {aggregate} a row's impressions, but it must be "
                    "the reward of each one; write one row for each reward value, such as 1 for clicks and 0 for the "
                    "rest"
                )
    return _ExpandedSource(source, decision_filter, source.name, source.format, int(size), source.notes)


def reject_unmapped_counts(source_name: str, samples: RewardGroupSamples, rewards: RewardMoments) -> None:
    """Raise `AuditError` if an unmapped column looks like the counts of aggregated rows.

    Such a log has about as many rewarded rows as unrewarded ones, and much smaller counts in one of the two groups.
    """
    tables = (samples.rewarded.table, samples.unrewarded.table)
    if not all(tables) or rewards.event_rate < _MIN_AGGREGATED_EVENT_RATE:
        return
    for key in tables[0].column_names:
        name = key.removeprefix(UNMAPPED_NUMBER_PREFIX)
        if name == key or not match_name(COUNT_NAMES, name):
            continue
        groups = [column_to_numpy(table, key, np.nan) for table in tables]
        if not all((_is_integer(counts) & (counts >= 0)).all() for counts in groups):
            continue
        smaller, larger = sorted(float(np.median(counts)) for counts in groups)
        if larger >= _MIN_COUNT_RATIO * max(smaller, 1):
            raise AuditError(
                f"{source_name}: the column {name!r} looks like the number of impressions that each row stands for; "
                f"pass --column count={name} to use it, or --column count= if each row is one impression"
            )


@dataclass
class _RewardShape:
    """Whether the rewards of the rows read so far could be totals or means of 0/1 outcomes."""

    max_reward: float = 0.0
    could_be_totals: bool = True
    could_be_means: bool = True
    # Rows with a reward strictly between 0 and 1 that has more than two decimals.
    fractional_count: int = 0
    has_fractions: bool = False

    def update(self, rewards: Floats, counts: Ints) -> None:
        if len(rewards) != len(counts):
            return
        known_mask = ~np.isnan(rewards) & (counts > 0)
        rewards = rewards[known_mask]
        counts = counts[known_mask]
        self.max_reward = max(self.max_reward, rewards.max(initial=0))
        self.could_be_totals &= bool((_is_integer(rewards) & (rewards >= 0) & (rewards <= counts)).all())
        self.could_be_means &= bool((_is_integer(rewards * counts) & (rewards >= 0) & (rewards <= 1)).all())
        self.fractional_count += int((~_is_integer(100 * rewards)).sum())
        self.has_fractions |= not _is_integer(rewards).all()

    def describe_aggregate(self, column_name: str) -> str | None:
        max_single_reward = 1 if match_name(_TOTAL_NAMES, column_name) else _MAX_RATING
        if self.could_be_totals and self.max_reward > max_single_reward:
            return "a total over"
        has_mean_name = self.has_fractions and match_name(_MEAN_NAMES, column_name)
        if has_mean_name or (self.could_be_means and self.fractional_count > 1):
            return "a mean over"
        return None


def _is_integer(values: Floats) -> Mask:
    return np.asarray(np.abs(values - np.round(values)) < 1e-6)


def _iter_aggregated_tables(source: Source, decision_filter: DecisionFilter, locator: Locator) -> Iterator[ChunkTables]:
    for chunk in source.iter_chunks(_READ_CHUNK_BYTES, locator):
        tables = drop_filtered_rejections(chunk.read(), decision_filter)
        locator.record_line_counts(tables.line_counts)
        yield tables


def _get_counts(tables: ChunkTables, table: pa.Table) -> Ints:
    """Return the count of each row of `table`, which is `tables.decisions` or `tables.rejected`."""
    assert tables.counts is not None
    locations = column_to_numpy(table, "location", 0)
    indices = find_indices(locations, column_to_numpy(tables.counts, "location", 0))
    counts: Ints = np.append(column_to_numpy(tables.counts, "count", -1), -1)[indices]
    if (counts < 0).any():
        index = int((counts < 0).argmax())
        reason = table["reason"][index].as_py()
        raise LocatedError(
            int(locations[index]), f"{reason}, so the number of impressions lost is unknown; fix or remove this row"
        )
    return counts


def _validate_request_ids(decisions: pa.Table, counts: Ints) -> None:
    if (repeated_mask := get_non_null_mask(decisions, "request_id") & (counts > 1)).any():
        index = int(repeated_mask.argmax())
        raise LocatedError(
            decisions["location"][index].as_py(),
            f"count is {counts[index]:,}, but the row has a request id, and copies of one request are duplicates; pass "
            "--column request_id= if they are separate requests",
        )


def _split_rows(table: pa.Table, counts: Ints, max_row_count: int) -> Iterator[tuple[pa.Table, Ints]]:
    """Yield rows with counts that sum to at most `max_row_count`. A large count is divided among several parts."""
    ends = np.cumsum(counts)
    for start in range(0, int(ends[-1]), max_row_count):
        end = start + max_row_count
        last_index = min(int(np.searchsorted(ends, end)), len(ends) - 1)
        row_indices = np.arange(np.searchsorted(ends, start, "right"), last_index + 1)
        row_ends = ends[row_indices]
        yield table.take(row_indices), np.minimum(row_ends, end) - np.maximum(row_ends - counts[row_indices], start)
