"""Joins one hash bucket: takes every record of its requests, and returns the valid decisions with their rewards."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    NULL_TIMESTAMP,
    Floats,
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    find_duplicate_indices,
    take_rows,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.core.locations import SPAN_SHIFT
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.core.schema import get_slate_reward_column
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.decision_arrays import get_reward_column_name, get_unattributed_column_name
from truedraw_audit.joins.decision_limit import DecisionLimit
from truedraw_audit.joins.deduplication import find_duplicates, hash_decisions
from truedraw_audit.joins.encoding import UNREADABLE_REWARDS, Tables
from truedraw_audit.joins.flat_slates import SlotMap, assemble_slates
from truedraw_audit.joins.reward_adjustments import Adjustment
from truedraw_audit.joins.rewards import Attribution, AttributionRules, attribute_rewards, count_unreadable_events
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows
from truedraw_audit.joins.scores import attach_scores
from truedraw_audit.joins.served import find_overrides

_NO_DECISIONS = pa.table({"location": pa.array([], pa.int64()), "items": pa.array([], pa.list_(pa.uint64()))})


class InlineRewardColumn(NamedTuple):
    """The column of the decisions that holds a metric's rewards."""

    name: str
    # Whether an empty cell means 0, and not unknown.
    empty_is_zero: bool


class _InlineRewards(NamedTuple):
    # Shape (drawn items,), with 0 for an empty cell.
    slot_rewards: Floats
    # Shape (decisions,): the reward that belongs to no slot, and whether a cell is empty.
    slate_rewards: Floats | None
    empty_mask: Mask


@dataclass(frozen=True, eq=False)
class JoinPlan:
    """The inputs of the join, as the scan resolved them."""

    is_flat: bool
    # Set if flat rows are to be assembled into slates. `is_flat` is then false.
    slot_map: SlotMap | None
    dictionaries: MergeableDict[str, StringDictionary]
    # The hash of the surface's name.
    surface_key: int
    # Whether decisions with no surface belong to it.
    includes_unnamed_surface: bool
    # One for each metric.
    attribution_rules: tuple[AttributionRules, ...]
    inline_columns: tuple[InlineRewardColumn | None, ...]
    # Later decisions are filtered out, because their rewards have not all arrived.
    cutoff_time: int | None
    max_slots: int | None
    # For each scan task, the number of selected decisions in the tasks before it.
    chunk_row_offsets: Ints
    # The roles of the scores and predictions files.
    roles: tuple[str, ...]
    # The values per row that target tables and arrays add to a batch, which limits its row count.
    min_batch_width: int
    decision_limit: DecisionLimit
    # The item code of each number of an `ItemRegistry`, or None if candidates are stored as hashes.
    candidate_codes: Ints | None = None


@dataclass(frozen=True, eq=False)
class JoinResult:
    # One row for each distinct decision of the surface, with a reward column for each metric.
    decisions: pa.Table
    valid_mask: Mask
    # The selected decisions that are invalid because their reward is empty or their copies conflict.
    unknown_reward_mask: Mask
    flagged: list[FlaggedRows]
    # One for each metric; None where the bucket has no reward events.
    attributions: list[Attribution | None]
    # One for each metric: the decisions whose inline reward is empty.
    empty_rewards: list[list[FlaggedRows]]
    filtered_count: int
    # Flat rows whose request has other rows.
    shared_request_count: int


def join_bucket(tables: Tables, plan: JoinPlan) -> JoinResult:
    """Deduplicate a bucket's decisions, and join its served lists, rewards and scores to them."""
    decisions = tables.get("decisions", _NO_DECISIONS)
    surfaces = column_to_numpy(decisions, "surface", MISSING)
    on_surface = (surfaces == plan.surface_key) | ((surfaces == MISSING) & plan.includes_unnamed_surface)
    other_surface_keys = column_to_numpy(decisions, "key", MISSING)[~on_surface]
    decisions = _add_identity(take_rows(decisions, np.flatnonzero(on_surface)), plan)
    decisions, conflict_masks, flagged = _deduplicate(decisions)
    incomplete_mask = np.zeros(decisions.num_rows, dtype=bool)
    if plan.slot_map and decisions:
        decisions, conflict_masks, incomplete_mask = assemble_slates(decisions, conflict_masks, plan.slot_map)

    selected_mask = column_to_numpy(decisions, "selected", True)
    if plan.cutoff_time is not None:
        selected_mask = selected_mask & (column_to_numpy(decisions, "time", NULL_TIMESTAMP) <= plan.cutoff_time)
    valid_mask = selected_mask & ~np.logical_or.reduce(list(conflict_masks.values()))
    keys = column_to_numpy(decisions, "key", MISSING)
    slates = RaggedArray.from_table(decisions, "items", MISSING)
    overrides = find_overrides(keys, slates, _filter_surface(tables.get("served"), plan.surface_key))

    attributions: list[Attribution | None] = [None] * len(plan.attribution_rules)
    if events := tables.get("rewards"):
        attributions = [
            attribute_rewards(decisions, slates, valid_mask, events, overrides.served_keys, other_surface_keys, rules)
            for rules in plan.attribution_rules
        ]
    inline_rewards = [_get_inline_rewards(decisions, slates, column) for column in plan.inline_columns]
    for metric, attribution in enumerate(attributions):
        decisions = _add_reward_columns(decisions, slates, metric, inline_rewards[metric], attribution)
    if unreadable_events := tables.get(UNREADABLE_REWARDS):
        for metric, rules in enumerate(plan.attribution_rules):
            counts = count_unreadable_events(keys, slates, unreadable_events, other_surface_keys, rules)
            count_lists = RaggedArray(slates.lengths, counts).to_arrow()
            decisions = with_column(decisions, Adjustment.UNREADABLE.get_column_name(metric), count_lists)

    flagged += flag_rows("log", "decisions", decisions, selected_mask)
    for cause, conflict_mask in conflict_masks.items():
        flagged += flag_rows("duplicates", cause, decisions, selected_mask & conflict_mask)
    flagged += flag_rows("invalid-propensity", "incomplete-slate", decisions, valid_mask & incomplete_mask)
    valid_mask = valid_mask & ~incomplete_mask
    # A decision whose reward is unknown for one metric is excluded for all.
    unknown_mask = np.zeros(decisions.num_rows, dtype=bool)
    empty_rewards = []
    for column, inline in zip(plan.inline_columns, inline_rewards, strict=True):
        cause = "empty-as-zero" if column and column.empty_is_zero else "empty"
        empty_rewards.append(flag_rows("reward-join", cause, decisions, valid_mask & inline.empty_mask))
        if cause == "empty":
            unknown_mask |= inline.empty_mask
    flagged += flag_rows("reward-join", "empty", decisions, valid_mask & unknown_mask)
    valid_mask = valid_mask & ~unknown_mask
    flagged += flag_rows("overrides", "changed", decisions, valid_mask & overrides.changed_mask)
    reordered_mask = valid_mask & overrides.reordered_mask & (slates.lengths > 1)
    flagged += flag_rows("overrides", "reordered", decisions, reordered_mask)

    for role in plan.roles:
        if scores := tables.get(role):
            decisions = attach_scores(decisions, role, scores, plan.surface_key)
    return JoinResult(
        decisions=decisions,
        valid_mask=valid_mask,
        unknown_reward_mask=selected_mask & ~valid_mask & ~incomplete_mask,
        flagged=flagged,
        attributions=attributions,
        empty_rewards=empty_rewards,
        filtered_count=int((~selected_mask).sum()),
        shared_request_count=len(find_duplicate_indices(keys[valid_mask & (keys != MISSING)])) if plan.is_flat else 0,
    )


def _filter_surface(table: pa.Table | None, surface_key: int) -> pa.Table | None:
    """Keep the rows that name this surface or none."""
    if not table or surface_key == MISSING:
        return table
    surfaces = column_to_numpy(table, "surface", MISSING)
    return table.filter((surfaces == MISSING) | (surfaces == surface_key))


def _add_identity(decisions: pa.Table, plan: JoinPlan) -> pa.Table:
    """Add each decision's first `item`, and its `identity`: a hash of its ids, or else of its selected index."""
    first_items = RaggedArray.from_table(decisions, "items", MISSING).to_padded_matrix(1, MISSING)[:, 0]
    decisions = with_column(decisions, "item", first_items)
    identities = hash_decisions(decisions, is_flat=plan.is_flat or plan.slot_map is not None)
    if not identities.all():
        rows = column_to_numpy(decisions, "row", 0)
        log_indices = plan.chunk_row_offsets.take(rows >> SPAN_SHIFT) + (rows & ((1 << SPAN_SHIFT) - 1))
        identities = np.where(identities == MISSING, hash_pair(log_indices), identities)
    return with_column(decisions, "identity", identities)


def _deduplicate(decisions: pa.Table) -> tuple[pa.Table, dict[str, Mask], list[FlaggedRows]]:
    """Return each decision once, a mask by cause of those whose copies conflict, and the harmless copies."""
    has_id = column_to_numpy(decisions, "key", MISSING) != MISSING
    duplicates = find_duplicates(decisions, np.where(has_id, column_to_numpy(decisions, "identity", MISSING), MISSING))
    keep_mask = duplicates.is_first_occurrence
    conflict_masks = {"other-items": duplicates.has_item_conflict, "other-rewards": duplicates.has_reward_conflict}
    if keep_mask.all():
        return decisions, conflict_masks, []
    is_copy = ~(keep_mask | duplicates.has_item_conflict | duplicates.has_reward_conflict | duplicates.is_reward_update)
    flagged = flag_rows("duplicates", "copy", decisions, is_copy & column_to_numpy(decisions, "selected", True))
    for name, source_indices in duplicates.reward_source_indices.items():
        decisions = with_column(decisions, name, decisions[name].take(source_indices).combine_chunks())
    return decisions.filter(keep_mask), {cause: mask[keep_mask] for cause, mask in conflict_masks.items()}, flagged


def _get_inline_rewards(decisions: pa.Table, slates: RaggedArray, column: InlineRewardColumn | None) -> _InlineRewards:
    slot_rewards = np.zeros(len(slates.values))
    empty_mask = np.zeros(decisions.num_rows, dtype=bool)
    if column is None:
        return _InlineRewards(slot_rewards, None, empty_mask)
    inline = RaggedArray.from_table(decisions, column.name, np.nan)
    is_empty = np.isnan(inline.values)
    if len(inline.values) == len(slot_rewards) and not is_empty.any():
        slot_rewards = inline.values
    else:
        slot_rewards[np.repeat(inline.lengths > 0, slates.lengths)] = np.where(is_empty, 0.0, inline.values)
    slate_column = get_slate_reward_column(column.name)
    return _InlineRewards(
        slot_rewards=slot_rewards,
        slate_rewards=column_to_numpy(decisions, slate_column, 0.0) if slate_column in decisions.column_names else None,
        empty_mask=inline.sum_by_row(is_empty) > 0 if is_empty.any() else empty_mask,
    )


def _add_reward_columns(
    decisions: pa.Table, slates: RaggedArray, metric: int, inline: _InlineRewards, attribution: Attribution | None
) -> pa.Table:
    """Add the rewards of one metric, and for the primary metric also `absolute_reward`."""
    slot_rewards = inline.slot_rewards
    unattributed_rewards = inline.slate_rewards
    if attribution is not None:
        slot_rewards = slot_rewards + attribution.slot_rewards
        unattributed_rewards = attribution.unattributed_rewards + (
            0 if inline.slate_rewards is None else inline.slate_rewards
        )
        for kind, amounts in attribution.adjustments.items():
            amount_lists = RaggedArray(slates.lengths, amounts).to_arrow()
            decisions = with_column(decisions, kind.get_column_name(metric), amount_lists)
    if unattributed_rewards is not None:
        decisions = with_column(decisions, get_unattributed_column_name(metric), unattributed_rewards)
    if metric == PRIMARY_METRIC_INDEX:
        absolute_rewards = slates.sum_by_row(np.abs(inline.slot_rewards))
        if inline.slate_rewards is not None:
            absolute_rewards += np.abs(inline.slate_rewards)
        if attribution is not None:
            absolute_rewards += attribution.absolute_rewards
        decisions = with_column(decisions, "absolute_reward", absolute_rewards)
    return with_column(decisions, get_reward_column_name(metric), RaggedArray(slates.lengths, slot_rewards).to_arrow())
