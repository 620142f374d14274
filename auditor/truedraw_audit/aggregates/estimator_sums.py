"""The sums of the estimators' terms, with their covariances, and the moments of the importance weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.cluster_sums import ClusterSums
from truedraw_audit.aggregates.exposure_sums import ExposureSums
from truedraw_audit.aggregates.lift_moments import RewardShape, WeightProducts
from truedraw_audit.aggregates.slot_moments import SlotMoments, list_slot_columns
from truedraw_audit.aggregates.terms import Term, TermInputs
from truedraw_audit.aggregates.weight_sample import WeightSample
from truedraw_audit.aggregates.weight_sums import StackedWeightSums, WeightSums
from truedraw_audit.aggregates.weighted_batch import (
    CLUSTER_COUNT,
    LOGGING_POLICY_INDEX,
    Estimand,
    WeightedBatch,
)
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.arrays import Floats, Ints, Mask, iter_groups
from truedraw_audit.core.merging import Mergeable, MergeableDict


@dataclass(frozen=True, eq=False)
class EstimatorSumsState(Mergeable):
    """Columns are laid out as `EstimatorSumsAggregator.get_columns` says."""

    # The moments of the columns over single rows; None where rows are clustered.
    moments: SlotMoments | None
    # None where rows are not clustered.
    cluster_sums: ClusterSums | None
    # By `Estimand.weights_key`.
    weights: Mapping[Estimand, WeightSums]
    # The sample weight of the rows for which an estimand has no model terms.
    weight_without_model: MergeableDict[Estimand, float]
    # By `Estimand.excluding`, indexed as `EstimatorSumsAggregator.get_product_index` says.
    weight_products: MergeableDict[tuple[int, ...], WeightProducts]
    # By metric index.
    reward_shapes: MergeableDict[int, RewardShape]
    # None unless an estimand has position-based weights.
    exposures: ExposureSums | None

    @cached_property
    def clusters(self) -> Floats | None:
        """The sum of each column in each cluster, shape (CLUSTER_COUNT, columns)."""
        return None if self.cluster_sums is None else self.cluster_sums.to_matrix()

    @cached_property
    def occupied_cluster_mask(self) -> Mask:
        """The clusters that have rows, shape (CLUSTER_COUNT,)."""
        return np.asarray(np.any(np.asarray(self.clusters), axis=1))

    @cached_property
    def column_totals(self) -> Floats:
        """Shape (columns,)."""
        if self.moments is not None:
            return self.moments.column_totals
        return np.asarray(np.sum(np.asarray(self.clusters), axis=0))


class _RowValues(NamedTuple):
    """The values of one batch that are summed for each segment."""

    # Shape (blocks * batch slots, rows).
    columns: Floats
    # Stacked for the distinct weights.
    weights: WeightSample
    # Shape (distinct weights, rows), or (rows,) if they all exclude the same rows.
    sample_weights: Floats
    # The index of the weights of each estimand that has no model terms.
    weight_indices_without_model: dict[Estimand, int]


def _get_block_key(estimand: Estimand, term: Term) -> tuple[Estimand, Term]:
    return estimand if term.reads_rewards else estimand.weights_key, term


@dataclass(frozen=True)
class EstimatorSumsAggregator(Aggregator[MergeableDict[int, EstimatorSumsState]]):
    """Sums every term for every estimand and slot, by segment code."""

    estimands: tuple[Estimand, ...]
    terms: tuple[Term, ...]
    clip: float

    def __hash__(self) -> int:
        # Hashing every estimand for each lookup would take time quadratic in the number of targets.
        return hash((len(self.estimands), self.estimands[:1], self.estimands[-1:]))

    @cached_property
    def estimand_set(self) -> frozenset[Estimand]:
        return frozenset(self.estimands)

    @cached_property
    def _block_indices(self) -> dict[tuple[Estimand, Term], int]:
        """Each estimand and term has a block of columns, one for each slot."""
        keys = [_get_block_key(estimand, term) for estimand in self.estimands for term in self.get_terms(estimand)]
        return {key: index for index, key in enumerate(dict.fromkeys(keys))}

    @cached_property
    def _weight_indices(self) -> dict[Estimand, int]:
        """The index of each distinct `Estimand.weights_key`."""
        keys = dict.fromkeys(estimand.weights_key for estimand in self.estimands)
        return {key: index for index, key in enumerate(keys)}

    @cached_property
    def _target_weight_indices(self) -> dict[tuple[int, ...], list[int]]:
        """The indices of the weights other than the logging policy's, grouped by the rows that they exclude."""
        indices: dict[tuple[int, ...], list[int]] = {estimand.excluding: [] for estimand in self.estimands}
        for key, index in self._weight_indices.items():
            if key.target != LOGGING_POLICY_INDEX:
                indices[key.excluding].append(index)
        return indices

    def get_product_index(self, estimand: Estimand) -> int | None:
        """Return an estimand's index in its `WeightProducts`, or None for the logging policy, whose weights are 1."""
        if estimand.target == LOGGING_POLICY_INDEX:
            return None
        return 1 + self._target_weight_indices[estimand.excluding].index(self._weight_indices[estimand.weights_key])

    def get_terms(self, estimand: Estimand) -> list[Term]:
        return [term for term in self.terms if estimand.uses_model or not term.uses_model]

    def get_columns(self, estimand: Estimand, term: Term, slot_count: int) -> Ints:
        """Return the indices of a term's columns in the state, shape (slots,)."""
        first_column = self._block_indices[_get_block_key(estimand, term)] * slot_count
        return np.arange(first_column, first_column + slot_count)

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> MergeableDict[int, EstimatorSumsState]:
        batch = weighted_batch.batch
        blocks = np.empty((len(self._block_indices), batch.slot_count, len(batch)))
        pending_blocks = dict(self._block_indices)
        estimands_without_model = []
        for estimand in self.estimands:
            inputs = TermInputs(weighted_batch, estimand, self.clip)
            has_model = inputs.target_predictions is not None
            if not has_model:
                estimands_without_model.append(estimand)
            for term in self.terms:
                block_index = pending_blocks.pop(_get_block_key(estimand, term), None)
                if block_index is not None:
                    blocks[block_index] = term.compute(inputs).T if has_model or not term.uses_model else 0

        columns = blocks.reshape(-1, len(batch))
        weights = WeightSample.stack([weighted_batch.get_weight_sample(key) for key in self._weight_indices])
        keys = list(self._weight_indices)
        sample_weights = weighted_batch.get_sample_weights(keys[0])
        if len(self._target_weight_indices) > 1:
            sample_weights = np.array([weighted_batch.get_sample_weights(key) for key in keys])
        values = _RowValues(
            columns,
            weights,
            sample_weights,
            {estimand: self._weight_indices[estimand.weights_key] for estimand in estimands_without_model},
        )
        return MergeableDict(
            {
                segment: self._aggregate_rows(weighted_batch, values, row_indices)
                for segment, row_indices in iter_groups(batch.get_label_codes("segment"))
            }
        )

    def _aggregate_rows(
        self, weighted_batch: WeightedBatch, values: _RowValues, row_indices: Ints | slice
    ) -> EstimatorSumsState:
        plan = weighted_batch.evaluation_plan
        slot_count = weighted_batch.batch.slot_count
        block_count = len(self._block_indices)
        columns = values.columns[:, row_indices]
        moments = cluster_sums = None
        if plan.clustering is None:
            moments = SlotMoments.from_matrix(columns.T, block_count, plan.slot_count)
        else:
            cluster_sums = ClusterSums.from_rows(weighted_batch.cluster_indices[row_indices], columns)
            if slot_count < plan.slot_count:
                padded = np.zeros((CLUSTER_COUNT, block_count * plan.slot_count), order="F")
                padded[:, list_slot_columns(block_count, slot_count, plan.slot_count)] = cluster_sums.to_matrix()
                cluster_sums = ClusterSums(padded)

        weights = values.weights.take(row_indices)
        weight_sums = WeightSums.from_weights(values.sample_weights[..., row_indices], weights, plan.slot_count)
        weight_without_model = MergeableDict(
            {
                estimand: float(weight_sums.s[index, 0])
                for estimand, index in values.weight_indices_without_model.items()
            }
        )
        return EstimatorSumsState(
            moments=moments,
            cluster_sums=cluster_sums,
            weights=StackedWeightSums(self._weight_indices, weight_sums),
            weight_without_model=weight_without_model,
            weight_products=self._sum_weight_products(weighted_batch, weights, row_indices),
            reward_shapes=self._compute_reward_shapes(weighted_batch, row_indices),
            exposures=ExposureSums.from_rows(weighted_batch, self.estimands, row_indices)
            if self._has_exposures
            else None,
        )

    @cached_property
    def _has_exposures(self) -> bool:
        return any(isinstance(estimand.weighting, PositionBasedWeighting) for estimand in self.estimands)

    def _sum_weight_products(
        self, weighted_batch: WeightedBatch, weights: WeightSample, row_indices: Ints | slice
    ) -> MergeableDict[tuple[int, ...], WeightProducts]:
        """`weights` are stacked, and have only the rows at `row_indices`."""
        products = MergeableDict[tuple[int, ...], WeightProducts]()
        for excluding, indices in self._target_weight_indices.items():
            products[excluding] = WeightProducts.from_weights(
                weighted_batch.get_sample_weights(Estimand(LOGGING_POLICY_INDEX, excluding=excluding))[row_indices],
                weights.weights[indices],
                slot_count=weighted_batch.evaluation_plan.slot_count,
                multipliers=weights.multipliers[indices[0]] if indices and weights.multipliers is not None else None,
            )
        return products

    def _compute_reward_shapes(
        self, weighted_batch: WeightedBatch, row_indices: Ints | slice
    ) -> MergeableDict[int, RewardShape]:
        batch = weighted_batch.batch
        sample_weights = batch.sample_weights[row_indices]
        slot_count = weighted_batch.evaluation_plan.slot_count
        return MergeableDict(
            {
                metric: RewardShape.from_rewards(batch.get_rewards(metric)[row_indices], sample_weights, slot_count)
                for metric in {estimand.metric for estimand in self.estimands}
            }
        )
