"""A user's array with one value per row, item and position, joined to a flat log by row number."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Floats, Hashes, Ints
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import truncate_text
from truedraw_audit.core.locations import SPAN_SHIFT
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import PADDING_ITEM


@dataclass(frozen=True, eq=False)
class ItemArray:
    """An array whose shape has been validated against the log's row count."""

    # The target's name, or "predictions", for messages.
    name: str
    # Shape (rows, items, positions).
    values: Array
    # Whether it was given with a position axis.
    has_positions: bool
    # The hash of each item's id, which is its index as text.
    item_hashes: Hashes
    item_dictionary: StringDictionary

    @classmethod
    def from_array(cls, name: str, array: Array, row_count: int) -> Self:
        """Wrap `array` without copying it. Raises `AuditError` if its type or shape doesn't match the log."""
        if array.dtype.kind not in "biuf":
            raise AuditError(f"{name}: the array must hold numbers, got dtype {array.dtype}")
        if array.ndim not in (2, 3) or len(array) != row_count or not array.size:
            raise AuditError(
                f"{name}: the array must have shape ({row_count}, items) or ({row_count}, items, positions), with one "
                f"row for each row of the log; got {array.shape}"
            )
        values = np.asarray(array.astype(np.float64).filled(np.nan) if isinstance(array, np.ma.MaskedArray) else array)
        item_hashes, item_dictionary = StringDictionary.encode(pa.array(np.arange(array.shape[1])).cast(pa.string()))
        return cls(name, np.atleast_3d(values), array.ndim == 3, item_hashes, item_dictionary)


@dataclass(frozen=True, eq=False)
class AlignedArray:
    """An `ItemArray` with the indices that map a batch's rows, items and positions to its axes."""

    name: str
    # Shape (rows, items, positions).
    values: Array
    # The number of rows before each span of the log.
    span_offsets: Ints
    # The code of each item on the array's axis, and the inverse mapping, which has -1 for any other code.
    item_codes: Ints
    item_index_by_code: Ints
    # The index on the position axis, or -1, for each position code.
    position_index_by_code: Ints

    @classmethod
    def from_item_array(
        cls, array: ItemArray, dictionaries: MergeableDict[str, StringDictionary], span_offsets: Ints
    ) -> Self:
        """Raises `AuditError` if the log's positions are not indices into the array."""
        item_codes = dictionaries["item"].get_codes(array.item_hashes).astype(np.intp)
        item_index_by_code = np.full(len(dictionaries["item"]), -1)
        item_index_by_code[item_codes] = np.arange(len(item_codes))
        labels = dictionaries.get("position", StringDictionary.create_empty()).texts.to_pylist()
        return cls(
            name=array.name,
            values=array.values,
            span_offsets=span_offsets,
            item_codes=item_codes,
            item_index_by_code=item_index_by_code,
            position_index_by_code=_map_positions(array, labels),
        )

    def validate_items(self, item_row_counts: Floats, item_dictionary: StringDictionary) -> None:
        """Raise `AuditError` if a logged item is not an index into the array, as when ids count from 1."""
        unknown_mask = (item_row_counts > 0) & (self.item_index_by_code < 0)
        unknown_mask[PADDING_ITEM] = False
        if unknown_mask.any():
            item = truncate_text(item_dictionary.get_text(int(unknown_mask.argmax())) or "")
            raise AuditError(
                f"{self.name}: the array has {len(self.item_codes):,} items, so the log's items must be integers from "
                f"0 to {len(self.item_codes) - 1}, but one is {item!r}"
            )

    def get_row_indices(self, batch: Batch) -> Ints:
        lines = batch.locations & ((1 << SPAN_SHIFT) - 1)
        return np.asarray(self.span_offsets[batch.locations >> SPAN_SHIFT] + lines - 1)

    def get_position_indices(self, batch: Batch) -> Ints:
        return self.position_index_by_code[batch.get_label_codes("position")]

    def take_rows(self, batch: Batch) -> Floats:
        """Return each row's values at its position, shape (rows, items). The result may be a view of the array."""
        row_indices = self.get_row_indices(batch)
        if self.values.shape[2] > 1:
            rows = self.values[row_indices, :, self.get_position_indices(batch)]
        elif (np.diff(row_indices) == 1).all():
            rows = self.values[row_indices[0] : row_indices[-1] + 1, :, 0]
        else:
            rows = self.values[row_indices, :, 0]
        return np.asarray(rows, np.float64)


def _map_positions(array: ItemArray, labels: list[str | None]) -> Ints:
    """Return the index of each position label. Labels count from 0, or from 1 if only that fits the array."""
    position_count = array.values.shape[2]
    if not array.has_positions or (position_count == 1 and len(labels) <= 2):
        return np.zeros(len(labels), dtype=np.intp)
    if len(labels) == 1:
        raise AuditError(f"{array.name}: the array has {position_count} positions, but the log has no position column")
    positions = np.array([int(label) if label and label.isdecimal() and len(label) < 9 else -1 for label in labels[1:]])
    if positions.min() > 0 and positions.max() == position_count:
        positions -= 1
    if positions.min() < 0 or positions.max() >= position_count:
        label = labels[1 + int(((positions < 0) | (positions >= position_count)).argmax())]
        raise AuditError(
            f"{array.name}: the array's last axis has length {position_count}, so the log's positions must be integers "
            f"from 0 to {position_count - 1}, but one is {truncate_text(label or '')!r}"
        )
    return np.append(-1, positions)
