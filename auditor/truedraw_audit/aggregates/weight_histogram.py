"""The distribution of a target's importance weights: a histogram, the largest rows, and sums under clipping."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, TopRows
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.log_bins import BINS_PER_DOUBLING, get_bin_indices
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable

# Smaller positive weights are binned as this value.
MIN_BINNED_WEIGHT = 2.0**-10


@dataclass(frozen=True, eq=False)
class WeightHistogramState(Mergeable):
    # The slot count for each float64 exponent of the weight.
    log2_bins: KeyedSums
    # Ranked by the negated total weight of the row.
    max_weight_rows: TopRows
    # Shape (clips, 2): the sum of the clipped weights, and the sum of the rewards under those weights.
    clipped_sums: Floats


@dataclass(frozen=True)
class WeightHistogramAggregator(Aggregator[WeightHistogramState]):
    estimand: Estimand
    clips: tuple[float, ...]

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> WeightHistogramState:
        batch = weighted_batch.batch
        sample_weights = weighted_batch.get_sample_weights(self.estimand)
        sample = weighted_batch.get_weight_sample(self.estimand)
        weights = sample.weights
        rewards = batch.get_rewards(self.estimand.metric) * sample_weights[:, None]
        max_weight = weights.max()
        sums_by_clip: dict[float, tuple[float, float]] = {}
        for clip in {min(clip, max_weight) for clip in self.clips}:
            clipped = np.minimum(weights, clip)
            weight_sum = np.einsum("i,ij->", sample_weights, sample.expand(clipped))
            sums_by_clip[clip] = weight_sum, np.einsum("ij,ij->", rewards, clipped)

        included = sample if sample_weights.all() else sample.take(np.flatnonzero(sample_weights))
        included_weights = included.weights.ravel("K")
        slot_counts = None
        if included.multipliers is not None:
            sampled_mask = included.multipliers > 0
            included_weights = included.weights[sampled_mask]
            slot_counts = included.multipliers[sampled_mask]
        # Scaled up slightly, so that rounding error doesn't move a weight of exactly 1 or 2 to the bin below.
        binned_weights = np.where(included_weights > 0, np.maximum(included_weights * (1 + 1e-9), MIN_BINNED_WEIGHT), 0)
        row_weights = weights.sum(axis=1) * sample_weights
        if max_weight < 1e30:
            # Rounded, so that equal weights tie despite rounding error.
            row_weights = row_weights.astype(np.float32).astype(np.float64)
        return WeightHistogramState(
            log2_bins=KeyedSums.from_columns(get_bin_indices(binned_weights) // BINS_PER_DOUBLING, [slot_counts]),
            max_weight_rows=TopRows.from_locations(batch.locations, -row_weights),
            clipped_sums=np.array([sums_by_clip[min(clip, max_weight)] for clip in self.clips]),
        )
