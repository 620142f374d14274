"""Splits a bucket's joined decisions into batches of one shape."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    get_column,
    get_index_dtype,
    get_list_lengths,
    get_non_null_mask,
    iter_groups,
    take_rows,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, get_sample_mask
from truedraw_audit.core.policy_records import parse_logged_policy
from truedraw_audit.core.schema import COLUMN_PREFIX, UNMAPPED_PREFIXES, list_inline_reward_columns
from truedraw_audit.joins.batch import Batch, get_distinct_marker_name
from truedraw_audit.joins.bucket_join import JoinPlan, JoinResult
from truedraw_audit.joins.candidates import PADDING_ITEM
from truedraw_audit.joins.diversity_rules import get_diversity_mask

# One slot's matrices should stay in the CPU cache, and those of all policies and slots must fit in memory. Smaller
# batches make more numpy calls, at each of which the threads contend for the GIL.
_MAX_BATCH_ROWS = 131_072
_MAX_SLOT_ELEMENTS = 500_000
_MAX_TOTAL_ELEMENTS = 6_000_000

# The key in a batch's schema metadata of the value that all batches of its shape share.
_SHAPE_KEY = b"shape"
_JOIN_ONLY_COLUMNS = ("selected", "row", "seq")


def iter_batches(join_result: JoinResult, plan: JoinPlan) -> Iterator[Batch]:
    """Yield the valid decisions, grouped by shape so that one long list doesn't widen the other rows' matrices."""
    decisions = join_result.decisions
    decisions = decisions.drop_columns([name for name in _JOIN_ONLY_COLUMNS if name in decisions.column_names])
    decisions = decisions.drop_columns(list_inline_reward_columns(decisions))
    candidate_columns = [name for name in decisions.column_names if _is_candidate_column(name)]
    widths = np.maximum.reduce([get_list_lengths(decisions, name) for name in ("items", *candidate_columns)])
    widths = np.maximum(widths, plan.min_batch_width)
    slot_counts = _count_slots(decisions, widths, plan.max_slots)
    decisions = with_column(with_column(decisions, "slot_count", slot_counts), "width", widths)

    # Rows share a key if they have the same slot count, kind of record, and power of 2 above their width.
    record_kinds = get_non_null_mask(decisions, "candidates") + np.int8(2) * _get_known_policy_mask(decisions, plan)
    record_kinds += np.int8(4) * get_diversity_mask(decisions)
    shape_keys = np.frexp(np.maximum(widths - 1, 3, dtype=np.float32))[1] + 64 * (record_kinds + 8 * slot_counts)
    valid_indices = np.flatnonzero(join_result.valid_mask)
    for shape_key, group_indices in iter_groups(shape_keys[valid_indices]):
        row_indices = valid_indices[group_indices]
        widest_index = int(row_indices[widths[row_indices].argmax()])
        width = int(widths[widest_index])
        slot_count = int(slot_counts[widest_index])
        plan.decision_limit.validate(width, slot_count, location=decisions["location"][widest_index].as_py())
        max_rows = _get_max_rows(width, slot_count, policy_count=1)
        for batch_indices in np.array_split(row_indices, -(-len(row_indices) // max_rows)):
            table = _encode_items(take_rows(decisions, batch_indices), candidate_columns, plan)
            yield Batch(table.replace_schema_metadata({_SHAPE_KEY: str(shape_key)}), plan.dictionaries)


def sample_batch_tables(tables: Iterable[pa.Table], fraction: float) -> list[pa.Table]:
    """Return about `fraction` of the rows of a bucket's batches, in as few tables as their shapes allow.

    A batch has a fixed cost for each slot and policy, which would dominate the few rows that are sampled from each.
    """
    if fraction >= 1:
        return list(tables)
    samples_by_shape = defaultdict(list)
    for table in tables:
        if (sample_mask := get_sample_mask(column_to_numpy(table, "identity", MISSING), fraction)).any():
            shape = (table.schema.metadata[_SHAPE_KEY], *table.column_names)
            samples_by_shape[shape].append(take_rows(table, np.flatnonzero(sample_mask)))
    return [pa.concat_tables(samples).combine_chunks() for samples in samples_by_shape.values()]


def _is_candidate_column(name: str) -> bool:
    return name.rpartition(".")[2] == "candidates" and not name.startswith((COLUMN_PREFIX, *UNMAPPED_PREFIXES))


def split_batch_table(table: pa.Table, policy_count: int) -> Iterator[pa.Table]:
    """Yield slices of a batch's table that are small enough to evaluate `policy_count` policies on."""
    max_rows = _get_max_rows(
        int(column_to_numpy(table, "width", 1).max()), table["slot_count"][0].as_py(), policy_count
    )
    row_count = -(-len(table) // -(-len(table) // max_rows))
    for start in range(0, len(table), row_count):
        yield table.slice(start, row_count)


def _get_max_rows(width: int, slot_count: int, policy_count: int) -> int:
    max_elements = min(_MAX_SLOT_ELEMENTS, _MAX_TOTAL_ELEMENTS // (policy_count * slot_count))
    return min(_MAX_BATCH_ROWS, max(1, max_elements // max(width, 1)))


def _count_slots(decisions: pa.Table, widths: Ints, max_slots: int | None) -> Ints:
    """Return each row's number of slots to evaluate.

    Where the logging policy ran out of eligible items, a target with more items may fill all the requested slots.
    """
    slot_counts = get_list_lengths(decisions, "items")
    requested_counts = column_to_numpy(decisions, "slots", 0)
    if (requested_counts > slot_counts).any():
        pinned_counts = get_list_lengths(decisions, "pinned")
        scores = RaggedArray.from_table(decisions, "scores", -np.inf)
        eligible_counts = column_to_numpy(decisions, "n_eligible", np.iinfo(np.int32).max)
        eligible_counts = np.where(
            get_non_null_mask(decisions, "scores"),
            np.minimum(eligible_counts, scores.sum_by_row(scores.values > -np.inf)),
            eligible_counts,
        )
        fillable_counts = np.maximum(slot_counts, np.minimum(requested_counts, widths + pinned_counts))
        exhausted_mask = (eligible_counts <= slot_counts - pinned_counts) | get_non_null_mask(
            decisions, "max_per_group"
        )
        slot_counts = np.where(exhausted_mask, fillable_counts, slot_counts)
    return np.clip(slot_counts, 1, max_slots).astype(np.int32)


def _get_known_policy_mask(decisions: pa.Table, plan: JoinPlan) -> Mask:
    """Return a mask of the rows whose logged policy this release can recompute."""
    known_mask = np.zeros(decisions.num_rows, dtype=bool)
    if "policy" in plan.dictionaries:
        for policy_hash, row_indices in iter_groups(column_to_numpy(decisions, "policy", MISSING)):
            policy_text = plan.dictionaries["policy"].get_text_by_hash(policy_hash)
            known_mask[row_indices] = parse_logged_policy(policy_text) is not None
    return known_mask


def _encode_items(table: pa.Table, candidate_columns: list[str], plan: JoinPlan) -> pa.Table:
    """Replace the ids in `items` and in each of `candidate_columns` with their dictionary codes."""
    items = RaggedArray.from_table(table, "items", MISSING)
    item_codes = plan.dictionaries["item"].get_codes(items.values)
    table = with_column(table, "items", RaggedArray(items.lengths, item_codes).to_arrow())
    role_columns = [name for name in candidate_columns if name != "candidates"]
    logged = get_column(table, "candidates")
    # A new model usually scores the logged candidates in their order, so that only its values need to be stored.
    table = table.drop_columns([name for name in role_columns if get_column(table, name) == logged])
    for name in candidate_columns:
        if name in table.column_names:
            table = with_column(table, name, _encode_candidates(table, name, plan))
    for name in role_columns:
        codes = RaggedArray.from_table(table, name if name in table.column_names else "candidates", PADDING_ITEM)
        if not codes.has_repeats(PADDING_ITEM):
            # Later passes then needn't search for repeats. A column of nulls takes no memory.
            table = with_column(table, get_distinct_marker_name(name), pa.nulls(len(table)))
    return table


def _encode_candidates(table: pa.Table, name: str, plan: JoinPlan) -> pa.Array:
    stored = RaggedArray.from_table(table, name, MISSING)
    if plan.candidate_codes is None:
        dictionary = plan.dictionaries["item"]
        codes = dictionary.get_codes(stored.values).astype(get_index_dtype(len(dictionary)), copy=False)
    else:
        # numpy would first widen the indices to 64 bits.
        codes = pa.array(plan.candidate_codes).take(stored.values).to_numpy()
    lists = RaggedArray(stored.lengths, codes).to_arrow()
    if table[name].null_count:
        return lists.take(pa.array(np.arange(len(lists)), mask=~get_non_null_mask(table, name)))
    return lists
