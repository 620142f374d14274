"""The fields of a version 2 decision record: its diversity rule."""

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.schema import GROUP_LIMITS
from truedraw_audit.readers.column_reader import ColumnReader
from truedraw_audit.readers.converters.arrays import get_lengths, get_valid_mask, set_null, to_floats

DIVERSITY_VERSION = 2


def read_diversity_rules(reader: ColumnReader, candidates: pa.Array) -> dict[str, pa.Array]:
    """Return `groups` and the limits of the version 2 records. In version 1, those names are unknown fields.

    A version 2 record whose rule is incomplete is rejected, because no target could obey that rule.

    Args:
        reader: The decision records.
        candidates: Their candidates, null in a lean record.
    """
    version_mask = to_floats(reader.read_count("v")) == DIVERSITY_VERSION
    if not version_mask.any():
        return {}
    rule_reader = reader.select_rows(version_mask)
    row_indices = pa.array(version_mask.cumsum() - 1, mask=~version_mask)
    limits = {name: rule_reader.read_count(name).take(row_indices) for name in GROUP_LIMITS}
    groups = rule_reader.read_id_list("groups", allow_nulls=True).take(row_indices)

    invalid_mask: Mask = np.zeros(len(reader), dtype=bool)
    invalid_mask[version_mask] = ~rule_reader.valid_mask
    reader.reject(invalid_mask, "groups is not a list of ids, or a limit on groups is not an integer")
    for name, values in limits.items():
        reader.reject(to_floats(values) < 1, f"{name} is below 1")
    has_limit = np.logical_or.reduce([get_valid_mask(values) for values in limits.values()])
    reader.reject(version_mask & ~has_limit, "v is 2, but there is no max_per_group or min_group_distance")
    full_mask = version_mask & get_valid_mask(candidates)
    reader.reject(
        full_mask & (get_lengths(groups) != get_lengths(candidates)), "candidates and groups differ in length"
    )
    return {"groups": set_null(groups, ~full_mask), **limits}
