"""Importance-weighted sums of the rewards that are excluded, unknown, pending or repeated."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, sum_by_index
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.excess_weight_bins import EXCESS_BIN_COUNT, get_excess_bin_indices
from truedraw_audit.aggregates.log_bins import get_bin_indices
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats, RaggedArray
from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.joins.reward_adjustments import Adjustment

_KINDS_WITHOUT_SLOT = (Adjustment.UNCREDITED, Adjustment.UNREADABLE)


@dataclass(frozen=True, eq=False)
class AdjustmentSums(Mergeable):
    """Sums over slots, where a is the adjustment times the sample weight, and w the importance weight."""

    a: float
    wa: float
    # The sums of a * a, w * a * a and w * a * w * a.
    aa: float
    waa: float
    wawa: float
    # The sums of the positive and of the negative values of (w - 1) * a.
    max_shift: float
    min_shift: float

    @classmethod
    def from_amounts(cls, a: Floats, possible_weights: Floats) -> Self:
        """`a` has shape (amounts,), and `possible_weights` (amounts, slots that each may belong to)."""
        shifts = (possible_weights - 1) * a[:, None]
        wa = possible_weights.mean(axis=1) * a
        return cls(
            a=float(a.sum()),
            wa=float(wa.sum()),
            aa=float((a * a).sum()),
            waa=float((wa * a).sum()),
            wawa=float((wa * wa).sum()),
            max_shift=float(shifts.max(axis=1, initial=0).sum()),
            min_shift=float(shifts.min(axis=1, initial=0).sum()),
        )


@dataclass(frozen=True)
class AdjustmentAggregator(Aggregator[MergeableDict[Adjustment, AdjustmentSums]]):
    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> MergeableDict[Adjustment, AdjustmentSums]:
        batch = weighted_batch.batch
        sums = MergeableDict[Adjustment, AdjustmentSums]()
        for kind in Adjustment:
            column_name = kind.get_column_name(self.estimand.metric)
            if column_name not in batch.table.column_names:
                continue
            amounts = RaggedArray.from_table(batch.table, column_name, 0.0).to_padded_matrix(batch.slot_count, 0.0)
            rows, slots = np.nonzero(amounts != 0)
            if not len(rows):
                continue
            a = amounts[rows, slots] * weighted_batch.get_sample_weights(self.estimand)[rows]
            weights = weighted_batch.compute_row_weights(self.estimand, rows)
            possible_weights = weights if kind in _KINDS_WITHOUT_SLOT else weights[np.arange(len(rows)), slots, None]
            sums[kind] = AdjustmentSums.from_amounts(a, possible_weights)
        return sums


@dataclass(frozen=True)
class PendingEventAggregator(Aggregator[Floats]):
    """Sums of 1, x and x * x over the rewarded slots, by excess weight; shape (bins, 3).

    x is the slot's pending reward over its observed reward, clipped to [0, 1].
    """

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats:
        batch = weighted_batch.batch
        rewards = batch.get_rewards(self.estimand.metric)
        mask = (rewards != 0) & (weighted_batch.get_sample_weights(self.estimand) > 0)[:, None]
        ratios = np.zeros(np.count_nonzero(mask))
        if (column_name := Adjustment.PENDING.get_column_name(self.estimand.metric)) in batch.table.column_names:
            amounts = RaggedArray.from_table(batch.table, column_name, 0.0).to_padded_matrix(batch.slot_count, 0.0)
            ratios = (amounts[mask] / rewards[mask]).clip(0, 1)
        bin_indices = get_excess_bin_indices(weighted_batch.get_weight_sample(self.estimand).weights[mask] - 1)
        return sum_by_index(bin_indices, EXCESS_BIN_COUNT, [None, ratios, ratios**2])


@dataclass(frozen=True, eq=False)
class UnknownRewardSums(Mergeable):
    row_count: int
    # The sum over slots of the sample weight times w - 1.
    excess_weight: float
    # Sums over rows, with w averaged over a row's slots, and the sample weight as the adjustment.
    row_sums: AdjustmentSums


@dataclass(frozen=True)
class UnknownRewardAggregator(Aggregator[UnknownRewardSums]):
    """Sums over the decisions that were excluded because their reward is empty, unreadable or in conflict."""

    reads_excluded_rows: ClassVar[bool] = True
    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> UnknownRewardSums:
        weights = weighted_batch.get_importance_weights(self.estimand)
        sample_weights = weighted_batch.get_sample_weights(self.estimand)
        return UnknownRewardSums(
            row_count=len(sample_weights),
            excess_weight=float(sample_weights @ (weights - 1).sum(axis=1)),
            row_sums=AdjustmentSums.from_amounts(sample_weights, weights),
        )


# The columns of `RewardByWeightAggregator`: sums over slots of s, s * w, s where the reward r is nonzero, and s * r.
SLOT_COUNT, IMPORTANCE_WEIGHT, EVENT_COUNT, REWARD = range(4)


@dataclass(frozen=True)
class RewardByWeightAggregator(Aggregator[KeyedSums]):
    """Keyed by the logarithmic bin of the importance weight w. The sample weight is s."""

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums:
        batch = weighted_batch.batch
        s = np.tile(weighted_batch.get_sample_weights(self.estimand), batch.slot_count)
        sample = weighted_batch.get_weight_sample(self.estimand)
        if sample.multipliers is not None:
            s *= sample.multipliers.ravel("F")
        w = sample.weights.flatten("F")
        r = batch.get_rewards(self.estimand.metric).ravel("F")
        return KeyedSums.from_columns(get_bin_indices(np.maximum(w, 1.0)), [s, s * w, s * (r != 0), s * r])
