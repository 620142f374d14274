"""Attributes each reward event to a slot of its decision, or flags the reason why it can't."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    DAY,
    NULL_TIMESTAMP,
    Floats,
    Hashes,
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    find_duplicate_indices,
    find_indices,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.joins.deduplication import deduplicate_reward_events, hash_request_item_pairs
from truedraw_audit.joins.event_merging import EventMerger
from truedraw_audit.joins.reward_adjustments import Adjustment, Adjustments, ObservationPeriod
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows

# A time zone's offset, or a date without a time, can put an event this long before its decision.
MAX_EVENT_LEAD = DAY
UNATTRIBUTED_CAUSES = ("two-surfaces", "unknown-surface", "several-rows", "not-shown")


@dataclass(frozen=True)
class AttributionRules:
    # The hash of the audited surface, and those of all the surfaces that have decisions.
    surface: int
    surfaces: tuple[int, ...]
    # The hashes that denote the metric's reward name.
    name_hashes: tuple[int, ...]
    # How the events of one slot are combined.
    merge: Literal["sum", "max", "first"]
    # The maximum delay and the latest time of an event that counts, in microseconds.
    window: int | None
    as_of: int | None
    # None where pending rewards aren't estimated: with a window, or without timestamps.
    observation_period: ObservationPeriod | None = None


@dataclass(frozen=True, eq=False)
class RewardEventTimes:
    """Arrays of shape (distinct events,)."""

    location: Ints
    producer: Hashes
    time: Ints
    value: Floats
    # NULL_TIMESTAMP where there is no decision.
    decision_time: Ints
    # Whether its request has no decision.
    orphan_mask: Mask
    # Whether its decision is selected and valid.
    selected_mask: Mask


@dataclass(frozen=True, eq=False)
class Attribution:
    # Shape (drawn items,), in the order of the slates' values.
    slot_rewards: Floats
    # Shape (decisions,): the reward that belongs to no single slot, and the absolute reward of all joined events.
    unattributed_rewards: Floats
    absolute_rewards: Floats
    adjustments: Adjustments
    event_times: RewardEventTimes
    flagged: list[FlaggedRows]


def attribute_rewards(
    decisions: pa.Table,
    slates: RaggedArray,
    valid_mask: Mask,
    events: pa.Table,
    served_keys: Hashes,
    other_surface_keys: Hashes,
    rules: AttributionRules,
) -> Attribution:
    """Attribute one metric's reward events to the decisions of one bucket.

    Args:
        decisions: The distinct decisions of the audited surface.
        slates: The hashes of each decision's drawn items.
        valid_mask: The decisions that enter the estimates, shape (decisions,).
        events: The bucket's reward events, of every name and surface.
        served_keys: The hash of the request and item, for every item of a served record.
        other_surface_keys: The request hashes of the other surfaces' decisions.
        rules: Which events count, and how they are combined.
    """
    keys = column_to_numpy(decisions, "key", MISSING)
    events, retry_mask, flagged = deduplicate_reward_events(_filter_events(events, keys, other_surface_keys, rules))
    locations = column_to_numpy(events, "location", 0)
    times = column_to_numpy(events, "time", NULL_TIMESTAMP)
    values = column_to_numpy(events, "value", 0.0)
    row_indices, slot_indices = _match_events(events, keys, slates)
    # An index of -1 selects the appended element.
    decision_times = np.append(column_to_numpy(decisions, "time", NULL_TIMESTAMP), NULL_TIMESTAMP)[row_indices]
    selected_mask = np.append(valid_mask, False)[row_indices]
    has_delay = (times != NULL_TIMESTAMP) & (decision_times != NULL_TIMESTAMP)
    late_mask = has_delay & (times - decision_times > (math.inf if rules.window is None else rules.window))

    joined_mask = (row_indices >= 0) & ~late_mask
    absolute_rewards = np.bincount(row_indices[joined_mask], np.abs(values[joined_mask]), len(keys))
    joined_mask &= selected_mask
    late_mask &= selected_mask
    flagged += flag_rows("reward-join", "joined", events, joined_mask)
    flagged += flag_rows("reward-censoring", "outside-window", events, late_mask)
    counted_mask = joined_mask.copy()
    shown_mask = (slot_indices >= 0) | (find_indices(hash_request_item_pairs(events), served_keys) >= 0)
    shared_mask = find_indices(column_to_numpy(events, "key", MISSING), keys[find_duplicate_indices(keys)]) >= 0
    for cause, mask in _get_unattributable_masks(events, shared_mask, shown_mask, other_surface_keys, rules).items():
        flagged += flag_rows("reward-join", cause, events, counted_mask & mask)
        counted_mask &= ~mask
    # A flat log's request has several rows, so such an event's importance weight is unknown.
    ambiguous_mask = joined_mask & ~counted_mask & shared_mask & (slot_indices < 0)
    flagged += flag_rows("reward-join", "ambiguous-row", events, ambiguous_mask)

    has_time = times != NULL_TIMESTAMP
    # Clicks that name no item may be on different items of one slate.
    has_several_slots = np.append(slates.lengths > 1, False)[row_indices]
    retry_mask &= ~(has_time & has_several_slots & (slot_indices < 0) & (values == 1))
    flagged += flag_rows("duplicates", "reward-lookalike", events, retry_mask & ~has_time)
    flagged += flag_rows("duplicates", "reward-repeat", events, retry_mask & has_time)

    # Such an event has a wrong clock, or belongs to an earlier decision with the same request id.
    early_mask = counted_mask & has_delay & (decision_times - times > MAX_EVENT_LEAD)
    flagged += flag_rows("duplicates", "reward-early", events, early_mask & ~retry_mask)
    retry_mask |= early_mask

    merger = EventMerger(
        slates, row_indices, slot_indices, order=np.lexsort((locations, times)), values=values, merge=rules.merge
    )
    rewards = merger.merge_events(counted_mask)
    adjustments = {}
    if (uncredited_mask := joined_mask & ~counted_mask & ~ambiguous_mask).any():
        adjustments[Adjustment.UNCREDITED] = _sum_in_first_slots(
            slates, row_indices[uncredited_mask], values[uncredited_mask]
        )
    if late_mask.any():
        adjustments[Adjustment.OUTSIDE_WINDOW] = merger.to_slots(
            merger.merge_events(counted_mask | late_mask) - rewards
        )
    if (retry_mask & counted_mask).any():
        adjustments[Adjustment.REPEATED] = merger.to_slots(merger.merge_events(counted_mask & ~retry_mask) - rewards)
    if rules.observation_period:
        ratios = rules.observation_period.estimate_pending_ratios(decision_times, times) * (counted_mask & has_delay)
        if ratios.any():
            adjustments[Adjustment.PENDING] = merger.to_slots(merger.merge_events(counted_mask, factors=ratios))
    return Attribution(
        slot_rewards=rewards[: len(slates.values)],
        unattributed_rewards=rewards[len(slates.values) :],
        absolute_rewards=absolute_rewards.astype(np.float64),
        adjustments=adjustments,
        event_times=RewardEventTimes(
            location=locations,
            producer=column_to_numpy(events, "producer", MISSING),
            time=times,
            value=values,
            decision_time=decision_times,
            orphan_mask=row_indices < 0,
            selected_mask=selected_mask,
        ),
        flagged=flagged,
    )


def count_unreadable_events(
    keys: Hashes, slates: RaggedArray, events: pa.Table, other_surface_keys: Hashes, rules: AttributionRules
) -> Floats:
    """Return the `Adjustment.UNREADABLE` amounts of the decisions with the request hashes `keys`."""
    row_indices, _ = _match_events(_filter_events(events, keys, other_surface_keys, rules), keys, slates)
    row_indices = row_indices[row_indices >= 0]
    return _sum_in_first_slots(slates, row_indices, np.ones(len(row_indices)))


def _match_events(events: pa.Table, keys: Hashes, slates: RaggedArray) -> tuple[Ints, Ints]:
    """Return the index of each event's decision, and of its item in `slates.values`; -1 where there is none."""
    slot_indices = find_indices(hash_request_item_pairs(events), hash_pair(keys[slates.row_indices], slates.values))
    row_indices = np.append(slates.row_indices, -1)[slot_indices]
    unmatched_mask = slot_indices < 0
    row_indices[unmatched_mask] = find_indices(column_to_numpy(events, "key", MISSING)[unmatched_mask], keys)
    return row_indices, slot_indices


def _sum_in_first_slots(slates: RaggedArray, row_indices: Ints, values: Floats) -> Floats:
    has_slot = slates.lengths[row_indices] > 0
    return np.bincount(slates.starts[row_indices[has_slot]], values[has_slot], len(slates.values)).astype(np.float64)


def _filter_events(events: pa.Table, keys: Hashes, other_surface_keys: Hashes, rules: AttributionRules) -> pa.Table:
    """Keep the events that have the metric's name, may belong to the audited surface and precede `rules.as_of`."""
    event_keys = column_to_numpy(events, "key", MISSING)
    surfaces = column_to_numpy(events, "surface", MISSING)
    matches_this_surface = surfaces == rules.surface
    ambiguous_indices = np.flatnonzero(~matches_this_surface | (surfaces == MISSING))
    matches_this_surface[ambiguous_indices] = find_indices(event_keys[ambiguous_indices], keys) >= 0
    matches_other_surface = find_indices(event_keys, other_surface_keys) >= 0
    names_unknown_surface = ~np.isin(surfaces, np.array(rules.surfaces, dtype=np.uint64))
    keep_mask = np.where(
        surfaces == MISSING,
        matches_this_surface | ~matches_other_surface,
        (surfaces == rules.surface) | (names_unknown_surface & (matches_this_surface | (rules.surface == MISSING))),
    )
    keep_mask &= np.isin(column_to_numpy(events, "name", MISSING), np.array(rules.name_hashes, dtype=np.uint64))
    if rules.as_of is not None:
        times = column_to_numpy(events, "time", NULL_TIMESTAMP)
        keep_mask &= (times == NULL_TIMESTAMP) | (times <= rules.as_of)
    return with_column(events, "absolute_reward", np.abs(column_to_numpy(events, "value", 0.0))).filter(keep_mask)


def _get_unattributable_masks(
    events: pa.Table, shared_mask: Mask, shown_mask: Mask, other_surface_keys: Hashes, rules: AttributionRules
) -> dict[str, Mask]:
    """Return, by cause, the events that can't be attributed even if their request has a decision.

    `shared_mask` marks those whose request has several rows, and `shown_mask` those whose item was drawn or served.
    """
    event_keys = column_to_numpy(events, "key", MISSING)
    surfaces = column_to_numpy(events, "surface", MISSING)
    has_item = column_to_numpy(events, "item", MISSING) != MISSING
    return {
        "two-surfaces": (surfaces == MISSING) & (find_indices(event_keys, other_surface_keys) >= 0),
        "unknown-surface": (surfaces != MISSING) & (surfaces != rules.surface) & (rules.surface != MISSING),
        "several-rows": ~has_item & shared_mask,
        "not-shown": has_item & ~shown_mask,
    }
