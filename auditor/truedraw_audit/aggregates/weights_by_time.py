"""The first slot's importance weights in equal time bins."""

from dataclasses import dataclass

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch


@dataclass(frozen=True)
class WeightByTimeAggregator(Aggregator[KeyedSums]):
    """The sums of the sample weight and of its product with the importance weight, keyed by `timestamp >> shift`."""

    estimand: Estimand
    shift: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums:
        sample_weights = weighted_batch.get_sample_weights(self.estimand)
        weights = sample_weights * weighted_batch.get_importance_weights(self.estimand)[:, 0]
        return KeyedSums.from_columns(weighted_batch.batch.timestamps >> self.shift, [sample_weights, weights])
