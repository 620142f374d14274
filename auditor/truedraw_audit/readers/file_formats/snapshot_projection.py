"""Applies a table's current schema and deletion vector to the rows of one data file."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from truedraw_audit.readers.converters.arrays import (
    build_lists,
    get_lengths,
    get_valid_mask,
    is_list,
    normalize_layout,
    to_mask,
)
from truedraw_audit.readers.file_formats.arrow import KEEP_COLUMN
from truedraw_audit.readers.files import SnapshotEntry, TableColumn


def list_physical_names(entry: SnapshotEntry, names: Sequence[str], schema: pa.Schema) -> list[str]:
    """Return the names in the file's `schema` of those table columns in `names` that the file has."""
    matches = (_find_physical_name(column, schema) for column in entry.columns if column.name in names)
    return [name for name in matches if name is not None]


def project_table(entry: SnapshotEntry, names: Sequence[str], table: pa.Table, row_offset: int) -> pa.Table:
    """Return the table columns in `names`, and `KEEP_COLUMN` if the file has deleted rows.

    Args:
        entry: The file's entry in the table's log.
        names: Column names in the table's current schema. One that was added after the file was written is null.
        table: Consecutive rows of the file, with physical column names.
        row_offset: The number of rows in the file before `table`.
    """
    columns = {}
    for column in entry.columns:
        if column.name in names:
            physical_name = _find_physical_name(column, table.schema)
            values = pa.nulls(len(table)) if physical_name is None else table[physical_name]
            columns[column.name] = _rename_members(normalize_layout(values), column) if column.members else values
    if entry.keep_mask is not None:
        keep_mask = np.ones(len(table), bool)
        stored_mask = to_mask(entry.keep_mask[row_offset : row_offset + len(table)])
        keep_mask[: len(stored_mask)] = stored_mask
        columns[KEEP_COLUMN] = pa.array(keep_mask)
    return pa.table(columns) if columns else table


def _find_physical_name(column: TableColumn, fields: Iterable[pa.Field]) -> str | None:
    for field in fields:
        field_id = (field.metadata or {}).get(b"PARQUET:field_id")
        if column.field_id is not None and field_id is not None:
            is_match = int(field_id) == column.field_id
        else:
            # Delta's column names are case-insensitive.
            is_match = field.name.casefold() == column.physical_name.casefold()
        if is_match:
            return str(field.name)
    return None


def _rename_members(values: pa.Array, column: TableColumn) -> pa.Array:
    if is_list(values):
        return build_lists(get_lengths(values), _rename_members(values.flatten(), column), ~get_valid_mask(values))
    if not pa.types.is_struct(values.type):
        return values
    members = []
    for member in column.members:
        physical_name = _find_physical_name(member, values.type)
        member_values = pa.nulls(len(values), pa.string()) if physical_name is None else values.field(physical_name)
        members.append(_rename_members(member_values, member) if member.members else member_values)
    return pa.StructArray.from_arrays(members, [member.name for member in column.members], mask=values.is_null())
