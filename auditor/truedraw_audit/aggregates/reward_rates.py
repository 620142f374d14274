"""How many decisions have a reward, by time, model version and producer."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import HOUR, NULL_TIMESTAMP, Floats, Ints
from truedraw_audit.core.merging import Mergeable, MergeableDict

# The columns of the sums: the sample weight of all decisions, and of those with a nonzero reward.
EXPOSURE, REWARDED = range(2)
HOURS_PER_WEEK = 7 * 24
# An hour of the week is below HOURS_PER_WEEK, or equal to it for a decision without a timestamp.
HOUR_KEY_COUNT = HOURS_PER_WEEK + 1


def get_hours_of_week(times: Ints) -> Ints:
    hours = times // HOUR
    # numpy vectorizes integer division, but not the remainder.
    hours -= hours // HOURS_PER_WEEK * HOURS_PER_WEEK
    hours[times == NULL_TIMESTAMP] = HOURS_PER_WEEK
    return hours


@dataclass(frozen=True, eq=False)
class RewardRateState(Mergeable):
    # Keyed by `timestamp // bin_width`.
    by_time: KeyedSums
    # By label kind, keyed by `label code * HOUR_KEY_COUNT + hour of the week`.
    by_label: MergeableDict[str, KeyedSums]
    # The sums of the sample weight and of its square, over the decisions with a reward.
    rewarded_weight: float
    rewarded_squared_weight: float


@dataclass(frozen=True)
class RewardRateAggregator(Aggregator[RewardRateState]):
    metric: int
    # In microseconds.
    bin_width: int
    # Later decisions are skipped, because much of their reward may still be pending.
    max_time: int | None
    label_kinds: tuple[str, ...]

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> RewardRateState | None:
        batch = weighted_batch.batch
        times = batch.timestamps
        weights = batch.sample_weights
        if self.max_time is not None:
            weights = weights * (times <= self.max_time)
        rewarded_rows = batch.get_rewarded_rows(self.metric)
        by_label = MergeableDict[str, KeyedSums]()
        if self.label_kinds:
            hours = get_hours_of_week(times)
            for kind in self.label_kinds:
                by_label[kind] = _sum_by_key(
                    batch.get_label_codes(kind) * HOUR_KEY_COUNT + hours, weights, rewarded_rows
                )
        by_time = _sum_by_key(times // self.bin_width, weights, rewarded_rows)
        has_time = by_time.keys != NULL_TIMESTAMP // self.bin_width
        return RewardRateState(
            by_time=KeyedSums(by_time.keys[has_time], by_time.sums[has_time]),
            by_label=by_label,
            rewarded_weight=float(weights[rewarded_rows].sum()),
            rewarded_squared_weight=float((weights[rewarded_rows] ** 2).sum()),
        )


def _sum_by_key(keys: Ints, weights: Floats, rewarded_rows: Ints) -> KeyedSums:
    exposures = KeyedSums.from_columns(keys, [weights])
    key_indices = np.searchsorted(exposures.keys, keys[rewarded_rows])
    rewarded = np.bincount(key_indices, weights[rewarded_rows], len(exposures.keys))
    return KeyedSums(exposures.keys, np.column_stack([exposures.sums, rewarded]))
