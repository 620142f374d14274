"""The content of a small file with one number per item, or per item and position."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Floats, Hashes, Ints, column_to_numpy, get_column
from truedraw_audit.core.errors import AuditError, LocatedError
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.string_dictionary import StringDictionary

_MAX_MATRIX_SIZE = 100_000_000


@dataclass(frozen=True, eq=False)
class ItemValues:
    """Arrays have shape (entries,)."""

    # The file's name, for messages.
    source: str
    item_dictionary: StringDictionary
    items: Hashes
    # The distinct position labels, or [None] if the file has none.
    positions: list[str | None]
    # Indices into `positions`.
    position_indices: Ints
    values: Floats

    @classmethod
    def from_table(cls, source: str, table: pa.Table) -> Self:
        """Read a table in the ITEM_VALUES schema.

        Raises:
            LocatedError: Only some rows have a position, or an item has two different values.
        """
        items, item_dictionary = StringDictionary.encode(get_column(table, "item"))
        locations = column_to_numpy(table, "location", 0)
        values = column_to_numpy(table, "value", 0.0)
        if (position_labels := get_column(table, "position")) is None:
            position_labels = pa.nulls(len(items), pa.string())
        position_hashes, position_dictionary = StringDictionary.encode(position_labels)
        position_codes = position_dictionary.get_codes(position_hashes).astype(np.intp)
        if position_codes.any() and not position_codes.all():
            raise LocatedError(int(locations[position_codes.argmin()]), "this row has no position, though others do")
        keys = item_dictionary.get_codes(items) + position_codes * len(item_dictionary)
        _, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        if (conflict_mask := values != values[first_indices][key_indices]).any():
            raise LocatedError(int(locations[conflict_mask.argmax()]), "an earlier row gives this item another value")
        if not position_codes.any():
            return cls(source, item_dictionary, items, [None], position_codes, values)
        positions = position_dictionary.texts.to_pylist()[1:]
        return cls(source, item_dictionary, items, positions, position_codes - 1, values)

    @property
    def has_positions(self) -> bool:
        return self.positions != [None]

    def to_matrix(self, item_dictionary: StringDictionary, fill_value: float) -> Floats:
        """Return the values in shape (positions, item codes), with `fill_value` where the file has no entry."""
        if len(self.positions) * len(item_dictionary) > _MAX_MATRIX_SIZE:
            raise AuditError(
                f"{self.source}: {len(self.positions):,} positions times {len(item_dictionary) - 1:,} items "
                f"exceed the limit of {_MAX_MATRIX_SIZE:,} values"
            )
        matrix = np.full((len(self.positions), len(item_dictionary)), fill_value)
        matrix[self.position_indices, item_dictionary.get_codes(self.items)] = self.values
        return matrix

    def get_row_indices(
        self, dictionaries: MergeableDict[str, StringDictionary], is_flat: bool, slot_count: int
    ) -> Ints:
        """Return the row of `to_matrix`, or -1, for each position code of a flat log or each slot of another log."""
        if is_flat:
            labels = dictionaries.get("position", StringDictionary.create_empty()).texts.to_pylist()
        else:
            labels = [str(slot) for slot in range(slot_count)]
        if not self.has_positions or (len(self.positions) == 1 and len(labels) == 1):
            return np.zeros(len(labels), dtype=np.intp)
        if labels == [None]:
            raise AuditError(
                f"{self.source} has positions but the log has none; name its column with --column position=NAME"
            )
        if not is_flat and "0" not in self.positions:
            raise AuditError(f"{self.source} has no position 0; the slots of this log count from 0")
        row_by_label = {label: row for row, label in enumerate(self.positions)}
        return np.array([row_by_label.get(label, -1) for label in labels], dtype=np.intp)
