"""The diversity rules of encoded decisions."""

from collections import Counter

import numpy as np
import pyarrow as pa

from truedraw.diversity import NO_GROUP, NO_LIMIT, DiversityRule
from truedraw_audit.core.arrays import Ints, Mask, RaggedArray, column_to_numpy, get_non_null_mask
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.schema import GROUP_LIMITS
from truedraw_audit.joins.candidates import Candidates, gather_columns


def get_diversity_mask(decisions: pa.Table) -> Mask:
    """Return a mask of the decisions, full or lean, that were drawn under a diversity rule."""
    mask: Mask = np.logical_or.reduce([get_non_null_mask(decisions, name) for name in GROUP_LIMITS])
    return mask


def count_diversity_limits(decisions: pa.Table, row_mask: Mask) -> Counter[tuple[str, int]]:
    """Count the decisions in `row_mask` that have each limit, by the limit's name and value."""
    counts = Counter[tuple[str, int]]()
    for name in GROUP_LIMITS:
        limits = column_to_numpy(decisions, name, 0)[row_mask & get_non_null_mask(decisions, name)]
        values, row_counts = np.unique_counts(limits)
        counts.update({(name, int(value)): int(count) for value, count in zip(values, row_counts, strict=True)})
    return counts


def build_diversity_rule(decisions: pa.Table, candidates: Candidates, pinned_items: Ints) -> DiversityRule:
    """Return the rule of full records, with limits of shape (rows, 1).

    Args:
        decisions: Records that all have a rule.
        candidates: Their logged candidates.
        pinned_items: Shape (rows, slots), with PADDING_ITEM where a slot is not pinned.
    """
    hashes = RaggedArray.from_table(decisions, "groups", MISSING).to_padded_matrix(candidates.items.shape[1], MISSING)
    groups = np.where(hashes == MISSING, NO_GROUP, (hashes >> np.uint64(1)).astype(np.int64))
    pinned_groups = np.full(pinned_items.shape, NO_GROUP)
    for slot in np.flatnonzero(pinned_items.any(axis=0)):
        pinned_groups[:, slot] = gather_columns(groups, candidates.find_item_columns(pinned_items[:, slot]), NO_GROUP)
    return DiversityRule(
        groups=groups,
        pinned_groups=pinned_groups,
        max_per_group=_read_limits(decisions, "max_per_group", default=NO_LIMIT),
        min_group_distance=_read_limits(decisions, "min_group_distance", default=1),
    )


def _read_limits(decisions: pa.Table, name: str, default: int) -> Ints:
    limits: Ints = np.minimum(column_to_numpy(decisions, name, default), NO_LIMIT).astype(np.int32)
    return limits[:, None]
