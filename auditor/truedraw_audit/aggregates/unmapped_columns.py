"""Samples of the columns that have no role, on which a flat log's or a reward file's columns are tested for one."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.hash_sample import HashSample, SampleSize
from truedraw_audit.core.arrays import (
    Array,
    Floats,
    Hashes,
    Mask,
    column_to_numpy,
    combine_chunks,
    fill_nulls,
    get_column,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, hash_pair, hash_text
from truedraw_audit.core.merging import Mergeable
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.core.schema import (
    UNMAPPED_ID_PREFIX,
    UNMAPPED_NUMBER_PREFIX,
    UNMAPPED_PREFIXES,
    list_inline_reward_columns,
)
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.deduplication import hash_request_item_pairs

# The test of an id column needs pairs of rows with one id. A sample of c * sqrt(n) of n rows has c**2 / 2 such pairs,
# here about 500, for each other row that an id has on average.
_REQUEST_SAMPLE_SIZE = SampleSize(8_192, root_factor=32)
_REWARD_GROUP_SAMPLE_SIZE = SampleSize(1_024)
_EVENT_SAMPLE_SIZE = SampleSize(4_096)


@dataclass(frozen=True, eq=False)
class RewardGroupSamples(Mergeable):
    """Rows with `item`, `propensity` and the numeric columns. Either group may be a small fraction of the log."""

    rewarded: HashSample
    unrewarded: HashSample


@dataclass(frozen=True, eq=False)
class UnmappedColumnSamples(Mergeable):
    # Whole requests, with `item`, `propensity`, any `position` and `user`, the numeric columns and the ids' hashes.
    requests: HashSample
    # None unless the rows have numeric columns and their own rewards.
    reward_groups: RewardGroupSamples | None


def sample_decisions(decisions: pa.Table, selected_mask: Mask) -> UnmappedColumnSamples | None:
    """Sample a chunk's encoded `decisions`, which also have the unmapped columns as they were read."""
    id_keys, number_keys = (_list_keys(decisions, prefix) for prefix in (UNMAPPED_ID_PREFIX, UNMAPPED_NUMBER_PREFIX))
    if not id_keys and not number_keys:
        return None
    hashes = column_to_numpy(decisions, "key", MISSING)
    if not hashes.all():
        hashes = np.where(hashes == MISSING, hash_pair(column_to_numpy(decisions, "row", 0)), hashes)
    items = _get_slot_values(decisions, "items", MISSING)
    draws = _build_draws(decisions, hashes, items, _get_slot_values(decisions, "propensities", np.nan))

    reward_groups = None
    if number_keys and (reward_columns := list_inline_reward_columns(decisions)):
        rewarded_mask = _get_slot_values(decisions, reward_columns[0], 0.0) != 0
        reward_groups = _sample_reward_groups(draws, rewarded_mask & selected_mask, ~rewarded_mask & selected_mask)

    for name in (*id_keys, *sorted({"position", "user"}.intersection(decisions.column_names))):
        draws = draws.append_column(name, decisions[name])
    requests = HashSample.from_rows(draws, _REQUEST_SAMPLE_SIZE, selected_mask)
    # Hashing every id would cost more than all the rest.
    for key in id_keys:
        id_hashes = _hash_ids(combine_chunks(requests.candidates[key]))
        requests = replace(requests, candidates=with_column(requests.candidates, key, id_hashes))
    return UnmappedColumnSamples(requests, reward_groups)


def sample_joined_rows(batch: Batch) -> RewardGroupSamples | None:
    """Sample rows whose rewards are events. Only those keep their numeric columns through the join."""
    if not _list_keys(batch.table, UNMAPPED_NUMBER_PREFIX):
        return None
    draws = _build_draws(batch.table, batch.request_hashes, batch.items[:, 0], batch.propensities[:, 0])
    rewarded_mask = batch.get_rewards(PRIMARY_METRIC_INDEX)[:, 0] != 0
    return _sample_reward_groups(draws, rewarded_mask, ~rewarded_mask)


def sample_reward_columns(events: pa.Table | None, encoded_events: pa.Table | None) -> HashSample | None:
    """Sample the unmapped columns of reward `events`, with the hash of their request, item and name as `hash`."""
    if not events or not encoded_events or not (keys := _list_keys(events, UNMAPPED_PREFIXES)):
        return None
    hashes = hash_pair(hash_request_item_pairs(encoded_events), column_to_numpy(encoded_events, "name", MISSING))
    return HashSample.from_rows(with_column(events.select(keys), "hash", hashes), _EVENT_SAMPLE_SIZE)


def _list_keys(table: pa.Table, prefix: str | tuple[str, ...]) -> list[str]:
    return [name for name in table.column_names if name.startswith(prefix)]


def _get_slot_values(decisions: pa.Table, name: str, fill_value: object) -> Array:
    """Return a list column of flat rows, each of which has one slot."""
    lists = get_column(decisions, name)
    return np.full(len(decisions), fill_value) if lists is None else fill_nulls(lists.flatten(), fill_value)


def _build_draws(rows: pa.Table, hashes: Hashes, items: Array, propensities: Floats) -> pa.Table:
    numbers = {key: rows[key] for key in _list_keys(rows, UNMAPPED_NUMBER_PREFIX)}
    return pa.table({"hash": hashes, "item": items, "propensity": propensities, **numbers})


def _sample_reward_groups(draws: pa.Table, rewarded_mask: Mask, unrewarded_mask: Mask) -> RewardGroupSamples:
    masks = (rewarded_mask, unrewarded_mask)
    return RewardGroupSamples(*(HashSample.from_rows(draws, _REWARD_GROUP_SAMPLE_SIZE, mask) for mask in masks))


def _hash_ids(ids: pa.Array) -> Hashes:
    """Return MISSING for a null."""
    if pa.types.is_integer(ids.type):
        return np.where(fill_nulls(ids.is_valid(), False), hash_pair(fill_nulls(ids, 0)), MISSING)
    return hash_text(ids.cast(pa.string()))
