"""Keeps invalid rows that the user filtered out from being judged as unreadable."""

from dataclasses import replace

import numpy as np

from truedraw_audit.core.arrays import column_to_numpy
from truedraw_audit.core.schema import ChunkTables
from truedraw_audit.joins.filters import DecisionFilter


def drop_filtered_rejections(tables: ChunkTables, decision_filter: DecisionFilter) -> ChunkTables:
    """Move the rejected decisions that `decision_filter` excludes from `rejected` to `skipped`."""
    if not tables.rejected or not tables.rejected_fields:
        return tables
    locations = column_to_numpy(tables.rejected_fields, "location", 0)
    selected_mask = decision_filter.get_mask(tables.rejected_fields)
    # The slots of one row of lists share a location.
    filtered_locations = np.setdiff1d(locations[~selected_mask], locations[selected_mask])
    filtered_mask = np.isin(column_to_numpy(tables.rejected, "location", 0), filtered_locations)
    if not filtered_mask.any():
        return tables
    skipped = {**tables.skipped, "invalid rows that a filter excludes": int(filtered_mask.sum())}
    return replace(tables, rejected=tables.rejected.filter(~filtered_mask), skipped=skipped)
