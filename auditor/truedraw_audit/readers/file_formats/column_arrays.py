"""A mapping of column names to arrays or lists, such as obp's `bandit_feedback`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, build_offsets
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.file_formats.arrow import BYTES_PER_VALUE, ArrowDecoder, convert_series, iter_table_splits
from truedraw_audit.readers.file_formats.base import FileSplit, Kinds, OpenedFile

# obp's keys for roles, used where the mapping lacks the standard name.
_STANDARD_NAMES = {"n_actions": "n_eligible", "n_unique_action": "n_eligible", "slate_id": "request_id"}
# obp's keys that describe the whole log or its items, whatever their length.
_METADATA_KEYS = ("n_rounds", "action_context")
# Each column of these matrices is a field: context_0, context_1 and so on.
_FIELD_MATRIX_KEYS = ("context",)
_MAX_MATRIX_FIELDS = 1_000
# obp's per-item matrices. A simulation's true rewards must not be taken for lists of logged ones.
_ITEM_MATRIX_KEYS = ("expected_reward", "pi_b", "q_x_a", "action_embed")


@dataclass
class _Columns:
    row_count: int
    converted: dict[str, pa.Array | pa.ChunkedArray] = field(default_factory=dict)
    # Strided views, which are copied only for the runs that read them.
    matrix_fields: dict[str, Array] = field(default_factory=dict)
    unread_keys: list[str] = field(default_factory=list)

    def add(self, name: str, value: Any) -> None:
        if not _is_sequence(value):
            self.converted[name] = pa.repeat(_convert_values(name, [value])[0], self.row_count)
            return
        dimension_count = getattr(value, "ndim", 1)
        if dimension_count == 1 and len(value) != self.row_count:
            raise AuditError(f"the column {name!r} has {len(value):,} values, but the others have {self.row_count:,}")
        if dimension_count == 1:
            self.converted[name] = _convert_values(name, value)
        elif dimension_count > 2 or len(value) != self.row_count or name in _ITEM_MATRIX_KEYS:
            self.unread_keys.append(name)
        elif name in _FIELD_MATRIX_KEYS:
            fields = np.asarray(value).T[:_MAX_MATRIX_FIELDS]
            self.matrix_fields |= {f"{name}_{index}": values for index, values in enumerate(fields)}
        else:
            matrix = np.asarray(value)
            values = _convert_values(name, matrix.ravel())
            if matrix.shape[-1] != 1:
                values = pa.ListArray.from_arrays(build_offsets(np.full(len(matrix), matrix.shape[-1])), values)
            self.converted[name] = values

    def slice_rows(self, names: list[str], start: int, row_count: int) -> pa.Table:
        rows = slice(start, start + row_count)
        columns = {
            name: self.converted[name][rows] if name in self.converted else pa.array(self.matrix_fields[name][rows])
            for name in names
        }
        return pa.table(columns or {"": pa.nulls(min(row_count, self.row_count - start))})


def open_mapping(mapping: Mapping[Any, Any]) -> OpenedFile | None:
    """Open a mapping of columns. Return None if it has no rows.

    A scalar applies to every row, None is an absent column, and a matrix of shape (rows, n) is a column of lists.

    Raises:
        AuditError: The columns differ in length, or one can't be converted.
    """
    name = type(mapping).__name__
    values_by_name = {str(key): value for key, value in mapping.items() if value is not None}
    for key in _METADATA_KEYS:
        values_by_name.pop(key, None)
    sequences = [value for value in values_by_name.values() if _is_sequence(value)]
    vectors = [value for value in sequences if getattr(value, "ndim", 1) == 1]
    lengths = Counter(map(len, vectors or sequences)).most_common(1)
    if not lengths or not (row_count := lengths[0][0]):
        return None
    columns = _Columns(row_count)
    notes = []
    for key, value in values_by_name.items():
        standard_name = _STANDARD_NAMES.get(key)
        if standard_name and standard_name not in values_by_name:
            notes.append(f"The key {key!r} was read as {standard_name}.")
            key = standard_name
        columns.add(key, value)
    if columns.unread_keys:
        notes.append(f"These arrays are not columns, and were not read: {format_list(columns.unread_keys)}.")
    row_size = max(len(columns.converted), 1) * BYTES_PER_VALUE

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        split_rows = max(1, split_size // row_size)
        tables = (columns.slice_rows(list(kinds), start, split_rows) for start in range(0, row_count, split_rows))
        return iter_table_splits(name, tables, locator, row_size=row_size, split_size=split_size)

    return OpenedFile(
        name=name,
        size=row_count * row_size,
        columns=tuple(columns.converted | columns.matrix_fields),
        decoder=ArrowDecoder(f"table {id(mapping)}"),
        iter_splits=iter_splits,
        notes=tuple(notes),
        row_count=row_count,
    )


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _convert_values(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "notna"):
        return convert_series(values)
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    try:
        return pa.array(np.asanyarray(values) if hasattr(values, "__array__") else values)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise AuditError(
            f"the column {name!r} must have values of one type, such as numbers or strings ({type(error).__name__})"
        ) from None
