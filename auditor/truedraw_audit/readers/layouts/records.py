"""The layout of truedraw's native records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import GROUP_LIMITS, ChunkTables, Format
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.converters.arrays import (
    Integers,
    build_lists,
    decode_dictionary,
    get_lengths,
    get_valid_mask,
    match_regex,
    reduce_any_by_list,
    set_null,
    to_floats,
    to_mask,
)
from truedraw_audit.readers.converters.ids import convert_seeds
from truedraw_audit.readers.converters.json import Kind, parse_objects
from truedraw_audit.readers.converters.numbers import convert_counts
from truedraw_audit.readers.converters.objects import JSON_NULL_PATTERN, KeyValuePairs, parse_key_value_pairs
from truedraw_audit.readers.layouts.column_mapping import ITEM, find_matching_columns, normalize_column_name
from truedraw_audit.readers.layouts.context_columns import CONTEXT_PREFIX, build_context_column
from truedraw_audit.readers.layouts.diversity_fields import DIVERSITY_VERSION, read_diversity_rules
from truedraw_audit.readers.layouts.record_fields import assemble_flattened_objects, convert_policies, match_fields
from truedraw_audit.readers.layouts.reward_events import read_reward_events

type RecordSubset = Literal["rewards", "contexts"] | None

# The type of the row that `truedraw compact` leaves for an erased record. Its `name` is the original type.
ERASED_TYPE = "erased"
_INVALID_CONTEXT_REASON = "context is not an object"
_RECORD_TYPES = ("decision", "reward", "served", "close")

_HEADER_FIELDS: dict[str, Kind] = {"v": "text", "type": "text"}
_REWARD_FIELDS: dict[str, Kind] = {
    **_HEADER_FIELDS,
    **dict.fromkeys(("request_id", "surface", "producer", "name", "item", "event_id"), "id"),
    **dict.fromkeys(("seq", "value", "counts"), "text"),
    "timestamp": "time",
}
FIELD_KINDS: dict[str, Kind] = {
    **_REWARD_FIELDS,
    **dict.fromkeys(("user_id", "model_version"), "id"),
    **dict.fromkeys(("policy", "n_eligible", "slots", "pinned", "draw", "seed", "sample_weight"), "text"),
    **dict.fromkeys(("context", "features", *GROUP_LIMITS), "text"),
    **dict.fromkeys(("items", "candidates", "groups"), "ids"),
    **dict.fromkeys(("propensities", "scores"), "numbers"),
}
_FIELDS_BY_SUBSET: dict[RecordSubset, dict[str, Kind]] = {
    "rewards": _REWARD_FIELDS,
    "contexts": {**_HEADER_FIELDS, "context": "text"},
    None: FIELD_KINDS,
}
FIELD_NAMES = tuple(FIELD_KINDS)


def is_native_layout(columns: Sequence[str]) -> bool:
    names = set(map(normalize_column_name, columns))
    if {"items", "propensities"} <= names:
        # Without a version or a type, or with its rewards in the row, it is a flat log of slates.
        return "v" in names or ("type" in names and "rewards" not in names)
    return {"v", "type"} <= names and ("value" in names or not find_matching_columns(ITEM, columns))


def reject_flat_options(projection: Projection, log_description: str) -> None:
    """Raise `AuditError` if `projection` has an option that only a flat log supports."""
    if projection.columns and not projection.has_side_files:
        raise AuditError(f"--column applies to flat logs, and this is {log_description}; remove the option")
    if projection.target_columns:
        raise AuditError(
            f"a column target needs a flat log, and this is {log_description}; give the target a scores file"
        )


@dataclass(frozen=True)
class NativeLayout:
    """Decision, reward, served and close records, as the SDK writes them."""

    projection: Projection
    # Restricts reading to the reward records, or to the decisions' contexts.
    subset: RecordSubset = None
    # The keys of partition directories, such as `day` in day=2027-01-04. They become context fields.
    partition_columns: tuple[str, ...] = ()
    # False for rows in which no decision is selected. They are then read as lean records.
    reads_candidates: bool = True
    format: ClassVar[Format] = "records"
    row_type: ClassVar[str | None] = None

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        reject_flat_options(self.projection, "a log of truedraw records")
        kinds = dict(_FIELDS_BY_SUBSET[self.subset])
        if not self.projection.features:
            kinds.pop("features", None)
        if not self.projection.propensities:
            kinds.pop("propensities", None)
        if not self.reads_candidates:
            kinds = {name: kind for name, kind in kinds.items() if name not in ("candidates", "scores", "features")}
        selected = match_fields(kinds, columns)
        for name in self.partition_columns:
            if name.lower() not in FIELD_KINDS:
                selected[CONTEXT_PREFIX + name] = ColumnRef(name, "text")
        return selected

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        return []

    def convert(self, reader: ColumnReader) -> ChunkTables:
        reader = assemble_flattened_objects(reader)
        validate_versions(reader)
        types = reader.require("type", reader.read_id("type"))
        type_codes = pc.index_in(types, pa.array(_RECORD_TYPES)).fill_null(-1).to_numpy()
        decisions, rewards, served, closes = (
            reader.select_rows(reader.valid_mask & (type_codes == code)) for code in range(len(_RECORD_TYPES))
        )
        erased = reader.select_rows(reader.valid_mask & to_mask(pc.equal(types, ERASED_TYPE)))
        unknown_count = int((reader.valid_mask & (type_codes < 0)).sum()) - len(erased)
        untyped_mask = (type_codes < 0) | (type_codes == _RECORD_TYPES.index("close"))
        rejected = reader.build_rejected_tables(set_null(types, untyped_mask))

        tables: dict[str, pa.Table | None] = {}
        if len(decisions) and self.subset is None:
            tables["decisions"] = self._read_decisions(decisions)
            tables["rejected_fields"] = decisions.read_rejected_fields(self._read_filter_fields)
        if len(decisions) and self.subset == "contexts":
            tables["decisions"] = decisions.build_table(required={}, optional=_read_whole_context(decisions))
        if len(served) and self.subset is None:
            tables["served"] = served.build_table(_read_slate(served), _read_event_metadata(served))
        if len(rewards) and self.subset != "contexts":
            events = read_reward_events(rewards)
            tables["rewards"] = events.rewards
            tables["unreadable_rewards"] = events.unreadable_rewards
            rejected.append(events.rejected)
        if len(closes) and self.subset != "contexts":
            tables["closes"] = _read_closes(closes, counted_type="reward" if self.subset else None)
        if len(erased) and self.subset != "contexts":
            tables["erased"] = _read_erased(erased, counted_type="reward" if self.subset else None)
        rejected += decisions.build_rejected_tables("decision")
        rejected += served.build_rejected_tables("served")
        rejected += closes.build_rejected_tables(None)
        skipped = {"records of an unknown type": unknown_count} if unknown_count else {}
        return ChunkTables(
            **tables,
            rejected=concat_by_location(rejected),
            skipped=skipped,
            line_counts={},
            is_side_file=self.subset is not None,
        )

    def _read_decisions(self, reader: ColumnReader) -> pa.Table | None:
        required = _read_slate(reader)
        slot_counts = get_lengths(required["items"])
        if self.projection.propensities:
            required["propensities"] = _read_propensities(reader, slot_counts)
        optional = {
            **self._read_filter_fields(reader),
            **_read_candidates(reader, slot_counts),
            **{key: reader.read_count(key) for key in ("n_eligible", "slots", "draw")},
            "pinned": reader.read_count_list("pinned"),
            "seed": reader.read_converted("seed", convert_seeds, "hexadecimal", pa.uint64()),
            "sample_weight": reader.read_sample_weight(),
            "features": decode_dictionary(reader.read_object_text("features")),
        }
        return reader.build_table(required, optional | read_diversity_rules(reader, optional["candidates"]))

    def _read_filter_fields(self, reader: ColumnReader) -> dict[str, pa.Array]:
        """Read the fields that `--where`, `--since` and `--until` can select by."""
        return {
            **_read_event_metadata(reader),
            "user_id": reader.read_id("user_id"),
            "model_version": reader.read_label("model_version"),
            "policy": reader.read_converted("policy", convert_policies, "an object with a kind", pa.string()),
            **self._read_context(reader),
        }

    def _read_context(self, reader: ColumnReader) -> dict[str, pa.Array]:
        columns = self._read_context_fields(reader)
        if self.projection.features:
            columns["context_json"] = decode_dictionary(reader.read_object_text("context"))
        return columns

    def _read_context_fields(self, reader: ColumnReader) -> dict[str, pa.Array]:
        if (self.projection.features or self.projection.whole_context) and not self.projection.context_as_json:
            return _read_whole_context(reader)
        texts = decode_dictionary(reader.read_raw("context"))
        if not pa.types.is_string(texts.type):
            return _read_whole_context(reader)
        # Only the requested fields are parsed: parsing every field of a wide context would dominate the audit's time.
        object_mask = to_mask(pc.starts_with(texts, "{"))
        if not object_mask.all():
            object_mask = match_regex(texts, r"^\s*\{")
            non_null_mask = get_valid_mask(texts) & ~match_regex(texts, JSON_NULL_PATTERN)
            reader.reject(non_null_mask & ~object_mask, _INVALID_CONTEXT_REASON)
        texts = set_null(texts, ~object_mask)
        columns = {}
        if self.projection.fields:
            fields = parse_objects(texts, dict.fromkeys(self.projection.fields, "text")).fields
            columns = {key: field.values for key, field in fields.items()}
        return build_context_column(reader, KeyValuePairs.from_columns(columns, len(reader))) | {"context_json": texts}


def validate_versions(reader: ColumnReader) -> None:
    """Reject the records with an invalid `v`, and raise `LocatedError` for one that is newer than this release."""
    versions = to_floats(reader.require("v", reader.read_count("v")))
    reader.abort_if(
        versions > DIVERSITY_VERSION,
        f"a record of a newer version than {DIVERSITY_VERSION}; upgrade truedraw to read it",
    )
    reader.reject(versions < 1, "v is not a version")


def _read_erased(reader: ColumnReader, counted_type: str | None) -> pa.Table | None:
    """Return the erased records, or only those of `counted_type` if it is given."""
    # An erased line that was not a record has no `name`.
    record_types = reader.read_id("name")
    counted_mask = to_mask(pc.is_in(record_types, pa.array([counted_type] if counted_type else _RECORD_TYPES)))
    reader = reader.select_rows(counted_mask)
    return reader.build_table({"type": record_types.filter(counted_mask)}, _read_event_metadata(reader))


def _read_slate(reader: ColumnReader) -> dict[str, pa.Array]:
    return {
        "request_id": reader.require("request_id", reader.read_id("request_id")),
        "items": reader.require("items", reader.read_id_list("items")),
    }


def _read_event_metadata(reader: ColumnReader) -> dict[str, pa.Array]:
    return {
        "surface": reader.read_label("surface"),
        "timestamp": reader.read_time("timestamp"),
        "producer": reader.read_label("producer"),
        "seq": reader.read_count("seq"),
    }


def _read_propensities(reader: ColumnReader, slot_counts: Integers) -> pa.Array:
    """Return lists of length `slot_counts`. A null list becomes a list of null propensities."""
    propensities = reader.read_number_list("propensities")
    aligned_mask = get_lengths(propensities) == slot_counts
    reader.reject(get_valid_mask(propensities) & ~aligned_mask, "items and propensities differ in length")
    if not propensities.null_count:
        return propensities
    present_mask = np.repeat(aligned_mask, slot_counts)
    element_indices = pa.array(present_mask.cumsum() - 1, mask=~present_mask)
    return build_lists(slot_counts, propensities.filter(aligned_mask).flatten().take(element_indices))


def _read_candidates(reader: ColumnReader, slot_counts: Integers) -> dict[str, pa.Array]:
    candidates = reader.read_id_list("candidates")
    scores = reader.read_number_list("scores")
    lengths = get_lengths(scores)
    misaligned_mask = get_lengths(candidates) != lengths
    reader.reject(misaligned_mask & (lengths > 0), "candidates and scores differ in length")
    elements = scores.flatten()
    if not pc.all(pc.is_finite(elements), min_count=0).as_py():
        values = to_floats(elements)
        invalid_element_mask = get_valid_mask(elements) & ~(values < np.inf)
        reader.reject(reduce_any_by_list(lengths, invalid_element_mask), "a score is NaN or infinite")
        scores = build_lists(lengths, set_null(elements, values == -np.inf), ~get_valid_mask(scores))
    # A record with no scores is lean, even if it has candidates. Warehouses export null lists as empty lists.
    has_candidates = get_valid_mask(candidates)
    has_scores = get_valid_mask(scores)
    lean_mask = (lengths == 0) & (~has_candidates | ~has_scores | (slot_counts > 0) | misaligned_mask)
    if (lean_mask & (has_candidates | has_scores)).any():
        candidates = set_null(candidates, lean_mask)
        scores = set_null(scores, lean_mask)
    return {"candidates": candidates, "scores": scores}


def _read_whole_context(reader: ColumnReader) -> dict[str, pa.Array]:
    pairs, invalid_mask = parse_key_value_pairs(reader.read_raw("context"))
    reader.reject(invalid_mask, _INVALID_CONTEXT_REASON)
    return build_context_column(reader, pairs)


def _read_closes(reader: ColumnReader, counted_type: str | None) -> pa.Table | None:
    """Return one row per entry of `counts`, or only the entries for `counted_type` if it is given."""
    producers = reader.require("producer", reader.read_id("producer"))
    surfaces = reader.read_id("surface")
    # From a copy of the reader, because the totals are valid without a valid timestamp.
    timestamps = reader.select_rows(np.ones(len(reader), bool)).read_time("timestamp")
    pairs, invalid_mask = parse_key_value_pairs(reader.require("counts", reader.read_raw("counts")))
    pairs = pairs.filter(get_valid_mask(pairs.values))
    totals, invalid_total_mask = convert_counts(pairs.values)
    invalid_mask[pairs.row_indices[invalid_total_mask | ~get_valid_mask(totals)]] = True
    reader.reject(invalid_mask, "counts is not an object of non-negative integers")
    record_types = pc.utf8_lower(pairs.keys)
    # Records of an unknown type are skipped, so their total would read as a loss.
    counted_types = pa.array([counted_type] if counted_type else _RECORD_TYPES)
    keep_mask = reader.valid_mask[pairs.row_indices] & to_mask(pc.is_in(record_types, counted_types))
    if not keep_mask.any():
        return None
    columns = {
        "location": reader.locations[pairs.row_indices],
        "surface": surfaces.take(pairs.row_indices),
        "producer": producers.take(pairs.row_indices),
        "type": record_types,
        "total": totals,
        "closed_at": timestamps.take(pairs.row_indices),
    }
    return pa.table(columns).filter(keep_mask)
