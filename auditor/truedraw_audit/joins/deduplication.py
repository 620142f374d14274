"""Distinguishes a second delivery of a record from a second event."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    NULL_TIMESTAMP,
    SECOND,
    Hashes,
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    find_duplicate_indices,
    find_run_starts,
)
from truedraw_audit.core.hashing import MISSING, hash_lists, hash_pair
from truedraw_audit.core.schema import list_inline_reward_columns
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows

MAX_RETRY_INTERVAL = 10 * SECOND


def find_first_occurrences(table: pa.Table, identities: Hashes) -> Ints:
    """Return the index of the earliest row with each row's identity, or its own if that is MISSING; shape (rows,)."""
    first_occurrences = np.arange(len(identities))
    identified_indices = np.flatnonzero(identities != MISSING)
    indices = identified_indices[find_duplicate_indices(identities[identified_indices])]
    if len(indices):
        times = column_to_numpy(table, "time", NULL_TIMESTAMP)
        locations = column_to_numpy(table, "location", 0)
        indices = indices[np.lexsort((locations[indices], times[indices], identities[indices]))]
        start_mask = find_run_starts(identities[indices])
        first_occurrences[indices] = indices[start_mask][np.cumsum(start_mask) - 1]
    return first_occurrences


def hash_decisions(decisions: pa.Table, is_flat: bool) -> Hashes:
    """Return each decision's identity: its request, and for a flat row also its position or else its item."""
    keys: Hashes = column_to_numpy(decisions, "key", MISSING)
    if not is_flat or not keys.any():
        return keys
    positions = column_to_numpy(decisions, "position", MISSING)
    row_keys = np.where(positions == MISSING, column_to_numpy(decisions, "item", MISSING), positions)
    return np.where(keys == MISSING, MISSING, hash_pair(keys, row_keys))


@dataclass(frozen=True, eq=False)
class DuplicateMasks:
    """How each decision relates to the others with its identity. Arrays have shape (rows,)."""

    is_first_occurrence: Mask
    # A later copy that has a reward where the earliest has none, or the reverse.
    is_reward_update: Mask
    # Every copy, including the earliest, of a decision whose copies disagree.
    has_item_conflict: Mask
    has_reward_conflict: Mask
    # By inline reward column: the row whose rewards count for each row.
    reward_source_indices: dict[str, Ints]


def find_duplicates(decisions: pa.Table, identities: Hashes) -> DuplicateMasks:
    """Compare the decisions that have equal `identities`, shape (rows,). MISSING equals nothing."""
    first_occurrences = find_first_occurrences(decisions, identities)
    row_indices = np.arange(len(identities))
    is_first_occurrence = first_occurrences == row_indices
    is_reward_update = has_item_conflict = has_reward_conflict = np.zeros(len(identities), dtype=bool)
    reward_source_indices: dict[str, Ints] = {}
    if not is_first_occurrence.all():
        item_hashes = hash_lists(RaggedArray.from_table(decisions, "items", MISSING))
        has_item_conflict = _expand_to_copies(item_hashes != item_hashes[first_occurrences], first_occurrences)
        for name in list_inline_reward_columns(decisions):
            rewards = RaggedArray.from_table(decisions, name, np.nan)
            has_rewards = rewards.sum_by_row(np.isnan(rewards.values)) == 0
            is_reward_update = is_reward_update | (has_rewards != has_rewards[first_occurrences])
            source_indices = row_indices.copy()
            source_indices[first_occurrences[has_rewards]] = row_indices[has_rewards]
            # Adding 0.0 turns -0.0 into 0.0, so that they hash alike.
            reward_hashes = hash_lists(RaggedArray(rewards.lengths, (rewards.values + 0.0).view(np.uint64)))
            differs = has_rewards & (reward_hashes != reward_hashes[source_indices[first_occurrences]])
            has_reward_conflict = has_reward_conflict | (
                _expand_to_copies(differs, first_occurrences) & ~has_item_conflict
            )
            reward_source_indices[name] = source_indices
    return DuplicateMasks(
        is_first_occurrence=is_first_occurrence,
        is_reward_update=is_reward_update,
        has_item_conflict=has_item_conflict,
        has_reward_conflict=has_reward_conflict,
        reward_source_indices=reward_source_indices,
    )


def _expand_to_copies(mask: Mask, first_occurrences: Ints) -> Mask:
    """Return a mask of the rows that have a copy in `mask`."""
    group_mask = np.zeros(len(mask), dtype=bool)
    group_mask[first_occurrences[mask]] = True
    return group_mask[first_occurrences]


def deduplicate_reward_events(events: pa.Table) -> tuple[pa.Table, Mask, list[FlaggedRows]]:
    """Return each event once, a mask of those that may be retries, and flags for the removed copies.

    An event may be a retry if it has no `event_id`, and equals one that was at most `MAX_RETRY_INTERVAL` earlier or,
    like itself, has no identity at all.
    """
    identities = _hash_reward_events(events)
    is_first_occurrence = find_first_occurrences(events, identities) == np.arange(len(identities))
    flagged = flag_rows("duplicates", "reward-copy", events, ~is_first_occurrence)
    events = events.filter(is_first_occurrence)
    has_identity = identities[is_first_occurrence] != MISSING
    times = column_to_numpy(events, "time", NULL_TIMESTAMP)
    contents = hash_pair(hash_request_item_pairs(events), column_to_numpy(events, "value", 0.0).view(np.uint64))
    has_event_id = column_to_numpy(events, "event_id", MISSING) != MISSING
    indices = np.flatnonzero(~has_event_id & ((times != NULL_TIMESTAMP) | ~has_identity))
    indices = indices[find_duplicate_indices(contents[indices])]
    indices = indices[np.lexsort((column_to_numpy(events, "location", 0)[indices], times[indices], contents[indices]))]
    previous, current = indices[:-1], indices[1:]
    retry_mask = np.zeros(len(times), dtype=bool)
    is_soon_after = times[current] - times[previous] <= MAX_RETRY_INTERVAL
    retry_mask[current] = is_soon_after & (contents[current] == contents[previous])
    return events, retry_mask, flagged


def _hash_reward_events(events: pa.Table) -> Hashes:
    """Return each event's identity: `event_id`, else producer and `seq`, else time and value, else MISSING."""
    times = column_to_numpy(events, "time", NULL_TIMESTAMP)
    value_bits = column_to_numpy(events, "value", 0.0).view(np.uint64)
    identities = np.where(times == NULL_TIMESTAMP, MISSING, hash_pair(hash_pair(times), value_bits))
    producers = column_to_numpy(events, "producer", MISSING)
    sequence_numbers = column_to_numpy(events, "seq", -1)
    has_sequence_number = (producers != MISSING) & (sequence_numbers >= 0)
    identities = np.where(has_sequence_number, hash_pair(producers, sequence_numbers), identities)
    event_ids = column_to_numpy(events, "event_id", MISSING)
    identities = np.where(event_ids != MISSING, event_ids, identities)
    return np.where(identities == MISSING, MISSING, hash_pair(hash_request_item_pairs(events), identities))


def hash_request_item_pairs(events: pa.Table) -> Hashes:
    return hash_pair(column_to_numpy(events, "key", MISSING), column_to_numpy(events, "item", MISSING))
