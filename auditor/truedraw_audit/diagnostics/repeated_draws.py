"""Find the column within whose values the logging policy repeats its draw.

For two rows i and j that were drawn independently, `1[item_j == item_i] / propensity_j` has an expectation of at most
1, however personalized the policy is. If the draw is fixed per id, it is `1 / propensity_j` for rows of one id.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Hashes, column_to_numpy, find_run_starts
from truedraw_audit.core.column_hints import ITEM_ATTRIBUTE_NAMES, MIN_CLUSTER_COUNT, UNIT_NAMES, match_name
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.core.schema import UNMAPPED_ID_PREFIX, UNMAPPED_NUMBER_PREFIX

# Smaller propensities are raised to this, which bounds the statistic's variance and can only lower its mean.
_MIN_PROPENSITY = 0.05
_MIN_Z_SCORE = 4.5
_MIN_REPEAT_FRACTION = 0.1
# Keeps a placeholder id, such as "anonymous", from outweighing the real ones.
_MAX_ROWS_PER_ID = 8


class RepeatedDraws(NamedTuple):
    column: str
    # The fraction of the pairs of rows with one id that share a draw: 0 if independent, and 1 if fixed per id.
    repeat_fraction: float
    # The mean number of sampled rows that an id has after its first.
    extra_row_count: float


def find_randomization_unit(sample: pa.Table) -> RepeatedDraws | None:
    """Return the column to cluster by, if draws repeat within any. Repeats within a known user don't count."""
    keys = sorted(key for key in sample.column_names if key.startswith((UNMAPPED_ID_PREFIX, UNMAPPED_NUMBER_PREFIX)))
    candidates = list(filter(None, (_measure_repeats(sample, key) for key in keys)))
    if not candidates:
        return None
    # A region repeats draws only as far as its visitors do, so columns with much weaker repeats are left out. Among the
    # others, the design effect grows with the rows per id: it is larger for a visitor than for a session.
    min_fraction = max(candidate.repeat_fraction for candidate in candidates) / 2
    strong_candidates = [candidate for candidate in candidates if candidate.repeat_fraction >= min_fraction]
    return max(strong_candidates, key=lambda candidate: candidate.repeat_fraction * candidate.extra_row_count)


def _get_id_hashes(table: pa.Table, key: str) -> Hashes:
    """Return MISSING for a null, and for a number that is not an integer."""
    if key.startswith(UNMAPPED_ID_PREFIX):
        return column_to_numpy(table, key, MISSING)
    values = column_to_numpy(table, key, np.nan)
    return np.where(values == np.floor(values), hash_pair(values.view(np.uint64)), MISSING)


def _measure_repeats(table: pa.Table, key: str) -> RepeatedDraws | None:
    name = key.partition(":")[2]
    ids = _get_id_hashes(table, key)
    propensities = column_to_numpy(table, "propensity", np.nan)
    positions, requests = (column_to_numpy(table, column, MISSING) for column in ("position", "hash"))
    order = np.flatnonzero((ids != MISSING) & (propensities > 0) & (propensities <= 1))
    id_count = int(find_run_starts(np.sort(ids[order])).sum())
    if id_count < MIN_CLUSTER_COUNT or id_count == len(order):
        return None
    extra_row_count = len(order) / id_count - 1
    # One sort orders the rows by 12 bits of the position, then 34 of the id, then 18 of the request.
    sort_keys = positions << np.uint64(52)
    sort_keys |= (ids >> np.uint64(30) << np.uint64(18)) | (requests & np.uint64(2**18 - 1))
    order = order[np.argsort(sort_keys[order])]
    start_mask = find_run_starts(ids[order])
    order = order[np.arange(len(order)) - np.flatnonzero(start_mask)[start_mask.cumsum() - 1] < _MAX_ROWS_PER_ID]
    ids, positions, requests, propensities = (values[order] for values in (ids, positions, requests, propensities))
    items, users = (column_to_numpy(table, column, MISSING)[order] for column in ("item", "user"))
    # An attribute of the item repeats the item by construction.
    is_item_attribute = match_name(ITEM_ATTRIBUTE_NAMES, name) or id_count <= find_run_starts(np.sort(items)).sum()
    if is_item_attribute and not (match_name(UNIT_NAMES, name) and name.lower() != "subject"):
        return None

    # Each row is paired with the row before it.
    same_user_mask = ~find_run_starts(users) & (users != MISSING)
    comparable_mask = ~find_run_starts(positions) & find_run_starts(requests) & ~same_user_mask
    same_id_mask = comparable_mask & ~find_run_starts(ids)
    if not same_id_mask.any():
        return None
    inverse_propensities = 1 / np.maximum(propensities, _MIN_PROPENSITY)
    statistics = (~find_run_starts(items) * inverse_propensities)[same_id_mask]
    # Pairs of different ids give the null distribution. Propensities that are too low raise its mean above 1, which is
    # for the calibration check to report.
    null_statistics = (items == np.roll(items, _MAX_ROWS_PER_ID)) * inverse_propensities
    baseline = max(1.0, float(null_statistics.mean()))
    excess = float(statistics.mean()) - baseline
    max_mean = float(inverse_propensities[same_id_mask].mean())
    # Equal items may be too rare in the sample to show their variance, so it is at least that of a uniform policy.
    variance = max(float(null_statistics.var()), baseline * max_mean)
    standard_error = np.sqrt(variance / len(statistics))
    if excess < max(_MIN_Z_SCORE * standard_error, _MIN_REPEAT_FRACTION * (max_mean - baseline)):
        return None
    return RepeatedDraws(name, repeat_fraction=excess / (max_mean - baseline), extra_row_count=extra_row_count)
