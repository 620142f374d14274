"""The `seq` numbers observed from each producer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Array, Hashes, Ints, Mask, find_run_starts
from truedraw_audit.core.hashing import MISSING

BLOCK_SIZE = 64
RECORD_TYPES = ("close", "decision", "reward", "served")
NO_TOTAL = -1


@dataclass(frozen=True, eq=False)
class SequenceBlocks:
    """A set of `seq` numbers as a sparse bitmap. Unlike a count, it can't mistake a duplicate for a lost record.

    A block is `BLOCK_SIZE` consecutive numbers. Arrays have shape (occupied blocks,), in increasing order of index.
    """

    indices: Ints
    bits: Hashes
    # The range of the timestamps in each block. The maximum is NULL_TIMESTAMP if a record has none.
    min_times: Ints
    max_times: Ints

    def slice(self, start: int, end: int) -> Self:
        return type(self)(
            indices=self.indices[start:end],
            bits=self.bits[start:end],
            min_times=self.min_times[start:end],
            max_times=self.max_times[start:end],
        )

    def __len__(self) -> int:
        return int(self.counts.sum())

    @property
    def counts(self) -> Ints:
        return np.bitwise_count(self.bits).astype(np.int64)

    @property
    def first_numbers(self) -> Ints:
        """The lowest number in each block."""
        trailing_zero_counts = np.bitwise_count(~self.bits & (self.bits - np.uint64(1)))
        return np.asarray(self.indices * BLOCK_SIZE + trailing_zero_counts)

    @property
    def last_numbers(self) -> Ints:
        """The highest number in each block."""
        filled_bits = self.bits.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            filled_bits |= filled_bits >> np.uint64(shift)
        return np.asarray(self.indices * BLOCK_SIZE + np.bitwise_count(filled_bits) - 1)

    def get_number(self, rank: int) -> int:
        """Return the observed number that has `rank` lower ones."""
        cumulative_counts = np.cumsum(self.counts)
        block = int(np.searchsorted(cumulative_counts, rank, "right"))
        offsets = [offset for offset in range(BLOCK_SIZE) if int(self.bits[block]) >> offset & 1]
        return int(self.indices[block]) * BLOCK_SIZE + offsets[rank - int(cumulative_counts[block])]


@dataclass(frozen=True)
class SequenceState:
    """One producer's records of one type."""

    observed: SequenceBlocks | None = None
    # The number written, according to its close record.
    closed_total: int | None = None


@dataclass(frozen=True, eq=False)
class SequenceTable:
    """All sequences, as arrays, because a log may have 100,000 producers.

    A sequence is the records of one surface, producer and record type. Arrays have shape (sequences,), in increasing
    order of those three.
    """

    surfaces: Hashes
    producers: Hashes
    # Indices into RECORD_TYPES.
    type_codes: Ints
    # Includes duplicates, unlike `blocks`.
    record_counts: Ints
    # NO_TOTAL where there is no close record.
    closed_totals: Ints
    # The time of that record, or else NULL_TIMESTAMP.
    closed_times: Ints
    # The blocks of all sequences, and the ascending index of each block's sequence.
    blocks: SequenceBlocks
    block_sequences: Ints

    @classmethod
    def from_records(
        cls, surfaces: Hashes, producers: Hashes, type_codes: Ints, numbers: Ints, times: Ints, *, is_counted: bool
    ) -> Self:
        """Build the table of records, given arrays of shape (records,). `is_counted` is false for erased ones."""
        bits = np.uint64(1) << (numbers & (BLOCK_SIZE - 1)).astype(np.uint64)
        return cls(
            surfaces,
            producers,
            type_codes,
            record_counts=np.full(len(numbers), int(is_counted)),
            closed_totals=np.full(len(numbers), NO_TOTAL),
            closed_times=np.full(len(numbers), NULL_TIMESTAMP),
            blocks=SequenceBlocks(numbers // BLOCK_SIZE, bits, min_times=times, max_times=times),
            block_sequences=np.arange(len(numbers)),
        )._merge_equal_keys()

    @classmethod
    def from_totals(cls, surfaces: Hashes, producers: Hashes, type_codes: Ints, totals: Ints, times: Ints) -> Self:
        """Build the table of the totals in close records, given arrays of shape (totals,)."""
        empty = np.empty(0, np.int64)
        return cls(
            surfaces,
            producers,
            type_codes,
            record_counts=np.zeros(len(totals), np.int64),
            closed_totals=totals,
            closed_times=times,
            blocks=SequenceBlocks(empty, np.empty(0, np.uint64), min_times=empty, max_times=empty),
            block_sequences=empty,
        )._merge_equal_keys()

    def _merge_equal_keys(self) -> Self:
        order, start_mask = _sort_rows(self.surfaces, self.producers, self.type_codes)
        starts = np.flatnonzero(start_mask)
        merged_indices = np.empty(len(order), np.int32)
        merged_indices[order] = np.cumsum(start_mask) - 1
        block_sequences = merged_indices[self.block_sequences]
        block_order, block_start_mask = _sort_rows(block_sequences, self.blocks.indices)
        block_starts = np.flatnonzero(block_start_mask)
        return type(self)(
            surfaces=self.surfaces[order[starts]],
            producers=self.producers[order[starts]],
            type_codes=self.type_codes[order[starts]],
            record_counts=np.add.reduceat(self.record_counts[order], starts),
            closed_totals=np.maximum.reduceat(self.closed_totals[order], starts),
            closed_times=np.minimum.reduceat(self.closed_times[order], starts),
            blocks=SequenceBlocks(
                indices=self.blocks.indices[block_order[block_starts]],
                bits=np.bitwise_or.reduceat(self.blocks.bits[block_order], block_starts),
                min_times=np.minimum.reduceat(self.blocks.min_times[block_order], block_starts),
                max_times=np.maximum.reduceat(self.blocks.max_times[block_order], block_starts),
            ),
            block_sequences=block_sequences[block_order[block_starts]],
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            surfaces=np.append(self.surfaces, other.surfaces),
            producers=np.append(self.producers, other.producers),
            type_codes=np.append(self.type_codes, other.type_codes),
            record_counts=np.append(self.record_counts, other.record_counts),
            closed_totals=np.append(self.closed_totals, other.closed_totals),
            closed_times=np.append(self.closed_times, other.closed_times),
            blocks=SequenceBlocks(
                indices=np.append(self.blocks.indices, other.blocks.indices),
                bits=np.append(self.blocks.bits, other.blocks.bits),
                min_times=np.append(self.blocks.min_times, other.blocks.min_times),
                max_times=np.append(self.blocks.max_times, other.blocks.max_times),
            ),
            block_sequences=np.append(self.block_sequences, other.block_sequences + len(self.producers)),
        )._merge_equal_keys()

    def with_default_surface(self, surface: int) -> Self:
        """Return a table in which the sequences with no surface are merged into those of `surface`."""
        surfaces = np.where(self.surfaces == MISSING, np.uint64(surface), self.surfaces)
        return replace(self, surfaces=surfaces)._merge_equal_keys()

    @cached_property
    def _block_offsets(self) -> Ints:
        return np.searchsorted(self.block_sequences, np.arange(len(self.producers) + 1))

    def get_state(self, index: int) -> SequenceState:
        start, end = self._block_offsets[index : index + 2]
        total = int(self.closed_totals[index])
        return SequenceState(
            observed=self.blocks.slice(start, end) if end > start else None,
            closed_total=None if total == NO_TOTAL else total,
        )

    def get_type_mask(self, record_type: str) -> Mask:
        return np.asarray(self.type_codes == RECORD_TYPES.index(record_type))

    def count_observed(self, block_mask: Mask | bool = True) -> Ints:
        """Return each sequence's distinct numbers in the blocks of `block_mask`."""
        counts = np.bincount(self.block_sequences, self.blocks.counts * block_mask, len(self.producers))
        return counts.astype(np.int64)

    @cached_property
    def observed_mask(self) -> Mask:
        """The sequences that have a record, and not only a total."""
        return np.asarray(np.diff(self._block_offsets) > 0)

    @cached_property
    def first_numbers(self) -> Ints:
        """The lowest observed number of each sequence, or 0."""
        return np.asarray(np.append(self.blocks.first_numbers, 0)[self._block_offsets[:-1]] * self.observed_mask)

    @cached_property
    def missing_counts(self) -> Ints:
        """The records of each sequence that are missing after the first observed one."""
        last_numbers = np.append(0, self.blocks.last_numbers)[self._block_offsets[1:]]
        spans = np.maximum(last_numbers, self.closed_totals - 1) - self.first_numbers
        return np.asarray((spans - self.count_observed() + 1) * self.observed_mask)


def _sort_rows(*columns: Array) -> tuple[Ints, Mask]:
    """Return the order that sorts by `columns`, and a mask of the first sorted row of each distinct combination."""
    order = np.lexsort(columns[::-1])
    return order, np.logical_or.reduce([find_run_starts(column[order]) for column in columns])
