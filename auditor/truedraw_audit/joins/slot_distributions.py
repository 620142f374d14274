"""A policy's distribution over the items at one slot of a batch of decisions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.joins.candidates import Candidates


@dataclass(frozen=True, eq=False)
class PerRowDistribution:
    """A distribution over each row's own candidates."""

    candidates: Candidates
    # Shape (rows, candidates). All zeros in a row whose slot is pinned.
    probabilities: Floats
    # Shape (rows, candidates), with -inf for the items that are no longer eligible.
    remaining_scores: Floats
    # The column of the logged item, or -1; shape (rows,).
    logged_item_columns: Ints
    # The rows where the policy has no eligible item left, shape (rows,).
    exhausted_mask: Mask


@dataclass(frozen=True, eq=False)
class SharedDistribution:
    """A few distributions over all item codes, each shared by many rows."""

    # Shape (distributions, item codes). Where a row sums to less than 1, the remainder is on items with no code.
    table: Floats
    # The distribution of each row, shape (rows,); -1 is the last one.
    table_indices: Ints

    @cached_property
    def non_negative_indices(self) -> Ints:
        indices = self.table_indices
        return np.where(indices < 0, indices + len(self.table), indices) if indices.min(initial=0) < 0 else indices


@dataclass(frozen=True, eq=False)
class SlotDistribution:
    # Shape (rows,).
    logged_item_probability: Floats
    # None where only the logged item's probability is known.
    distribution: PerRowDistribution | SharedDistribution | None = None
