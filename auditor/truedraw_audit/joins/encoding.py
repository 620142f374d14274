"""Encodes canonical records for storage between passes: ids are hashed, and unused columns are dropped."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    Array,
    Hashes,
    Ints,
    Mask,
    build_offsets,
    column_to_numpy,
    count_elements,
    gather_rows,
    get_column,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, hash_pair, hash_text
from truedraw_audit.core.merging import MergeableDict, merge_pair
from truedraw_audit.core.schema import (
    COLUMN_PREFIX,
    GROUP_LIMITS,
    UNMAPPED_NUMBER_PREFIX,
    ChunkTables,
    get_slate_reward_column,
    list_inline_reward_columns,
)
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.filters import DecisionFilter, get_field_values
from truedraw_audit.joins.item_registry import ItemRegistry

type Tables = dict[str, pa.Table]

# The role of the log's own files. Any other role names a scores or predictions file.
LOG_ROLE = "log"
# The names of the encoded tables of `ChunkTables.unreadable_decisions` and `ChunkTables.unreadable_rewards`.
UNREADABLE_DECISIONS = "unreadable_decisions"
UNREADABLE_REWARDS = "unreadable_rewards"
# The columns of a decision that hold the hash of a label.
LABELS = ("model_version", "producer", "policy", "position", "segment")

# Copied unchanged for every decision.
_COPIED_COLUMNS = ("n_eligible", "slots", "draw", "seed", "sample_weight", "propensities")
# Copied unchanged for the selected decisions only.
_LARGE_COLUMNS = ("scores", "slot_scores", "pinned")


@dataclass(frozen=True)
class EncodingPlan:
    decision_filter: DecisionFilter
    segment_field: str | None = None
    # The fields within which impressions are counted, for `--propensities counts`.
    count_fields: tuple[str, ...] = ()
    # Columns to keep unchanged, out of `context`, `features`, `request_id` and `user_id`.
    retained_columns: tuple[str, ...] = ()
    # By role, functions from canonical decisions to their `candidates` and `values`.
    scorers: Mapping[str, Callable[[pa.Table], pa.Table]] = field(default_factory=dict)
    # If set, candidates are stored as its numbers instead of their hashes. Only threads can share it.
    item_registry: ItemRegistry | None = None


@dataclass(frozen=True, eq=False)
class EncodedChunk:
    # Keyed by "decisions", "rewards", "served", one of the two unreadable tables, or a file's role.
    # Each table has `key` and `location`.
    tables: Tables
    # Keyed by "item", "surface", "name" and LABELS.
    dictionaries: MergeableDict[str, StringDictionary]


class _Encoder:
    """Hashes strings, and collects the dictionaries that map the hashes back."""

    def __init__(self, item_registry: ItemRegistry | None) -> None:
        self._map_candidates = item_registry.register_items if item_registry else None
        self.dictionaries: MergeableDict[str, StringDictionary] = MergeableDict()

    def encode_labels(self, kind: str, texts: pa.Array, map_hashes: Callable[[Hashes], Array] | None = None) -> Array:
        values, dictionary = StringDictionary.encode(texts, map_hashes)
        self.dictionaries[kind] = merge_pair(self.dictionaries.get(kind), dictionary)
        return values

    def encode_candidates(self, lists: pa.Array) -> pa.Array:
        return _replace_elements(lists, self.encode_labels("item", lists.flatten(), self._map_candidates))

    def encode_columns(self, table: pa.Table, *copied_columns: str) -> dict[str, pa.Array]:
        """Encode the columns that all record types share, and pass `copied_columns` through."""
        request_ids = get_column(table, "request_id")
        keys = np.full(table.num_rows, MISSING) if request_ids is None else hash_text(request_ids)
        columns: dict[str, pa.Array] = {"key": keys}
        for name in table.column_names:
            array = get_column(table, name)
            if name in ("location", "seq", "value", "values", "logged_scores", *copied_columns):
                columns[name] = array
            elif name in ("surface", "name", "item", *LABELS):
                columns[name] = self.encode_labels(name, array)
            elif name == "items":
                assert array is not None
                columns[name] = _replace_elements(array, self.encode_labels("item", array.flatten()))
            elif name == "candidates":
                columns[name] = self.encode_candidates(array)
            elif name == "groups":
                assert array is not None
                columns[name] = _replace_elements(array, hash_text(array.flatten().dictionary_encode()))
            elif name == "event_id":
                columns[name] = hash_text(array)
            elif name == "timestamp":
                columns["time"] = array.cast(pa.int64())  # type: ignore[union-attr]
        return columns


def _replace_elements(lists: pa.Array, elements: Array) -> pa.Array:
    offsets = build_offsets(count_elements(lists))
    return pa.ListArray.from_arrays(offsets, elements, mask=lists.is_null() if lists.null_count else None)


def encode_chunk(records: ChunkTables, role: str, first_row: int, plan: EncodingPlan) -> EncodedChunk:
    """Encode the tables of one chunk of the source that has `role`.

    `first_row` packs the index of the scan task and the number of its earlier selected decisions, as a location
    does. Other decisions don't count, because they may have been skipped.
    """
    encoder = _Encoder(plan.item_registry)
    events = {role: records.scores}
    if role == LOG_ROLE:
        events = {"rewards": records.rewards, "served": records.served, UNREADABLE_REWARDS: records.unreadable_rewards}
    tables = {name: pa.table(encoder.encode_columns(table)) for name, table in events.items() if table}
    for name, decisions in (("decisions", records.decisions), (UNREADABLE_DECISIONS, records.unreadable_decisions)):
        if decisions:
            tables[name] = _encode_decisions(decisions, first_row, plan, encoder)
    return EncodedChunk(tables, encoder.dictionaries)


def _encode_decisions(decisions: pa.Table, first_row: int, plan: EncodingPlan, encoder: _Encoder) -> pa.Table:
    selected_mask = plan.decision_filter.get_mask(decisions)
    row_indices = np.arange(decisions.num_rows)
    # Unselected decisions are kept without their large columns, because rewards and duplicates still join to them.
    for name in (*_LARGE_COLUMNS, "candidates", "groups", "context", "context_json", "features"):
        if not selected_mask.all() and (array := get_column(decisions, name)) is not None:
            decisions = with_column(decisions, name, _take_selected(array, selected_mask, row_indices))
    reward_columns = list_inline_reward_columns(decisions)
    # Unmapped numbers are tested against the rewards, which the scan can do unless those must be joined.
    prefixes = (COLUMN_PREFIX,) if reward_columns else (COLUMN_PREFIX, UNMAPPED_NUMBER_PREFIX)
    prefixed_columns = [name for name in decisions.column_names if name.startswith(prefixes)]
    reward_columns += [get_slate_reward_column(name) for name in reward_columns]
    columns = encoder.encode_columns(
        decisions,
        *_COPIED_COLUMNS,
        *GROUP_LIMITS,
        *_LARGE_COLUMNS,
        *plan.retained_columns,
        *prefixed_columns,
        *reward_columns,
    )
    columns["selected"] = selected_mask
    columns["row"] = first_row + np.cumsum(selected_mask) - selected_mask
    if (user_ids := get_column(decisions, "user_id")) is not None:
        columns["user"] = hash_text(user_ids)
    if plan.segment_field is not None:
        segments = _take_selected(get_field_values(decisions, plan.segment_field), selected_mask, row_indices)
        columns["segment"] = encoder.encode_labels("segment", segments)
    for name in plan.count_fields:
        columns["group"] = hash_pair(hash_text(get_field_values(decisions, name)), columns.get("group", 0))
    for role, scorer in plan.scorers.items():
        if selected_mask.any():
            scores = scorer(decisions.filter(selected_mask))
            score_indices = np.cumsum(selected_mask) - 1
            candidates = _take_selected(get_column(scores, "candidates"), selected_mask, score_indices)
            columns[f"{role}.candidates"] = encoder.encode_candidates(candidates)
            columns[f"{role}.values"] = _take_selected(get_column(scores, "values"), selected_mask, score_indices)
    return pa.table(columns)


def _take_selected(array: pa.Array, selected_mask: Mask, indices: Ints) -> pa.Array:
    """Return `array[indices]` for the selected rows, and null for the others."""
    return array if selected_mask.all() else array.take(pa.array(indices, mask=~selected_mask))


def scatter_to_buckets(tables: Tables, bucket_count: int, chunk_index: int, key_divisor: int = 1) -> list[Tables]:
    """Partition a chunk's rows by request id, in their order, so that all records of a request share a bucket.

    `key_divisor` is the number of buckets of the earlier rounds, which have used those digits of the key.
    """
    if bucket_count == 1:
        return [tables]
    partitions: list[Tables] = [{} for _ in range(bucket_count)]
    default_bucket = chunk_index % bucket_count
    for name, table in tables.items():
        keys = column_to_numpy(table, "key", MISSING)
        if not keys.any():
            # Rows without request ids join to nothing, so the table needn't be split.
            partitions[default_bucket][name] = table
            continue
        key_digits = keys // np.uint64(key_divisor) % np.uint64(bucket_count)
        buckets = np.where(keys == MISSING, default_bucket, key_digits).astype(np.uint16)
        sorted_table = gather_rows(table, np.argsort(buckets, kind="stable"))
        row_counts = np.bincount(buckets, minlength=bucket_count)
        ends = np.cumsum(row_counts)
        for partition, end, row_count in zip(partitions, ends.tolist(), row_counts.tolist(), strict=True):
            if row_count:
                partition[name] = sorted_table.slice(end - row_count, row_count)
    return partitions


def gather_bucket(partitions: list[Tables]) -> Tables:
    """Concatenate one bucket's partitions from all chunks."""
    tables: Tables = {}
    for name in {name for partition in partitions for name in partition}:
        parts = [partition[name] for partition in partitions if name in partition]
        tables[name] = pa.concat_tables(parts, promote_options="permissive").combine_chunks()
    return tables
