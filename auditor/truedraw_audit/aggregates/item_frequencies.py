"""The observed draw counts of groups of items, and those expected under the logging policy's full distribution."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, MinMax
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.strata import Strata, get_frequency_ranks
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT, LOGGING_POLICY_INDEX, WeightedBatch
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.joins.candidates import PADDING_ITEM, Candidates, gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution

# The groups, in order: each frequent item; all other items; the score ranks up to each of RANK_BOUNDS and beyond the
# last; and base-2 logarithmic bins of probability, from 1 down.
RANK_BOUNDS = (1, 2, 4, 8)
LOG2_BIN_COUNT = 14


@dataclass(frozen=True, eq=False)
class FrequencyState(Mergeable):
    """The counts of one slot."""

    # By stratum: the rows' weight, then all groups' observed counts, their expected counts and their variances.
    stratum_sums: KeyedSums
    # By (label, user bucket): observed minus expected, for each group.
    user_residuals: KeyedSums | None
    sample_weights: MinMax | None


class _GroupAssignment(NamedTuple):
    # The three groups of each logged item, shape (3, rows).
    logged_groups: Ints
    # A row has each item once, and few of the frequent ones, so those are listed sparsely; shape (entries,).
    sparse_rows: Ints
    sparse_groups: Ints
    sparse_probabilities: Floats
    # The other groups, and each row's probability of drawing from them, shape (those groups, rows).
    dense_groups: Ints
    dense_probabilities: Floats


class _RowGroups(NamedTuple):
    """The rows of a batch, grouped by a small non-negative key."""

    # Distinct and ascending.
    keys: Ints
    # Each row's index in `keys`.
    indices: Ints
    # The rows in the order of their keys, or None if they already are; and the first of them for each key.
    order: Ints | None
    starts: Ints

    @classmethod
    def from_keys(cls, keys: Ints) -> Self:
        counts = np.bincount(keys)
        distinct_keys = np.flatnonzero(counts)
        indices = (np.cumsum(counts > 0) - 1)[keys]
        is_sorted = (keys[1:] >= keys[:-1]).all()
        order = None if is_sorted else np.argsort(indices.astype(np.min_scalar_type(len(counts))), kind="stable")
        return cls(distinct_keys, indices, order, (np.cumsum(counts) - counts)[distinct_keys])

    def sum_columns(self, columns: Floats) -> Floats:
        """Sum `columns`, shape (columns, rows), into shape (keys, columns)."""
        columns = columns if self.order is None else columns.take(self.order, axis=1)
        return np.add.reduceat(columns, self.starts, axis=1).T


@dataclass(frozen=True)
class FrequencyAggregator(Aggregator[MergeableDict[int, FrequencyState]]):
    """A state for each slot."""

    items: tuple[int, ...]
    strata: Strata

    @property
    def group_count(self) -> int:
        return len(self.items) + 1 + len(RANK_BOUNDS) + 1 + LOG2_BIN_COUNT

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> MergeableDict[int, FrequencyState] | None:
        batch = weighted_batch.batch
        strata = _RowGroups.from_keys(self.strata.get_stratum_indices(batch))
        users = None
        if weighted_batch.evaluation_plan.has_dependent_rows:
            user_keys = self.strata.get_label_indices(batch) * CLUSTER_COUNT + weighted_batch.user_buckets
            users = _RowGroups.from_keys(user_keys)
        states = MergeableDict[int, FrequencyState]()
        for slot, slot_distribution in enumerate(weighted_batch.get_distributions(LOGGING_POLICY_INDEX)):
            distribution = slot_distribution.distribution
            if not isinstance(distribution, PerRowDistribution):
                return None
            weights = batch.sample_weights * batch.drawn_mask[:, slot]
            if batch.slot_count > 1:
                distribution = _narrow_greedy_slot(distribution, weights)
            groups = self._assign_groups(distribution, len(batch.dictionaries["item"]))
            sparse_weights = weights[groups.sparse_rows]
            sparse_masses = groups.sparse_probabilities * sparse_weights
            dense_masses = groups.dense_probabilities * weights
            stratum_sums = [
                np.bincount(strata.indices, weights),
                self._sum_observed(strata, groups, weights),
                self._sum_by_group(strata, groups, sparse_masses, dense_masses),
                self._sum_by_group(
                    strata,
                    groups,
                    sparse_values=sparse_masses * (sparse_weights - sparse_masses),
                    dense_values=dense_masses * (weights - dense_masses),
                ),
            ]
            user_residuals = None
            if users is not None:
                expected = self._sum_by_group(users, groups, sparse_masses, dense_masses)
                user_residuals = KeyedSums(users.keys, self._sum_observed(users, groups, weights) - expected)
            states[slot] = FrequencyState(
                stratum_sums=KeyedSums(strata.keys, np.column_stack(stratum_sums)),
                user_residuals=user_residuals,
                sample_weights=MinMax.from_values(batch.sample_weights),
            )
        return states

    def _sum_observed(self, rows: _RowGroups, groups: _GroupAssignment, weights: Floats) -> Floats:
        return _sum_by_cell((len(rows.keys), self.group_count), rows.indices, groups.logged_groups, weights)

    def _sum_by_group(
        self, rows: _RowGroups, groups: _GroupAssignment, sparse_values: Floats, dense_values: Floats
    ) -> Floats:
        """Sum values that have the shapes of the probabilities in `groups`, into shape (keys, groups)."""
        shape = (len(rows.keys), self.group_count)
        sums = _sum_by_cell(shape, rows.indices[groups.sparse_rows], groups.sparse_groups, sparse_values)
        sums[:, groups.dense_groups] = rows.sum_columns(dense_values)
        return sums

    def _assign_groups(self, distribution: PerRowDistribution, catalog_size: int) -> _GroupAssignment:
        logged_columns = distribution.logged_item_columns
        row_count = len(logged_columns)
        other_group = len(self.items)
        probabilities: Floats = distribution.probabilities.ravel("F")
        item_groups = get_frequency_ranks(distribution.candidates.items, self.items, catalog_size)

        frequent_mask = item_groups.ravel("F") < other_group
        cells = np.flatnonzero(frequent_mask)
        logged_groups = [gather_columns(item_groups, logged_columns, 0)]
        dense_groups = [np.array([other_group])]
        dense_probabilities = [(probabilities * ~frequent_mask).reshape(-1, row_count).sum(axis=0, keepdims=True)]
        for bins, first_group, bin_count in (
            (_compute_rank_bins(distribution.remaining_scores), other_group + 1, len(RANK_BOUNDS) + 1),
            (_compute_log2_bins(distribution.probabilities), other_group + len(RANK_BOUNDS) + 2, LOG2_BIN_COUNT),
        ):
            keys = np.multiply(bins, row_count, dtype=np.intp)
            keys += np.arange(row_count)[:, None]
            masses = np.bincount(keys.ravel("F"), probabilities, bin_count * row_count).astype(np.float64, copy=False)
            logged_groups.append(first_group + gather_columns(bins, logged_columns, 0).astype(np.intp))
            dense_groups.append(first_group + np.arange(bin_count))
            dense_probabilities.append(masses.reshape(bin_count, row_count))
        return _GroupAssignment(
            logged_groups=np.array(logged_groups),
            sparse_rows=cells - cells // row_count * row_count,
            sparse_groups=item_groups.ravel("F")[cells],
            sparse_probabilities=probabilities[cells],
            dense_groups=np.concatenate(dense_groups),
            dense_probabilities=np.concatenate(dense_probabilities),
        )


def _narrow_greedy_slot(distribution: PerRowDistribution, weights: Floats) -> PerRowDistribution:
    """Return `distribution` on the logged item alone if every row with a weight is certain to draw it, as its top item.

    The other candidates then add nothing to any group, and most slots of a long slate are of this kind.
    """
    columns = distribution.logged_item_columns[:, None]
    probabilities = gather_columns(distribution.probabilities, columns, 0.0)
    if ((probabilities[:, 0] < 1) & (weights > 0)).any():
        return distribution
    scores = gather_columns(distribution.remaining_scores, columns, -np.inf)
    if ((scores[:, 0] < distribution.remaining_scores.max(axis=1)) & (weights > 0)).any():
        return distribution
    candidates = Candidates(gather_columns(distribution.candidates.items, columns, PADDING_ITEM), scores)
    return PerRowDistribution(
        candidates, probabilities, scores, np.zeros(len(weights), np.intp), distribution.exhausted_mask
    )


def _compute_rank_bins(scores: Floats) -> Ints:
    """Return how many of RANK_BOUNDS each candidate's rank exceeds, shape (rows, candidates)."""
    sorted_scores = scores.copy("C")
    sorted_scores.sort(axis=1)
    bins = np.zeros(scores.shape, dtype=np.int8, order="F")
    for rank in RANK_BOUNDS:
        if rank < scores.shape[1]:
            # The copy is contiguous, which makes the comparison several times faster.
            bins += (scores < sorted_scores[:, -rank].copy()[:, None]).view(np.int8)
    return bins


def _compute_log2_bins(probabilities: Floats) -> Ints:
    # The factor keeps the last bit of a probability of exactly 1/2 or 1/4 from determining its bin.
    bits = (probabilities * (1 - 1e-9)).view(np.int64)
    bits >>= 52
    return np.asarray(np.clip(1022 - bits.astype(np.int16), 0, LOG2_BIN_COUNT - 1))


def _sum_by_cell(shape: tuple[int, int], rows: Ints, columns: Ints, values: Floats) -> Floats:
    """Return a matrix of `shape` with the sum of `values` at each row and column. The arrays broadcast together."""
    cells = rows * shape[1] + columns
    sums = np.bincount(cells.ravel(), np.broadcast_to(values, cells.shape).ravel(), shape[0] * shape[1])
    return sums.astype(np.float64, copy=False).reshape(shape)
