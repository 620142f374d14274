"""Distinguishes the context fields that result from the draw from those that describe the request."""

import re

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Hashes, Ints, Mask, column_to_numpy
from truedraw_audit.core.column_hints import ITEM_ATTRIBUTE_NAMES, match_name
from truedraw_audit.core.context_fields import iter_context_fields
from truedraw_audit.core.hashing import MISSING, hash_text

# A ranker that gives each country its own items makes the country a function of the item. Only the name shows that.
_REQUEST_FIELD_NAMES = re.compile(
    r".*(user|visitor|customer|member|session|segment|cohort|audience|persona|country|region|city|market|locale|lang"
    r"|device|platform|browser|query|page|channel|gender|tier|variant|bucket|experiment).*|os|age(group|band)?|geo"
)
_ITEM_PREFIXES = re.compile(r"(item|product|article|sku).*")
# The limits on a field's change rate within an item, relative to its change rate overall. They allow for an
# attribute that is updated, as a price is.
_MAX_CHANGE_RATIO = 0.02
_MAX_CHANGE_RATIO_WITH_ITEM_NAME = 0.5
_MIN_EXPECTED_CHANGES = 20
_MAX_UNREWARDED_OUTCOME_FRACTION = 0.001


def find_item_attributes(sample: pa.Table) -> list[str]:
    """Return the context fields of `sample` whose value the item determines, at any one time."""
    items = column_to_numpy(sample, "item", 0)
    units = column_to_numpy(sample, "unit", MISSING)
    time_order = np.argsort(column_to_numpy(sample, "time", NULL_TIMESTAMP), kind="stable")
    item_order = time_order[np.argsort(items[time_order], kind="stable")]

    def find_changes(hashes: Hashes, order: Ints, *, same_item: bool) -> Mask:
        """Return whether the value changes, for each consecutive pair of rows of two users."""
        first = order[:-1]
        second = order[1:]
        pair_mask = units[first] != units[second]
        if same_item:
            pair_mask &= items[first] == items[second]
        return np.asarray(hashes[first] != hashes[second])[pair_mask]

    def is_determined(hashes: Hashes, row_mask: Mask, max_ratio: float) -> bool:
        changes_within = find_changes(hashes, item_order[row_mask[item_order]], same_item=True)
        changes_overall = find_changes(hashes, time_order[row_mask[time_order]], same_item=False)
        expected_count = len(changes_within) * changes_overall.sum() / max(len(changes_overall), 1)
        return bool(expected_count >= _MIN_EXPECTED_CHANGES and changes_within.sum() <= max_ratio * expected_count)

    names = []
    for name, values in iter_context_fields(sample):
        if match_name(_REQUEST_FIELD_NAMES, name) and not match_name(_ITEM_PREFIXES, name):
            continue
        max_ratio = _MAX_CHANGE_RATIO_WITH_ITEM_NAME if match_name(ITEM_ATTRIBUTE_NAMES, name) else _MAX_CHANGE_RATIO
        hashes = hash_text(values)
        # A null is either one of the attribute's values, or a gap in it.
        if any(is_determined(hashes, mask, max_ratio) for mask in (np.ones(len(hashes), bool), hashes != MISSING)):
            names.append(name)
    return names


def find_outcome_fields(sample: pa.Table) -> list[str]:
    """Return the context fields of `sample` that vary only among rewarded rows, as dwell time does among clicks."""
    rewarded_mask = column_to_numpy(sample, "is_rewarded", False)
    if rewarded_mask.all():
        return []
    names = []
    for name, values in iter_context_fields(sample):
        hashes = hash_text(values)
        distinct_hashes, counts = np.unique(hashes[~rewarded_mask], return_counts=True)
        varying_mask = hashes != distinct_hashes[counts.argmax()]
        is_constant_without_reward = varying_mask[~rewarded_mask].mean() <= _MAX_UNREWARDED_OUTCOME_FRACTION
        if is_constant_without_reward and varying_mask[rewarded_mask].sum() > varying_mask[~rewarded_mask].sum():
            names.append(name)
    return names
