"""How the propensities of a flat log vary among the rows of one request."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.accumulators import sum_by_index
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT, get_cluster_indices
from truedraw_audit.core.arrays import Floats, Ints, Mask, RaggedArray, column_to_numpy
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.merging import Mergeable
from truedraw_audit.joins.decision_arrays import get_unit_hashes
from truedraw_audit.joins.flat_slates import RequestGroups, SlotMap

# 1/p is heavy-tailed, so its mean is taken at several caps: a low one has less variance, and a high one less bias.
INVERSE_CAPS = np.array([1e1, 3e1, 1e2, 3e2, 1e3, 1e4, 1e6])
_RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class CappedSums(Mergeable):
    """Sums over requests of a quantity under the sample weight, by user bucket, as a user's draws may be correlated."""

    # Shape (CLUSTER_COUNT,).
    weights: Floats
    # Shape (CLUSTER_COUNT, caps).
    weighted_sums: Floats

    @property
    def means(self) -> Floats:
        """Shape (caps,)."""
        means: Floats = self.weighted_sums.sum(axis=0) / self.weights.sum()
        return means

    @property
    def standard_errors(self) -> Floats:
        """Shape (caps,)."""
        residuals = self.weighted_sums - self.means * self.weights[:, None]
        errors: Floats = np.linalg.norm(residuals, axis=0) / self.weights.sum()
        return errors


@dataclass(frozen=True, eq=False)
class InverseSums(Mergeable):
    # The decrease in capped 1/p from the first slot to the second, and per slot from the first to the last.
    first_decreases: CappedSums
    mean_decreases: CappedSums
    # Capped 1/p at the last slot.
    last_inverses: CappedSums


@dataclass(frozen=True, eq=False)
class RequestPropensityState(Mergeable):
    """Over the requests that have valid propensities at slots 0, 1 and so on, and at least two slots."""

    request_count: int
    # The requests in which no propensity exceeds the one before, and those in which all are equal.
    non_increasing_count: int
    constant_count: int
    # The requests whose rows have different sample weights, which shows that rows were sampled one by one.
    mixed_weight_count: int
    # A request's weight is that of its first row if whole requests were sampled, and else the product of its rows'.
    request_sampled: InverseSums
    row_sampled: InverseSums

    @property
    def inverses(self) -> InverseSums:
        return self.row_sampled if self.mixed_weight_count else self.request_sampled


def aggregate_request_propensities(
    decisions: pa.Table, valid_mask: Mask, slot_map: SlotMap
) -> RequestPropensityState | None:
    """Return the state of one bucket's flat `decisions`, or None if no request has several valid rows."""
    columns = [
        name for name in ("key", "user", "position", "propensities", "sample_weight") if name in decisions.column_names
    ]
    if "propensities" not in columns:
        return None
    rows = decisions.select(columns).filter(valid_mask)
    groups = RequestGroups.from_rows(rows, slot_map)
    slates = groups.row_indices
    propensities = RaggedArray.from_table(rows, "propensities", np.nan).values[slates.values]
    invalid_mask = slates.sum_by_row(~((propensities > 0) & (propensities <= 1 + _RELATIVE_TOLERANCE))) > 0
    request_mask = (slates.lengths > 1) & ~groups.gap_mask & ~invalid_mask
    if not request_mask.any():
        return None

    previous = np.roll(propensities, 1)
    is_later_slot = slates.element_indices > 0
    has_increase = slates.sum_by_row(is_later_slot & (propensities > previous * (1 + _RELATIVE_TOLERANCE))) > 0
    has_decrease = slates.sum_by_row(is_later_slot & (propensities < previous * (1 - _RELATIVE_TOLERANCE))) > 0
    starts = slates.starts[request_mask]
    last_slots = slates.lengths[request_mask] - 1
    first, second, last = (
        1 / np.maximum(propensities[starts + slot], 1 / INVERSE_CAPS[:, None]) for slot in (0, 1, last_slots)
    )
    unit_hashes = get_unit_hashes(rows, column_to_numpy(rows, "key", MISSING))
    buckets = get_cluster_indices(unit_hashes[slates.values[starts]])

    def sum_inverses(weights: Floats) -> InverseSums:
        quantities = (first - second, (first - last) / last_slots, last)
        return InverseSums(*(_sum_capped(values, weights, buckets) for values in quantities))

    row_weights = column_to_numpy(rows, "sample_weight", 1.0)[slates.values]
    has_mixed_weights = slates.sum_by_row(is_later_slot & (row_weights != np.roll(row_weights, 1))) > 0
    request_sampled = row_sampled = sum_inverses(row_weights[starts])
    if (row_weights != 1).any():
        row_sampled = sum_inverses(np.multiply.reduceat(row_weights, slates.starts)[request_mask])
    return RequestPropensityState(
        request_count=len(starts),
        non_increasing_count=int((request_mask & ~has_increase).sum()),
        constant_count=int((request_mask & ~has_increase & ~has_decrease).sum()),
        mixed_weight_count=int((request_mask & has_mixed_weights).sum()),
        request_sampled=request_sampled,
        row_sampled=row_sampled,
    )


def _sum_capped(values: Floats, weights: Floats, buckets: Ints) -> CappedSums:
    """`values` has shape (caps, requests)."""
    return CappedSums(
        np.bincount(buckets, weights, CLUSTER_COUNT).astype(float),
        sum_by_index(buckets, CLUSTER_COUNT, values * weights),
    )
