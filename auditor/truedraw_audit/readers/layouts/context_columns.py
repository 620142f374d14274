"""Reads columns as context fields, in a log or in a reference sample of traffic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.schema import (
    ChunkTables,
    Format,
)
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.converters.arrays import get_valid_mask, set_null, to_mask
from truedraw_audit.readers.converters.objects import KeyValuePairs
from truedraw_audit.readers.layouts.column_mapping import (
    list_remaining_columns,
)

CONTEXT_PREFIX = "context:"


def build_context_column(reader: ColumnReader, record_pairs: KeyValuePairs | None = None) -> dict[str, pa.Array]:
    """Return `{"context": map array}`, or `{}` if there is no entry.

    The entries are `record_pairs` and the columns selected under `CONTEXT_PREFIX`. Where both have a key,
    `record_pairs` takes precedence.
    """
    row_count = len(reader)
    columns = {key.removeprefix(CONTEXT_PREFIX): reader.read_raw(key) for key in reader.list_keys(CONTEXT_PREFIX)}
    if record_pairs is None:
        pairs = KeyValuePairs.from_columns(columns, row_count)
    elif columns:
        for key, values in columns.items():
            pair_mask = to_mask(pc.equal(record_pairs.keys, key)) & get_valid_mask(record_pairs.values)
            overridden_mask = np.zeros(row_count, bool)
            overridden_mask[record_pairs.row_indices[pair_mask]] = True
            columns[key] = set_null(values, overridden_mask)
        pairs = KeyValuePairs.concat([record_pairs, KeyValuePairs.from_columns(columns, row_count)])
    else:
        pairs = record_pairs
    return {"context": pairs.to_map(row_count)} if len(pairs.row_indices) else {}


@dataclass(frozen=True)
class FlatContexts:
    """A `--reference` file, in which every column is a context field."""

    format: ClassVar[Format] = "flat"
    row_type: ClassVar[str | None] = "decision"

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        return {CONTEXT_PREFIX + column: ColumnRef(column, "text") for column in list_remaining_columns(columns, ())}

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        return []

    def convert(self, reader: ColumnReader) -> ChunkTables:
        return ChunkTables(decisions=reader.build_table(build_context_column(reader), optional={}))
