"""The interface of a layout."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol, Self, runtime_checkable

import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import ChunkTables, Format
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.converters.numbers import DecimalMark


class MissingColumnError(AuditError):
    """A required column is absent from the part of the input that has been read so far."""


class Layout(Protocol):
    format: ClassVar[Format]
    # The record type to report for a malformed row. None if the input mixes record types.
    row_type: ClassVar[str | None]

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        """Return the columns to decode, by the keys under which `convert` reads them.

        Raises:
            MissingColumnError: `columns` lacks a required column.
            AuditError: `columns` is ambiguous, or an option does not apply to this layout.
        """

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        """Return sentences for the report about choices that `select_columns` made for the user."""

    def convert(self, reader: ColumnReader, /) -> ChunkTables: ...


@runtime_checkable
class SampledLayout(Layout, Protocol):
    """A layout that depends on the values in the first rows, not only on the column names."""

    def prepare_sampling(self) -> Self:
        """Return a layout that also selects every column that has no role."""

    def refine(self, sample: Mapping[str, pa.Array], columns: Sequence[str], decimal: DecimalMark) -> Self:
        """Return the layout for the whole input, given the `sample` that `prepare_sampling()` selected."""
