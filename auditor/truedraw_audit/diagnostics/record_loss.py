"""Records that are missing from a log, according to their producers' `seq` numbers and close records.

A gap counts only where its records could belong to the audited decisions. That excludes a gap outside `--since` and
`--until`, and the edges of a time slice, where the rewards of other decisions are interleaved with those of the slice.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.accumulators import MAX_EXAMPLES, MinMax
from truedraw_audit.aggregates.sequence_numbers import (
    BLOCK_SIZE,
    NO_TOTAL,
    RECORD_TYPES,
    SequenceBlocks,
    SequenceState,
    SequenceTable,
)
from truedraw_audit.core.arrays import NULL_TIMESTAMP, SECOND, Floats, Ints, find_run_starts
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.diagnostics.orphan_rewards import get_max_delay, is_delay_tail
from truedraw_audit.diagnostics.pass_results import PassResults

# At an open end of a sequence of events, this fraction may be late arrivals, whose numbers are far from the others.
_OUTLIER_FRACTION = 0.01
# A sequence of events that began before the log, and ends within this fraction of the log's time span, is not tested.
_REMNANT_FRACTION = 0.05
# For events that are out of time order, at most this fraction of the log's time span is not tested at each open end.
_MAX_EDGE_FRACTION = 0.1
# Rewards of the selected decisions continue after the last one for about this quantile of the delays.
_TRAILING_DELAY_QUANTILE = 0.75


class RecordLoss(NamedTuple):
    """The loss among the records of one type."""

    expected_count: int
    # By the producer's hash. Producers that lost nothing are absent.
    lost_counts: Counter[int]
    # For the MAX_EXAMPLES producers that lost the most: the approximate times of the first and last lost records.
    time_ranges: dict[int, MinMax]


@dataclass(frozen=True, eq=False)
class _Segments:
    """Consecutive ranges of `seq`: each block, the gap after it, and last the gap up to the close record's total.

    Arrays have shape (2 * blocks,).
    """

    first_numbers: Ints
    sizes: Ints
    missing_counts: Ints
    # NaN where a record has no timestamp.
    start_times: Floats
    end_times: Floats

    def count_missing(self, start_time: float, end_time: float) -> Floats:
        """Return each segment's missing records, minus as many as may lie outside the time range."""
        durations = np.maximum(self.end_times - self.start_times, 1)
        outside_durations = np.maximum(start_time - self.start_times, 0) + np.maximum(self.end_times - end_time, 0)
        outside_counts = self.sizes * np.nan_to_num(np.minimum(outside_durations / durations, 1))
        tolerances = np.where(outside_counts > 0, outside_counts + 3 * np.sqrt(outside_counts) + 1, 0)
        return np.asarray(np.maximum(self.missing_counts - tolerances, 0))


class SurfaceSequences:
    """The sequences that may belong to the audited surface: at most one for each producer and record type."""

    def __init__(self, table: SequenceTable, surface_key: int) -> None:
        self.table = table
        indices = np.flatnonzero(
            (table.surfaces == surface_key) | (table.surfaces == MISSING) | (surface_key == MISSING)
        )
        # Of a producer's sequences of one type, the one that names a surface is last, and is kept.
        indices = indices[np.lexsort((-indices, table.type_codes[indices], table.producers[indices]))]
        start_mask = find_run_starts(table.producers[indices]) | find_run_starts(table.type_codes[indices])
        # Into `table`, in increasing order of producer and record type.
        self.indices: Ints = indices[start_mask]
        self._producers = table.producers[self.indices]

    @classmethod
    def from_results(cls, results: PassResults) -> SurfaceSequences | None:
        return cls(results.scan.sequences, results.scope.surface_key) if results.scan.sequences else None

    def get_states(self, producer: int) -> dict[str, SequenceState]:
        """Return the sequences of the producer with the hash `producer`, by record type."""
        start = self._producers.searchsorted(np.uint64(producer), "left")
        end = self._producers.searchsorted(np.uint64(producer), "right")
        return {
            RECORD_TYPES[self.table.type_codes[index]]: self.table.get_state(index)
            for index in self.indices[start:end].tolist()
        }


def compute_record_loss(results: PassResults) -> dict[str, RecordLoss] | None:
    """Return the loss by record type, or None if no record of the surface has a `seq`."""
    sequences = SurfaceSequences.from_results(results)
    if sequences is None or not sequences.table.observed_mask[sequences.indices].any():
        return None
    table = sequences.table
    indices = sequences.indices
    producers = table.producers[indices]
    observed_mask = table.observed_mask[indices]
    # A close record with no earlier record of some type shows a loss only if the input starts with the producer.
    partial_producers = producers[table.first_numbers[indices] > 0]
    complete_mask = np.isin(producers, producers[observed_mask]) & ~np.isin(producers, partial_producers)
    absent_mask = ~observed_mask & (table.closed_totals[indices] > 0) & (complete_mask | (not len(partial_producers)))
    counter = _GapCounter(results, sequences)
    absent_mask &= table.closed_times[indices] >= counter.selection_start
    observed_counts = counter.count_observed(table)[indices]

    losses = {}
    for type_code in np.unique(table.type_codes[indices]).tolist():
        record_type = RECORD_TYPES[type_code]
        type_mask = table.type_codes[indices] == type_code
        gap_indices = indices[type_mask & (absent_mask | (table.missing_counts[indices] > 0))]
        counts = counter.count_lost(gap_indices, record_type)
        lost_counts = Counter(dict(zip(table.producers[gap_indices].tolist(), counts.tolist(), strict=True)))
        time_ranges = {}
        for index in gap_indices[np.argsort(-counts, kind="stable")[:MAX_EXAMPLES]].tolist():
            if time_range := MinMax.from_values(counter.find_loss_times(index, record_type)):
                time_ranges[int(table.producers[index])] = time_range
        expected_count = int(observed_counts[type_mask].sum()) + lost_counts.total()
        losses[record_type] = RecordLoss(expected_count, +lost_counts, time_ranges)
    return losses


def _get_producer_times(sequences: SurfaceSequences, producer: int) -> Floats:
    """Return timestamps that span all of the producer's observed records."""
    blocks = [state.observed for state in sequences.get_states(producer).values() if state.observed is not None]
    times = np.concatenate([np.empty(0, np.int64), *(np.append(block.min_times, block.max_times) for block in blocks)])
    return times[times != NULL_TIMESTAMP].astype(np.float64)


def _split_into_segments(blocks: SequenceBlocks, closed_total: int) -> _Segments:
    first_numbers = blocks.first_numbers
    end_numbers = blocks.last_numbers + 1
    gap_sizes = np.append(first_numbers[1:], max(closed_total, end_numbers[-1])) - end_numbers
    has_times = blocks.max_times != NULL_TIMESTAMP
    min_times = np.where(has_times, blocks.min_times, np.nan)
    max_times = np.where(has_times, blocks.max_times, np.nan)
    # The records before the close record are assumed to continue at the sequence's mean rate.
    mean_interval = (max_times[-1] - min_times[0]) / (end_numbers[-1] - first_numbers[0])
    next_times = np.append(min_times[1:], max_times[-1] + gap_sizes[-1] * mean_interval)
    block_sizes = end_numbers - first_numbers
    return _Segments(
        first_numbers=np.column_stack([first_numbers, end_numbers]).ravel(),
        sizes=np.column_stack([block_sizes, gap_sizes]).ravel(),
        missing_counts=np.column_stack([block_sizes - blocks.counts, gap_sizes]).ravel(),
        start_times=np.column_stack([min_times, np.minimum(max_times, next_times)]).ravel(),
        end_times=np.column_stack([max_times, np.maximum(max_times, next_times)]).ravel(),
    )


class _GapCounter:
    """Counts the observed and the lost records of a sequence, within the time range that affects the audit."""

    def __init__(self, results: PassResults, sequences: SurfaceSequences) -> None:
        self._sequences = sequences
        arrivals = results.metric_profile.arrivals
        surface = results.surface
        self._delays = arrivals.delays if arrivals else None
        # Without orphans, the rewards may have been selected by request id.
        self._has_orphans = bool(arrivals and arrivals.orphan_count)
        decision_indices = sequences.indices[sequences.table.get_type_mask("decision")[sequences.indices]]
        closed_mask = sequences.table.closed_totals[decision_indices] != NO_TOTAL
        self._are_decisions_closed = bool(len(closed_mask) and closed_mask.all())
        self._log_start = self.selection_start = -math.inf
        self._log_end = self._selection_end = math.inf
        if surface.times and surface.selected_times and surface.time_range:
            self._log_start, self._log_end = surface.times.trimmed_range
            # The first or last records of the requested range may be the lost ones, unless `where` shortens it.
            options = results.options
            since, until = (None, None) if options.where else (options.since, options.until)
            selection_start, selection_end = surface.selected_times.trimmed_range
            if selection_start > self._log_start and surface.selected_count < surface.row_count:
                self.selection_start = since.timestamp() * SECOND if since else surface.time_range.low
            if selection_end < self._log_end and surface.selected_count < surface.row_count:
                self._selection_end = until.timestamp() * SECOND if until else surface.time_range.high
        if results.scope.cutoff_time is not None:
            self._selection_end = min(self._selection_end, results.scope.cutoff_time)

    def _get_end_time(self, record_type: str) -> float:
        if record_type == "reward" and self._delays:
            return self._selection_end + self._delays.get_quantile(_TRAILING_DELAY_QUANTILE)
        return self._selection_end

    def count_observed(self, table: SequenceTable) -> Ints:
        """Return the observed records of each sequence, in the blocks that overlap the time range."""
        blocks = table.blocks
        end_times = np.array(list(map(self._get_end_time, RECORD_TYPES)))[table.type_codes[table.block_sequences]]
        overlap_mask = (blocks.max_times >= self.selection_start) & (blocks.min_times <= end_times)
        return table.count_observed(overlap_mask | (blocks.max_times == NULL_TIMESTAMP))

    def count_lost(self, indices: Ints, record_type: str) -> Ints:
        """Return the lost records of the sequences at `indices` of the table."""
        table = self._sequences.table
        counts = np.where(table.observed_mask[indices], table.missing_counts[indices], table.closed_totals[indices])
        if record_type == "decision" and (self.selection_start, self._selection_end) == (-math.inf, math.inf):
            return counts
        for position, index in enumerate(indices.tolist()):
            sequence = table.get_state(index)
            if sequence.observed is not None:
                counts[position] = round(self._count_by_segment(sequence, sequence.observed, record_type)[1].sum())
        return counts

    def find_loss_times(self, index: int, record_type: str) -> Floats:
        """Return timestamps that span the lost records of the sequence at `index` of the table."""
        sequence = self._sequences.table.get_state(index)
        if sequence.observed is None:
            return _get_producer_times(self._sequences, int(self._sequences.table.producers[index]))
        segments, lost_counts = self._count_by_segment(sequence, sequence.observed, record_type)
        times = np.append(segments.start_times[lost_counts > 0], segments.end_times[lost_counts > 0])
        return np.asarray(times[~np.isnan(times)])

    def _count_by_segment(
        self, sequence: SequenceState, blocks: SequenceBlocks, record_type: str
    ) -> tuple[_Segments, Floats]:
        segments = _split_into_segments(blocks, sequence.closed_total or 0)
        lost_counts = segments.count_missing(self.selection_start, self._get_end_time(record_type))
        if record_type != "decision" and lost_counts.any():
            lost_counts = np.minimum(lost_counts, self._exclude_slice_edges(sequence, blocks, segments))
        return segments, lost_counts

    def _is_remnant(self, segments: _Segments) -> bool:
        """Whether a sequence ends at the log's start. With event timestamps, its gaps may be before that start."""
        duration = self._log_end - self._log_start
        if not math.isfinite(duration):
            return False
        return bool(segments.end_times.max() <= self._log_start + _REMNANT_FRACTION * duration)

    def _exclude_slice_edges(self, sequence: SequenceState, blocks: SequenceBlocks, segments: _Segments) -> Floats:
        """Return each segment's missing events, without those that may belong to decisions outside the log."""
        has_open_start = segments.first_numbers[0] > 0
        if has_open_start and self._is_remnant(segments):
            return np.zeros(len(segments.sizes))
        has_open_end = not (sequence.closed_total is not None and self._are_decisions_closed)
        max_delay = get_max_delay(self._delays)
        edge_duration = 0.0
        if _has_unordered_times(blocks):
            edge_duration = min(max_delay, _MAX_EDGE_FRACTION * (self._log_end - self._log_start))
        start_time = -math.inf
        if has_open_start and not self._has_orphans:
            start_time = self._log_start + max_delay
        elif has_open_start and edge_duration:
            start_time = self._log_start + edge_duration
        end_time = self._log_end - edge_duration if has_open_end else math.inf
        lost_counts = segments.count_missing(start_time, end_time)
        early_count = segments.count_missing(-math.inf, end_time).sum() - lost_counts.sum()
        if is_delay_tail(lost_counts.sum(), early_count, self._delays):
            lost_counts = np.zeros(len(lost_counts))

        outlier_count = min(math.ceil(_OUTLIER_FRACTION * len(blocks)), len(blocks) - 1)
        if has_open_start:
            lost_counts = _exclude_outliers(lost_counts, segments, blocks, range(outlier_count + 1))
        if has_open_end and sequence.closed_total is None:
            lost_counts = _exclude_outliers(
                lost_counts, segments, blocks, range(len(blocks) - outlier_count - 1, len(blocks))
            )

        # Selection by request id leaves many short gaps, and never a long one between complete blocks.
        complete_counts = np.cumsum(segments.sizes - segments.missing_counts == BLOCK_SIZE)
        is_enclosed = (complete_counts > 0) & (complete_counts < complete_counts[-1])
        return np.where(is_enclosed & (segments.missing_counts >= BLOCK_SIZE), segments.missing_counts, lost_counts)


def _has_unordered_times(blocks: SequenceBlocks) -> bool:
    """Whether most adjacent blocks overlap in time, as in a backfill. A time slice then has gaps at both edges."""
    overlap_mask = blocks.max_times[:-1] > blocks.min_times[1:] + SECOND
    return bool(overlap_mask.sum() > len(overlap_mask) / 2)


def _exclude_outliers(lost_counts: Floats, segments: _Segments, blocks: SequenceBlocks, ranks: range) -> Floats:
    """Return `lost_counts` without the gaps between the observed numbers that have `ranks`."""
    low = blocks.get_number(ranks[0])
    high = blocks.get_number(ranks[-1])
    end_numbers = segments.first_numbers + segments.sizes
    inside_mask = (segments.first_numbers >= low) & (end_numbers <= high + 1)
    # At most one block lies partly inside, and it holds the rest of the gaps.
    partial_mask = (end_numbers > low) & (segments.first_numbers <= high) & ~inside_mask
    remaining_count = high - low + 1 - len(ranks) - segments.missing_counts[inside_mask].sum()
    return np.where(inside_mask, 0, np.maximum(lost_counts - remaining_count * partial_mask, 0))
