"""Traffic and reward over time."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, sum_by_index
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.time_histogram import TimeHistogram
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import DAY, NULL_TIMESTAMP, Ints

# The columns of these aggregators' states. The reward is the decision's total, times its sample weight.
ROW_COUNT, WEIGHT, REWARD, ABSOLUTE_REWARD, SQUARED_REWARD = range(5)


def _append_reward_sums(traffic: KeyedSums, keys: Ints, weighted_batch: WeightedBatch, metric: int) -> KeyedSums:
    """Return `traffic`, which all metrics share, with the reward columns of one.

    `keys` has each row's key, shape (rows,). A row whose key is not in `traffic` is skipped.
    """
    batch = weighted_batch.batch
    # Most rewards are 0.
    rows = batch.get_rewarded_rows(metric)
    key_indices = np.searchsorted(traffic.keys, keys[rows])
    is_counted = traffic.keys.take(key_indices, mode="clip") == keys[rows]
    rows = rows[is_counted]
    rewards = batch.sample_weights[rows] * batch.get_rewards(metric).take(rows, axis=0).sum(axis=1)
    sums = sum_by_index(key_indices[is_counted], len(traffic.keys), [rewards, np.abs(rewards), rewards**2])
    return KeyedSums(traffic.keys, np.column_stack([traffic.sums, sums]))


@dataclass(frozen=True)
class TimelineAggregator(Aggregator[TimeHistogram]):
    metric: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> TimeHistogram | None:
        batch = weighted_batch.batch
        traffic = weighted_batch.get_cached(
            TimelineAggregator, lambda: TimeHistogram.from_timestamps(batch.timestamps, [None, batch.sample_weights])
        )
        if traffic is None:
            return None
        keys = batch.timestamps >> traffic.shift
        return TimeHistogram(traffic.shift, _append_reward_sums(traffic.bins, keys, weighted_batch, self.metric))


@dataclass(frozen=True)
class DailyAggregator(Aggregator[KeyedSums]):
    """Keyed by whole days since `start_time`. Earlier or missing times have key -1, and later ones `day_count`."""

    start_time: int
    day_count: int
    metric: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums:
        def sum_traffic() -> tuple[KeyedSums, Ints]:
            times = weighted_batch.batch.timestamps
            elapsed = np.where(times == NULL_TIMESTAMP, self.start_time - 1, times) - self.start_time
            days = np.clip(elapsed // DAY, -1, self.day_count)
            return KeyedSums.from_columns(days, [None, weighted_batch.batch.sample_weights]), days

        traffic, days = weighted_batch.get_cached((DailyAggregator, self.start_time, self.day_count), sum_traffic)
        return _append_reward_sums(traffic, days, weighted_batch, self.metric)


@dataclass(frozen=True)
class LabelAggregator(Aggregator[KeyedSums]):
    """Keyed by the code of `label`, such as "model_version"."""

    label: str
    metric: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums:
        codes = weighted_batch.batch.get_label_codes(self.label)
        traffic = KeyedSums.from_columns(codes, [None, weighted_batch.batch.sample_weights])
        return _append_reward_sums(traffic, codes, weighted_batch, self.metric)
