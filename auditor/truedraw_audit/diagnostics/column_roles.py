"""Statistics that show whether a column with no role holds positions, sampling weights or event types."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.unmapped_columns import RewardGroupSamples
from truedraw_audit.core.arrays import Array, Floats, Ints, column_to_numpy, find_run_starts
from truedraw_audit.core.column_hints import (
    MAX_LEVEL_COUNT,
    MAX_POSITION,
    POLICY_SETTING_NAMES,
    POSITION_NAMES,
    SAMPLING_NAMES,
    WEIGHT_NAMES,
    match_name,
)
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.core.schema import UNMAPPED_NUMBER_PREFIX, UNMAPPED_TEXT_PREFIX

_MIN_CONSISTENT_FRACTION = 0.99
_MIN_ROW_COUNT = 20
_POSITION_ROW_COUNT = 4_096
# The largest probability that a column unrelated to the reward shows the separation of a downsampled log.
_MAX_SEPARATION_P_VALUE = 1e-9
_MAX_ROUND_LEVEL_COUNT = 4
_MIN_MIXED_FRACTION = 0.02


class PositionColumn(NamedTuple):
    name: str
    # Whether the rows of nearly every request are numbered 0, 1, ... or 1, 2, ..., and some request has several.
    numbers_each_request: bool


class WeightColumn(NamedTuple):
    name: str
    # Whether it holds the probability that a row was kept, and not its inverse.
    is_rate: bool
    # Whether unrewarded rows have the heavier weights, as when they are downsampled.
    depends_on_reward: bool


def find_position_columns(sample: pa.Table) -> list[PositionColumn]:
    """Return the columns that number the rows of each request, or that vary and are named like a position."""
    row_indices = _select_distinct_rows(sample)
    requests = column_to_numpy(sample, "hash", MISSING)[row_indices]
    columns = []
    for name in _list_columns(sample, UNMAPPED_NUMBER_PREFIX):
        values = column_to_numpy(sample, UNMAPPED_NUMBER_PREFIX + name, np.nan)[row_indices]
        positions = values[(values >= 0) & (values <= MAX_POSITION) & (values == np.floor(values))]
        if len(positions) < _MIN_CONSISTENT_FRACTION * len(values) or len(np.unique(positions)) < 2:
            continue
        order = np.lexsort((values, requests))
        start_mask = find_run_starts(requests[order])
        request_indices = np.cumsum(start_mask) - 1
        expected = np.arange(len(order)) - np.flatnonzero(start_mask)[request_indices] + min(positions.min(), 1)
        is_numbered = np.bincount(request_indices, values[order] != expected) == 0
        is_confirmed = bool(not start_mask.all() and is_numbered.mean() >= _MIN_CONSISTENT_FRACTION)
        if is_confirmed or match_name(POSITION_NAMES, name):
            columns.append(PositionColumn(name, numbers_each_request=is_confirmed))
    return columns


def _select_distinct_rows(sample: pa.Table) -> Ints:
    """Return the indices of about `_POSITION_ROW_COUNT` rows of whole requests, without the copies from retries."""
    requests = column_to_numpy(sample, "hash", MISSING)
    indices = np.flatnonzero(requests <= np.sort(requests)[:_POSITION_ROW_COUNT].max(initial=0))
    identities = hash_pair(requests[indices], column_to_numpy(sample, "item", MISSING)[indices])
    return indices[np.unique(identities, return_index=True)[1]]


def find_weight_columns(samples: RewardGroupSamples) -> list[WeightColumn]:
    """Return the columns that look like a sampling weight or rate. A constant one would not change any estimate."""
    rewarded_count = len(samples.rewarded.table)
    table = pa.concat_tables([samples.rewarded.table, samples.unrewarded.table], promote_options="permissive")
    items = column_to_numpy(table, "item", 0)
    propensities = column_to_numpy(table, "propensity", np.nan)
    valid_mask = (propensities > 0) & (propensities <= 1)
    columns = []
    for name in _list_columns(table, UNMAPPED_NUMBER_PREFIX):
        values = column_to_numpy(table, UNMAPPED_NUMBER_PREFIX + name, np.nan)
        values = np.where(np.isnan(values), 1.0, values)
        levels = np.unique(values)
        if len(levels) < 2 or levels[0] <= 0 or np.isinf(levels[-1]) or match_name(POSITION_NAMES, name):
            continue
        if any(
            _is_constant(operator(values[valid_mask], propensities[valid_mask]))
            for operator in (np.multiply, np.divide)
        ):
            continue
        is_rate = bool(levels[-1] <= 1)
        weights = 1 / values if is_rate else values
        rewarded, unrewarded = np.split(weights, [rewarded_count])
        is_weight_scale = is_rate or levels[0] >= 1
        depends_on_reward = is_weight_scale and len(levels) <= MAX_LEVEL_COUNT and _is_heavier(unrewarded, rewarded)
        is_named = is_weight_scale and match_name(WEIGHT_NAMES, name)
        is_round = (
            _has_round_levels(weights)
            and not _is_heavier(rewarded, unrewarded)
            and not _is_determined_by(values, propensities)
            and not match_name(POLICY_SETTING_NAMES, name)
        )
        is_suggestive = (is_named or is_round) and not _is_determined_by(values, items)
        if depends_on_reward or is_suggestive or match_name(SAMPLING_NAMES, name):
            columns.append(WeightColumn(name, is_rate=is_rate, depends_on_reward=bool(depends_on_reward)))
    return columns


def find_event_type_columns(sample: pa.Table) -> list[str]:
    """Return the low-cardinality columns that differ between the events of one request and item.

    An attribute of the request or of the item, such as a device or a category, is equal among those events.
    """
    groups = column_to_numpy(sample, "hash", MISSING)
    group_count = len(np.unique(groups))
    columns = []
    for name in _list_columns(sample, UNMAPPED_TEXT_PREFIX):
        values = column_to_numpy(sample, UNMAPPED_TEXT_PREFIX + name, MISSING)
        order = np.lexsort((values, groups))
        change_mask = find_run_starts(values[order]) & ~find_run_starts(groups[order])
        mixed_count = len(np.unique(groups[order][change_mask]))
        if len(np.unique(values)) <= _MIN_ROW_COUNT and mixed_count >= max(_MIN_MIXED_FRACTION * group_count, 3):
            columns.append(name)
    return columns


def _list_columns(table: pa.Table, prefix: str) -> list[str]:
    return sorted(key.removeprefix(prefix) for key in table.column_names if key.startswith(prefix))


def _is_constant(values: Floats) -> bool:
    return bool(len(values) and np.allclose(values, values[0], rtol=1e-3, atol=0))


def _is_determined_by(values: Floats, keys: Array) -> bool:
    """Return whether rows with equal `keys` have equal `values`, given enough such rows to tell."""
    order = np.argsort(keys)
    repeat_mask = ~find_run_starts(keys[order])
    return bool(repeat_mask.sum() >= _MIN_ROW_COUNT and not find_run_starts(values[order])[repeat_mask].any())


def _is_heavier(weights: Floats, reference_weights: Floats) -> bool:
    """Return whether 90% of `weights` exceed every reference weight, or 10% do and the reference weights are all 1."""
    if min(len(weights), len(reference_weights)) < _MIN_ROW_COUNT:
        return False
    fraction = float((weights > reference_weights.max()).mean())
    min_fraction = 0.1 if (reference_weights == 1).all() else 0.9
    return fraction >= min_fraction and (1 - fraction) ** len(reference_weights) < _MAX_SEPARATION_P_VALUE


def _has_round_levels(weights: Floats) -> bool:
    """Return whether `weights` take the value 1 and otherwise only a few multiples of 10."""
    levels, counts = np.unique(weights.round(6), return_counts=True)
    has_round_levels = len(levels) <= _MAX_ROUND_LEVEL_COUNT and levels[0] == 1 and (levels[1:] % 10 == 0).all()
    return bool(has_round_levels and counts.min() >= _MIN_ROW_COUNT)
