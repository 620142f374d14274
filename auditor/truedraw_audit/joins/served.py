"""Compares served records with the draws that a downstream stage changed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Hashes, Mask, RaggedArray, column_to_numpy, find_indices
from truedraw_audit.core.hashing import MISSING, hash_pair


@dataclass(frozen=True, eq=False)
class Overrides:
    # Shape (decisions,): the served list differs from the draw.
    changed_mask: Mask
    # Shape (decisions,): it was reordered or has an item that was not drawn, as opposed to a removal.
    reordered_mask: Mask
    # Shape (served items,): the hash of the request and item.
    served_keys: Hashes


def find_overrides(keys: Hashes, slates: RaggedArray, served: pa.Table | None) -> Overrides:
    """Compare the `served` records with the drawn `slates` of the requests in `keys`, shape (decisions,)."""
    changed_mask = np.zeros(len(keys), dtype=bool)
    reordered_mask = np.zeros(len(keys), dtype=bool)
    if not served:
        return Overrides(changed_mask, reordered_mask, served_keys=np.empty(0, dtype=np.uint64))
    served_lists = RaggedArray.from_table(served, "items", MISSING)
    request_keys = column_to_numpy(served, "key", MISSING)
    served_keys = hash_pair(request_keys[served_lists.row_indices], served_lists.values)
    slot_indices = find_indices(served_keys, hash_pair(keys[slates.row_indices], slates.values))
    is_out_of_order = (np.diff(slot_indices, prepend=0) <= 0) & (served_lists.element_indices > 0)
    is_reordered = served_lists.sum_by_row((slot_indices < 0) | is_out_of_order) > 0

    # Where several stages each logged their list, the user saw the last one.
    times = column_to_numpy(served, "time", NULL_TIMESTAMP)
    latest_first = np.lexsort((column_to_numpy(served, "location", 0), times))[::-1]
    matches = find_indices(keys, request_keys[latest_first])
    row_indices = np.flatnonzero(matches >= 0)
    record_indices = latest_first[matches[row_indices]]
    reordered_mask[row_indices] = is_reordered[record_indices]
    has_other_length = served_lists.lengths[record_indices] != slates.lengths[row_indices]
    changed_mask[row_indices] = is_reordered[record_indices] | has_other_length
    return Overrides(changed_mask, reordered_mask, served_keys)
