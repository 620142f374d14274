"""The moments of the estimators' terms over single rows, for batches with different numbers of slots."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import Moments
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.core.merging import merge_all

# Up to this many columns, a matrix of co-moments is small.
_MAX_NARROW_COLUMNS = 512


def list_slot_columns(block_count: int, slot_count: int, padded_slot_count: int) -> Ints:
    """Return the columns of each block's first `slot_count` slots, where a block has `padded_slot_count` columns."""
    return np.arange(block_count * padded_slot_count).reshape(block_count, -1)[:, :slot_count].ravel()


@dataclass(frozen=True, eq=False)
class SlotMoments:
    """The moments of `block_count` blocks of `slot_count` columns, where a row has 0 in the slots that it lacks.

    Co-moments take space quadratic in the columns, so one long slate must not widen them. They cover only the slots
    that their rows have, and wide rows are stored as they are for as long as that takes less space.
    """

    block_count: int
    slot_count: int
    moments: Moments | None
    # The rows that are not in `moments`. Each matrix has shape (rows, blocks * the slots of those rows).
    wide_rows: tuple[Floats, ...]

    @classmethod
    def from_matrix(cls, matrix: Floats, block_count: int, slot_count: int) -> Self:
        """Summarize `matrix`, shape (rows, blocks * the slots of those rows)."""
        if matrix.shape[1] <= _MAX_NARROW_COLUMNS:
            return cls(block_count, slot_count, Moments.from_matrix(matrix), wide_rows=())
        return cls(block_count, slot_count, moments=None, wide_rows=(matrix,))._reduce_wide_rows()

    def __add__(self, other: Self) -> Self:
        moments = self._add_moments(self.moments, other.moments)
        merged = type(self)(self.block_count, self.slot_count, moments, self.wide_rows + other.wide_rows)
        return merged._reduce_wide_rows()

    @property
    def column_totals(self) -> Floats:
        """Shape (blocks * slots,)."""
        totals = np.zeros(self.block_count * self.slot_count)
        if self.moments is not None:
            totals[self._list_columns(len(self.moments.mean), len(totals))] = self.moments.mean * self.moments.weight
        for matrix in self.wide_rows:
            totals[self._list_columns(matrix.shape[1], len(totals))] += matrix.sum(axis=0)
        return totals

    def compute_comoments(self, coefficients: Floats) -> Floats:
        """Return the centred co-moments of linear combinations, given as shape (combinations, blocks * slots)."""

        def select_coefficients(column_count: int) -> Floats:
            return coefficients[:, self._list_columns(column_count, coefficients.shape[1])]

        parts = [Moments.from_matrix(matrix @ select_coefficients(matrix.shape[1]).T) for matrix in self.wide_rows]
        if (moments := self.moments) is not None:
            selected = select_coefficients(len(moments.mean))
            # One estimate uses few of the columns, and the whole matrix is quadratic in the number of targets.
            used = np.flatnonzero(selected.any(axis=0))
            selected = selected[:, used]
            comoments = selected @ moments.comoments[np.ix_(used, used)] @ selected.T
            parts.append(Moments(moments.weight, selected @ moments.mean[used], comoments))
        merged = merge_all(parts)
        assert merged is not None
        return merged.comoments

    def _list_columns(self, column_count: int, padded_column_count: int) -> Ints:
        block_count = self.block_count
        return list_slot_columns(block_count, column_count // block_count, padded_column_count // block_count)

    def _add_moments(self, first: Moments | None, second: Moments | None) -> Moments | None:
        if first is not None and second is not None:
            column_count = max(len(first.mean), len(second.mean))
            return self._pad_moments(first, column_count) + self._pad_moments(second, column_count)
        return first or second

    def _pad_moments(self, moments: Moments, column_count: int) -> Moments:
        if len(moments.mean) == column_count:
            return moments
        indices = self._list_columns(len(moments.mean), column_count)
        mean = np.zeros(column_count)
        mean[indices] = moments.mean
        comoments = np.zeros((column_count, column_count))
        comoments[np.ix_(indices, indices)] = moments.comoments
        return Moments(moments.weight, mean, comoments)

    def _reduce_wide_rows(self) -> Self:
        """Add `wide_rows` to `moments` if they take more space than their co-moments."""
        column_count = max((matrix.shape[1] for matrix in self.wide_rows), default=0)
        if sum(matrix.size for matrix in self.wide_rows) <= column_count**2:
            return self
        moments = self.moments
        for width in sorted({matrix.shape[1] for matrix in self.wide_rows}):
            rows = np.concatenate([matrix for matrix in self.wide_rows if matrix.shape[1] == width])
            moments = self._add_moments(moments, Moments.from_matrix(rows))
        return type(self)(self.block_count, self.slot_count, moments, wide_rows=())
