"""The layout of per-item values: a target's scores or a model's predictions per request, or one table for all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import ChunkTables, Format
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.converters.arrays import (
    build_lists,
    get_lengths,
    get_valid_mask,
    match_regex,
    set_null,
    to_floats,
    to_mask,
)
from truedraw_audit.readers.layouts.column_mapping import (
    ITEM,
    POSITION,
    REQUEST,
    SURFACE,
    Role,
    find_matching_columns,
)
from truedraw_audit.readers.layouts.request_copies import LOGGED_SCORES_KEY, read_request_copies, select_request_copies
from truedraw_audit.readers.layouts.side_columns import SideColumns

type Quantity = Literal["score", "prediction", "probability"]

CANDIDATES = Role("ids", ("candidates",))
# In order of precedence, because a table may have both its counts and the probabilities computed from them.
VALUE_NAMES: dict[Quantity, tuple[str, ...]] = {
    "score": ("score",),
    "prediction": ("prediction",),
    "probability": ("probability", "frequency", "count"),
}
_TOTAL_ROW_PATTERN = r"^((Grand |Sub)?Totals?|TOTAL|Sum):?$"


def build_roles(quantity: Quantity) -> dict[str, Role]:
    """Return every role that a file of `quantity` can have."""
    roles = {"request_id": REQUEST, "item": ITEM, quantity: Role("number", VALUE_NAMES[quantity]), "position": POSITION}
    if quantity != "probability":
        roles |= {"candidates": CANDIDATES, f"{quantity}s": Role("numbers", (f"{quantity}s",)), "surface": SURFACE}
    return roles


@dataclass(frozen=True)
class ScoresLayout:
    """One row per request with lists, one row per request and item, or one row per item."""

    quantity: Quantity
    side_columns: SideColumns
    format: ClassVar[Format] = "flat"
    row_type: ClassVar[str | None] = "scores"

    @property
    def _list_key(self) -> str:
        return f"{self.quantity}s"

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        roles = build_roles(self.quantity)

        def has_role(key: str) -> bool:
            return bool(self.side_columns.match_roles({key: roles[key]}, columns))

        if self.quantity == "probability" and has_role("request_id"):
            raise AuditError("a table is the same for every request, but this has a request_id; use it as scores")
        if self.quantity != "probability" and has_role("candidates"):
            required_keys = ["request_id", "candidates", self._list_key]
        elif self.quantity == "score" or has_role("request_id"):
            required_keys = ["request_id", "item", self.quantity]
        else:
            required_keys = ["item", self.quantity]
        roles[self.quantity] = self._select_value_role(columns)
        required = {key: roles[key] for key in required_keys}
        optional_key = "surface" if "request_id" in required else "position"
        selected = self.side_columns.match_roles(required | {optional_key: roles[optional_key]}, columns)
        self.side_columns.require_roles(required, selected, columns)
        if self.quantity == "score":
            return selected | select_request_copies(columns, has_lists="candidates" in selected)
        return selected

    def _select_value_role(self, columns: Sequence[str]) -> Role:
        for name in VALUE_NAMES[self.quantity]:
            role = Role("number", (name,))
            if find_matching_columns(role, columns):
                return role
        return Role("number", VALUE_NAMES[self.quantity])

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        return []

    def convert(self, reader: ColumnReader) -> ChunkTables:
        if "request_id" not in reader:
            item_values = self._read_item_values(reader)
            rejected = concat_by_location(reader.build_rejected_tables("scores"))
            return ChunkTables(item_values=item_values, rejected=rejected)
        required = {"request_id": reader.require("request_id", reader.read_id("request_id"))}
        optional = {"surface": reader.read_id("surface")} | read_request_copies(reader)
        if "candidates" in reader:
            scores = reader.build_table(required | self._read_list_columns(reader), optional)
        else:
            item_rows = reader.build_table(required | self._read_scalar_columns(reader), optional)
            scores = _group_consecutive_rows(item_rows) if item_rows else None
        return ChunkTables(scores=scores, rejected=concat_by_location(reader.build_rejected_tables("scores")))

    def _read_item_values(self, reader: ColumnReader) -> pa.Table | None:
        required = {
            "item": reader.require("item", reader.read_id("item")),
            "value": reader.require(self.quantity, reader.read_finite(self.quantity)),
        }
        if not reader.value_format.has_null:
            # Read as an item, a spreadsheet's total row would take half of the table's probability mass.
            reader.reject(match_regex(required["item"], _TOTAL_ROW_PATTERN), "a row of totals")
        return reader.build_table(required, optional={"position": reader.read_position()})

    def _read_list_columns(self, reader: ColumnReader) -> dict[str, pa.Array]:
        candidates = reader.require("candidates", reader.read_id_list("candidates"))
        values = reader.require(self._list_key, reader.read_number_list(self._list_key))
        lengths = get_lengths(values)
        reader.reject(get_lengths(candidates) != lengths, f"candidates and {self._list_key} differ in length")
        return {"candidates": candidates, "values": build_lists(lengths, _set_ineligible_null(values.flatten()))}

    def _read_scalar_columns(self, reader: ColumnReader) -> dict[str, pa.Array]:
        items = reader.require("item", reader.read_label("item"))
        values = reader.read_number(self.quantity)
        if values.null_count:
            # Only an explicit null marks an ineligible item. An empty cell or "n/a" becomes NaN, which is reported.
            missing_mask = ~get_valid_mask(values)
            if reader.value_format.has_null:
                missing_mask &= get_valid_mask(reader.read_raw(self.quantity))
            values = pc.if_else(missing_mask, np.nan, values)
        return {"candidates": items, "values": _set_ineligible_null(values)}


def _set_ineligible_null(values: pa.Array) -> pa.Array:
    return set_null(values, to_floats(values) == -np.inf)


def _group_consecutive_rows(table: pa.Table) -> pa.Table:
    """Merge consecutive rows with the same request id and surface into one row of lists."""
    start_mask = np.zeros(len(table), bool)
    start_mask[0] = True
    for name in {"request_id", "surface"} & set(table.column_names):
        keys = table[name].combine_chunks().fill_null("")
        start_mask[1:] |= to_mask(pc.not_equal(keys[1:], keys[:-1]))
    start_indices = np.flatnonzero(start_mask)
    lengths = np.diff(start_indices, append=len(table))
    list_names = [name for name in ("candidates", "values", LOGGED_SCORES_KEY) if name in table.column_names]
    grouped = table.drop_columns(list_names).take(start_indices)
    for name in list_names:
        grouped = grouped.append_column(name, build_lists(lengths, table[name].combine_chunks()))
    return grouped
