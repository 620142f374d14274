"""The candidates of a batch of decisions, as padded matrices."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Floats, Ints, Mask, RaggedArray, find_row_repeats

# The item code of padding, and of an empty slot.
PADDING_ITEM = 0


def gather_columns(matrix: Array, columns: Ints, fill_value: Any) -> Array:
    """Return `matrix[row, columns[row]]` for each row, with `fill_value` for column -1.

    `columns` has shape (rows,) or (rows, n), and so has the result.
    """
    row_indices = np.arange(len(matrix)) if columns.ndim == 1 else np.arange(len(matrix))[:, None]
    values: Array = matrix.ravel("F").take((columns * len(matrix) + row_indices).T).T
    return np.where(columns < 0, fill_value, values) if columns.min(initial=0) < 0 else values


def _read_scores(table: pa.Table, column: str, width: int) -> Floats:
    return RaggedArray.from_table(table, column, -np.inf).to_padded_matrix(width, -np.inf)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Item codes and their scores, shape (rows, candidates). A score of -inf marks an ineligible item or padding."""

    items: Ints
    scores: Floats
    _alignments: dict[Candidates, Ints | None] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: pa.Table, item_column: str, score_column: str) -> Self:
        item_lists = RaggedArray.from_table(table, item_column, np.int32(PADDING_ITEM))
        width = int(item_lists.lengths.max(initial=1))
        return cls(item_lists.to_padded_matrix(width, PADDING_ITEM, np.intp), _read_scores(table, score_column, width))

    def with_scores_from(self, table: pa.Table, score_column: str) -> Self:
        return type(self)(self.items, _read_scores(table, score_column, self.items.shape[1]))

    def find_item_columns(self, items: Ints) -> Ints:
        """Return the column of each row's item, or -1. `items` has shape (rows,)."""
        flat_indices = np.flatnonzero((self.items == np.where(items == PADDING_ITEM, -1, items)[:, None]).ravel("F"))
        matched_columns = flat_indices // len(items)
        columns = np.full(len(items), -1)
        columns[flat_indices - matched_columns * len(items)] = matched_columns
        return columns

    @property
    def _column_bits(self) -> int:
        return int(self.items.shape[1]).bit_length()

    @cached_property
    def _packed_items(self) -> Ints:
        """`item << _column_bits | column` for each candidate, ascending within each row, in row-major order."""
        dtype: type[np.integer] = np.int32 if int(self.items.max()).bit_length() + self._column_bits < 32 else np.int64
        packed: Ints = self.items.astype(dtype)
        packed <<= self._column_bits
        packed |= np.arange(self.items.shape[1], dtype=dtype)
        packed = np.ascontiguousarray(packed)
        packed.sort(axis=1)
        return packed

    @cached_property
    def _sorted_items(self) -> tuple[Ints, Ints]:
        """Each row's items in ascending order, and their original columns."""
        return self._packed_items >> self._column_bits, self._packed_items & ((1 << self._column_bits) - 1)

    def find_alignment(self, other: Candidates) -> Ints | None:
        """Return the column in `self` of each of `other`'s candidates, or -1; or None if their items are identical."""
        if other.items is self.items:
            return None
        if other not in self._alignments:
            self._alignments[other] = None if np.array_equal(other.items, self.items) else self._match_items(other)
        return self._alignments[other]

    def _match_items(self, other: Candidates) -> Ints:
        items, columns = self._sorted_items
        other_items, other_columns = other._sorted_items
        row_indices = np.arange(len(items))[:, None]
        if not np.array_equal(items, other_items):
            keys = (items + (row_indices << 32)).ravel()
            other_keys = other_items + (row_indices << 32)
            key_indices = np.minimum(np.searchsorted(keys, other_keys), len(keys) - 1)
            columns = np.where(keys[key_indices] == other_keys, columns.ravel()[key_indices], -1)
        alignment = np.empty(other_items.size, dtype=np.intp)
        alignment[other_columns * len(items) + row_indices] = columns
        return alignment.reshape(other_items.shape, order="F")

    def align(self, matrix: Array, other: Candidates, fill_value: Any) -> Array:
        """Reorder `matrix`, which has the shape of `self.items`, to match `other.items`."""
        alignment = self.find_alignment(other)
        return matrix if alignment is None else gather_columns(matrix, alignment, fill_value)

    def deduplicate(self) -> tuple[Candidates, Mask]:
        """Return the candidates without repeated items, and a mask of the rows where an item has different scores."""
        row_indices, ranks = find_row_repeats(self._packed_items >> self._column_bits, PADDING_ITEM)
        conflict_mask = np.zeros(len(self.items), dtype=bool)
        if not len(row_indices):
            return self, conflict_mask
        _, columns = self._sorted_items
        originals = (row_indices, columns[row_indices, ranks])
        duplicates = (row_indices, columns[row_indices, ranks + 1])
        conflict_mask[row_indices[self.scores[originals] != self.scores[duplicates]]] = True
        deduplicated = Candidates(self.items.copy("F"), self.scores.copy("F"))
        deduplicated.items[duplicates] = PADDING_ITEM
        deduplicated.scores[duplicates] = -np.inf
        return deduplicated, conflict_mask
