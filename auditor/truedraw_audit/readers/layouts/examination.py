"""The layout of an `--examination` file: one row for each position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from truedraw_audit.core.schema import ChunkTables, Format
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.layouts.base import MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import Role, match_roles

COLUMN_NAMES = ("position", "examination")


@dataclass(frozen=True)
class ExaminationLayout:
    format: ClassVar[Format] = "flat"
    row_type: ClassVar[str | None] = "examination"

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        selected = match_roles({name: Role("number", (name,)) for name in COLUMN_NAMES}, columns)
        if len(selected) < len(COLUMN_NAMES):
            raise MissingColumnError("--examination needs the columns position and examination")
        return selected

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        return []

    def convert(self, reader: ColumnReader) -> ChunkTables:
        required = {
            "position": reader.require("position", reader.read_count("position")),
            "examination": reader.require("examination", reader.read_finite("examination")),
        }
        rejected = concat_by_location(reader.build_rejected_tables(self.row_type))
        return ChunkTables(item_values=reader.build_table(required, optional={}), rejected=rejected)
