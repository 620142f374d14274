"""The sums of many columns in each cluster of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import sum_by_index
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.core.merging import merge_pair


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Rows are stored as they are while they are fewer than the clusters.

    With many segments a batch has few rows in each, and a full matrix for each would be many times the batch's size.
    """

    # Shape (CLUSTER_COUNT, columns).
    totals: Floats | None
    # The rows that are not in `totals`: their clusters, shape (rows,), and their values, shape (columns, rows).
    pending_rows: tuple[tuple[Ints, Floats], ...] = ()

    @classmethod
    def from_rows(cls, cluster_indices: Ints, columns: Floats) -> Self:
        if len(cluster_indices) < CLUSTER_COUNT:
            return cls(None, ((cluster_indices, columns),))
        return cls(sum_by_index(cluster_indices, CLUSTER_COUNT, columns))

    def __add__(self, other: Self) -> Self:
        merged = type(self)(merge_pair(self.totals, other.totals), self.pending_rows + other.pending_rows)
        pending_count = sum(len(cluster_indices) for cluster_indices, _ in merged.pending_rows)
        return merged if pending_count < CLUSTER_COUNT else type(self)(merged.to_matrix())

    def to_matrix(self) -> Floats:
        """Return the sums of all the rows, shape (CLUSTER_COUNT, columns)."""
        pending_sums = None
        if self.pending_rows:
            cluster_indices, columns = map(np.hstack, zip(*self.pending_rows, strict=True))
            pending_sums = sum_by_index(cluster_indices, CLUSTER_COUNT, columns)
        matrix: Floats = merge_pair(self.totals, pending_sums)
        return matrix
