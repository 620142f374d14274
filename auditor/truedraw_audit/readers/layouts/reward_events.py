"""Reward events, from a flat `--rewards` file or from native records."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.column_hints import MAX_LEVEL_COUNT, POSITION_NAMES, match_name
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import UNMAPPED_TEXT_PREFIX, ChunkTables, Format
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.converters.arrays import get_valid_mask, match_regex, to_floats
from truedraw_audit.readers.converters.ids import convert_to_text
from truedraw_audit.readers.converters.numbers import DecimalMark
from truedraw_audit.readers.layouts import unmapped_columns
from truedraw_audit.readers.layouts.column_mapping import REQUEST, SURFACE, TIMESTAMP, Role, list_remaining_columns
from truedraw_audit.readers.layouts.side_columns import SideColumns

REWARD_ROLES = {
    "request_id": REQUEST,
    "value": Role("number", ("value", "reward", "click", "clicked")),
    "item": Role("id", ("item", "item_id")),
    "name": Role("id", ("name",)),
    "timestamp": TIMESTAMP,
    "event_id": Role("id", ("event_id",)),
    "surface": SURFACE,
}
_EVENT_TYPE_NAMES = re.compile(r"event|(event|action|interaction|activity|reward)(type|name)")
_EVENT_TYPE_PATTERN = (
    r"(?i)click|\btap\b|(^|[^a-z]|page)view|impression|purchase|\bbuy|\border|cart"
    r"|conver(t|sion)|dismiss|\b(dis)?like|\bskip|\bplay\b"
)
_ID_NAME_PATTERN = re.compile(r"(?i:(.*[\W_])?(u?id|key))|.*[a-z](Id|ID)")
# The events of one request may arrive on different days, so such a column or partition is no event type.
_DATE_NAMES = re.compile(r"day|(event)?date|dt|ds|year|month|hour")
# Epoch timestamps since 1973 are larger than any plausible reward.
_MIN_EPOCH_VALUE = 1e8


def read_reward_events(reader: ColumnReader, *, has_value: bool = True) -> ChunkTables:
    """Read the rows of `reader` as reward events. Unless `has_value`, each has the value 1."""
    if has_value:
        values = reader.require("value", reader.read_finite("value", allow_booleans=True))
    else:
        values = pa.array(np.ones(len(reader)))
    required = {"request_id": reader.require("request_id", reader.read_id("request_id")), "value": values}
    optional = {key: reader.read_label(key) for key in ("surface", "producer", "name")}
    optional |= {key: reader.read_id(key) for key in ("item", "event_id")}
    optional |= {"timestamp": reader.read_time("timestamp"), "seq": reader.read_count("seq")}
    optional |= unmapped_columns.read_unmapped_columns(reader)
    return ChunkTables(
        rewards=reader.build_table(required, optional),
        rejected=concat_by_location(reader.build_rejected_tables("reward", values)),
        unreadable_rewards=reader.read_rejected_fields(_read_join_fields),
    )


def _read_join_fields(reader: ColumnReader) -> dict[str, pa.Array]:
    ids = {"request_id": reader.require("request_id", reader.read_id("request_id")), "item": reader.read_id("item")}
    return ids | {key: reader.read_label(key) for key in ("surface", "name")}


@dataclass(frozen=True)
class FlatRewards:
    """A `--rewards` file with one row per event."""

    side_columns: SideColumns
    # A column that holds event types although it is not called `name`.
    event_type_column: str | None = None
    # The columns that the scan tests for event types. None selects every unmapped column, for sampling.
    unmapped_keys: tuple[str, ...] | None = ()
    format: ClassVar[Format] = "flat"
    row_type: ClassVar[str | None] = "reward"

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        selected = self.side_columns.match_roles(REWARD_ROLES, columns)
        self.side_columns.require_roles({"request_id": REQUEST}, selected, columns)
        if self.event_type_column:
            selected["name"] = ColumnRef(self.event_type_column, "id")
        unmapped_keys = self.unmapped_keys
        if unmapped_keys is None:
            used_columns = {reference.column for reference in selected.values()}
            unmapped_keys = tuple(UNMAPPED_TEXT_PREFIX + name for name in list_remaining_columns(columns, used_columns))
        return selected | unmapped_columns.build_references(unmapped_keys)

    def prepare_sampling(self) -> Self:
        return replace(self, unmapped_keys=None)

    def refine(self, sample: Mapping[str, pa.Array], columns: Sequence[str], decimal: DecimalMark) -> Self:
        scalars = unmapped_columns.get_scalar_samples(sample)
        scalars = {name: values for name, values in scalars.items() if not match_name(POSITION_NAMES, name)}
        levels = {name: convert_to_text(values).values.unique() for name, values in scalars.items()}
        levels = {name: values for name, values in levels.items() if 0 < len(values) <= MAX_LEVEL_COUNT}
        if "name" in self.side_columns.explicit_names:
            levels = {}
        event_type_column = None if "name" in sample else _find_event_type_column(levels)
        if "value" not in sample and "value" not in self.side_columns.explicit_names:
            for name, values in scalars.items():
                if name != event_type_column and _could_be_value(name, values, decimal):
                    raise AuditError(
                        f"no value column, and the column {name!r} could be one; pass --column rewards.value={name} "
                        "to use it, or --column rewards.value= to count each row as 1"
                    )
        keys = [
            UNMAPPED_TEXT_PREFIX + name
            for name in levels
            if name != event_type_column and not match_name(_DATE_NAMES, name)
        ]
        return replace(
            self, event_type_column=event_type_column, unmapped_keys=tuple(keys[: unmapped_columns.MAX_TESTED_COLUMNS])
        )

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        notes = []
        if "value" not in self.select_columns(columns):
            notes.append("The rewards file has no value column, so each row counts as 1.")
        if self.event_type_column:
            notes.append(f"The rewards file's column {self.event_type_column!r} was read as the reward name.")
        return notes

    def convert(self, reader: ColumnReader) -> ChunkTables:
        organic_mask = ~get_valid_mask(reader.read_id("request_id")) & reader.valid_mask
        tables = read_reward_events(reader.select_rows(~organic_mask), has_value="value" in reader)
        skipped = {"organic reward events, which have no request id": int(organic_mask.sum())}
        return replace(tables, skipped=skipped if organic_mask.any() else {}, is_side_file=True)


def _find_event_type_column(levels: Mapping[str, pa.Array]) -> str | None:
    """Return the column with the most distinct values among those whose name or values denote event types."""
    candidates = [
        name
        for name, values in levels.items()
        if match_name(_EVENT_TYPE_NAMES, name) or match_regex(values, _EVENT_TYPE_PATTERN).mean() > 0.5
    ]
    return max(candidates, key=lambda name: (match_name(_EVENT_TYPE_NAMES, name), len(levels[name])), default=None)


def _could_be_value(name: str, values: pa.Array, decimal: DecimalMark) -> bool:
    if _ID_NAME_PATTERN.fullmatch(name):
        return False
    numbers = unmapped_columns.parse_sampled_numbers(values, decimal, allow_booleans=True)
    return numbers is not None and len(numbers) > 0 and bool(np.median(to_floats(numbers)) < _MIN_EPOCH_VALUE)
