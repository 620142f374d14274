"""The layout of a flat log, with one row per impression or per request."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import RaggedArray
from truedraw_audit.core.column_hints import SAMPLING_NAMES, WEIGHT_NAMES, match_name
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import (
    COLUMN_PREFIX,
    UNMAPPED_NUMBER_PREFIX,
    UNMAPPED_TEXT_PREFIX,
    ChunkTables,
    Format,
    get_slate_reward_column,
)
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.converters.arrays import build_singleton_lists, set_null, to_floats
from truedraw_audit.readers.converters.numbers import DecimalMark
from truedraw_audit.readers.layouts import unmapped_columns
from truedraw_audit.readers.layouts.base import MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import (
    MAX_COLUMNS,
    describe_columns,
    find_matching_columns,
    list_remaining_columns,
    normalize_column_name,
    resolve_column,
)
from truedraw_audit.readers.layouts.context_columns import CONTEXT_PREFIX, build_context_column
from truedraw_audit.readers.layouts.flat_roles import FALLBACK_ROLES, get_overridden_roles, resolve_roles
from truedraw_audit.readers.layouts.metric_columns import read_rewards, select_metric_columns
from truedraw_audit.readers.layouts.parallel_lists import expand_slots, find_list_keys, has_list_names

# Each required role, with the alternative that its error message offers.
_REQUIRED_ROLES = {
    "item": "",
    "propensity": ", or if none was logged see --propensities counts",
    "reward": ", or pass a file of rewards with --rewards",
}
# These roles depend on the drawn item or on its outcome, so filtering or segmenting by them biases an estimate.
_POST_DRAW_ROLES = ("item", "propensity", "reward", "sample_weight", "sample_rate", "count", "slate_reward")
_MIN_SAMPLE_RATE = 1e-30


@dataclass(frozen=True)
class FlatLog:
    """A log with one row per impression, or with one row per request and parallel lists."""

    projection: Projection
    # The keys of the columns that hold one value per slot. Empty if each row is one impression.
    list_keys: frozenset[str] = frozenset()
    # The columns that later passes test for a role. None selects every unmapped column, for sampling.
    unmapped_keys: tuple[str, ...] | None = ()
    # From role to column name, as inferred from the whole log.
    inferred_columns: Mapping[str, str] = field(default_factory=dict)
    format: ClassVar[Format] = "flat"
    row_type: ClassVar[str | None] = "decision"

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        roles = resolve_roles(columns, self.projection, self.inferred_columns)
        overridden_roles = get_overridden_roles(self.projection)
        selected = {role: reference for role, reference in roles.items() if role not in overridden_roles}
        for role, alternative in _REQUIRED_ROLES.items():
            if role not in selected and role not in overridden_roles:
                raise MissingColumnError(
                    f"no {role} column; name it with --column {role}=NAME{alternative}; {describe_columns(columns)}"
                )
        post_draw_columns = {role: roles[role] for role in _POST_DRAW_ROLES if role in roles}
        metric_columns = select_metric_columns(self.projection, columns, roles)
        selected |= metric_columns
        post_draw_columns |= metric_columns
        for name in self.projection.target_columns:
            reference = resolve_column(name, "number", columns, purpose="of target probabilities")
            selected[COLUMN_PREFIX + name] = reference
            post_draw_columns["target probability"] = reference
        for name in self.projection.fields:
            reference = resolve_column(name, "id", columns, purpose="to filter, segment or model by")
            selected[CONTEXT_PREFIX + name] = reference
            for role, post_draw in post_draw_columns.items():
                if (reference.column, reference.path) == (post_draw.column, post_draw.path):
                    raise AuditError(
                        f"{name!r} is the {role.partition(':')[0]} column, and selecting on the draw or its outcome "
                        "biases the estimate; use a column that was known before the draw"
                    )
        for key in self.list_keys & selected.keys():
            selected[key] = replace(selected[key], kind="ids")
        if self.projection.whole_context:
            used_columns = {reference.column for reference in (*roles.values(), *selected.values())}
            for column in list_remaining_columns(columns, used_columns):
                selected[CONTEXT_PREFIX + column] = ColumnRef(column, "text")
        used_columns = {reference.column for reference in (*roles.values(), *post_draw_columns.values())}
        return selected | self._select_unmapped_columns([column for column in columns if column not in used_columns])

    def _select_unmapped_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        names = [name for name, count in Counter(columns[:MAX_COLUMNS]).items() if count == 1]
        if self.unmapped_keys is None:
            return unmapped_columns.build_references(UNMAPPED_TEXT_PREFIX + name for name in names)
        # A JSON log may write a weight only where it is not 1, and so not in the sampled rows.
        weight_names = [name for name in names if match_name(SAMPLING_NAMES, name) or match_name(WEIGHT_NAMES, name)]
        keys = [*self.unmapped_keys, *(UNMAPPED_NUMBER_PREFIX + name for name in weight_names)]
        references = unmapped_columns.build_references(keys)
        return {key: reference for key, reference in references.items() if reference.column in names}

    def prepare_sampling(self) -> Self:
        return replace(self, unmapped_keys=None)

    def refine(self, sample: Mapping[str, pa.Array], columns: Sequence[str], decimal: DecimalMark) -> Self:
        has_item_option = any(normalize_column_name(role) == "item" for role in self.projection.columns)
        return replace(
            self,
            list_keys=find_list_keys(sample, requires_lists=has_list_names(columns) and not has_item_option),
            unmapped_keys=unmapped_columns.select_log_columns(sample, decimal),
        )

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        roles = resolve_roles(columns, self.projection, self.inferred_columns)
        overridden_roles = get_overridden_roles(self.projection)
        metric_columns = select_metric_columns(self.projection, columns, roles).values()
        notes = [
            f"The log's {role} column, {roles[role].column!r}, was not read: {option} replaces it."
            for role, option in overridden_roles.items()
            if role in roles and roles[role] not in metric_columns
        ]
        for key, role in FALLBACK_ROLES.items():
            if key in roles and find_matching_columns(role, [roles[key].column]):
                notes.append(f"The column {roles[key].column!r} was read as {key}.")
        if self.list_keys:
            notes.append("Each row of lists was read as one row per slot.")
            if "request_id" not in roles:
                notes.append("With no request_id column, the slots of one request are treated as independent.")
        return notes

    def convert(self, reader: ColumnReader) -> ChunkTables:
        if "count" not in reader:
            return self._convert_rows(reader)
        counts = reader.require("count", reader.read_count("count"))
        return replace(self._convert_rows(reader), counts=pa.table({"location": reader.locations, "count": counts}))

    def _convert_rows(self, reader: ColumnReader) -> ChunkTables:
        if not self.list_keys:
            return self._convert_impressions(reader)
        tables = self._convert_impressions(expand_slots(reader, self.list_keys))
        rejected_fields = reader.read_rejected_fields(partial(_read_filter_fields, has_position=False))
        return replace(
            tables,
            rejected=concat_by_location([tables.rejected, *reader.build_rejected_tables("decision")]),
            rejected_fields=concat_by_location([tables.rejected_fields, rejected_fields]),
        )

    def _convert_impressions(self, reader: ColumnReader) -> ChunkTables:
        rewards = read_rewards(reader, self.projection)
        unreadable_decisions = None
        if not reader.valid_mask.all():
            unreadable_decisions = self._read_decisions(reader.select_rows(~reader.valid_mask), rewards={})
        return ChunkTables(
            decisions=self._read_decisions(reader, rewards),
            rejected=concat_by_location(reader.build_rejected_tables("decision", next(iter(rewards.values()), None))),
            rejected_fields=reader.read_rejected_fields(_read_filter_fields),
            unreadable_decisions=unreadable_decisions,
        )

    def _read_decisions(self, reader: ColumnReader, rewards: Mapping[str, pa.Array]) -> pa.Table | None:
        required = {"items": build_singleton_lists(reader.require("item", reader.read_label("item")))}
        if self.projection.propensities:
            required["propensities"] = build_singleton_lists(reader.read_number("propensity"))
        required |= {name: build_singleton_lists(values) for name, values in rewards.items()}
        for name in self.projection.target_columns:
            required[COLUMN_PREFIX + name] = reader.read_number(COLUMN_PREFIX + name)
        optional = {
            "request_id": reader.read_id("request_id"),
            "surface": reader.read_label("surface"),
            "n_eligible": reader.read_count("n_eligible"),
            "sample_weight": _read_sample_weights(reader),
            **self._read_slate_columns(reader, list(rewards)),
            **_read_filter_fields(reader),
            **unmapped_columns.read_unmapped_columns(reader),
        }
        return reader.build_table(required, optional)

    def _read_slate_columns(self, reader: ColumnReader, reward_columns: Sequence[str]) -> dict[str, pa.Array]:
        slate_keys = map(get_slate_reward_column, reward_columns)
        columns = {key: reader.read_finite(key) for key in slate_keys if key in reader}
        if "pinned" in reader:
            pinned_mask = to_floats(reader.read_finite("pinned", allow_booleans=True)) > 0
            columns["pinned"] = RaggedArray(pinned_mask.astype(int), np.zeros(pinned_mask.sum(), np.int64)).to_arrow()
        return columns


def _read_filter_fields(reader: ColumnReader, *, has_position: bool = True) -> dict[str, pa.Array]:
    """Read the fields that `--where`, `--since` and `--until` can select by."""
    fields = {
        "user_id": reader.read_id("user_id"),
        "model_version": reader.read_label("model_version"),
        "timestamp": reader.read_time("timestamp"),
    }
    if has_position:
        fields["position"] = reader.read_position()
    return fields | build_context_column(reader)


def _read_sample_weights(reader: ColumnReader) -> pa.Array:
    if "sample_rate" not in reader:
        return reader.read_sample_weight()
    rates = reader.read_finite("sample_rate")
    values = to_floats(rates)
    reader.reject((values < _MIN_SAMPLE_RATE) | (values > 1), "sample_rate is not above 0 and at most 1")
    return pc.divide(1.0, set_null(rates, values < _MIN_SAMPLE_RATE))
