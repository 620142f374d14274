"""A target's probability mass by importance weight, for the weights that are high enough to be absent from a log."""

import math
from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.log_bins import get_bin_indices
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats, Ints, iter_groups
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.joins.slot_distributions import PerRowDistribution

# The columns of the sums. That of the base metric m, the mass times its decision's reward, is FIRST_REWARD + m.
UNSUPPORTED_MASS, SUPPORTED_MASS, FIRST_REWARD = range(3)
# A smaller mass on the other items of a row is the rounding error of a probability of 1.
_MIN_REMAINING_MASS = 1e-6


@dataclass(frozen=True)
class HighWeightMassAggregator(Aggregator[MergeableDict[int, KeyedSums]]):
    """Sums by segment code, keyed by the logarithmic bin of the weight. It applies to logs with one slot.

    It omits weights below the square root of the row count. The unsupported mass is only that which
    `SupportAggregator` can't measure.
    """

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> MergeableDict[int, KeyedSums]:
        batch = weighted_batch.batch
        plan = weighted_batch.evaluation_plan
        row_indices, masses, propensities = self._list_masses(weighted_batch)
        unsupported_mask = masses > plan.row_count * propensities
        bin_indices = get_bin_indices(masses / np.maximum(propensities, masses / plan.row_count))
        masses = masses * weighted_batch.get_sample_weights(self.estimand)[row_indices]
        supported_masses = masses * ~unsupported_mask
        columns = [masses * unsupported_mask, supported_masses]
        columns += [supported_masses * batch.get_rewards(metric)[row_indices, 0] for metric in range(plan.metric_count)]
        sums = MergeableDict[int, KeyedSums]()
        if len(row_indices):
            for segment, indices in iter_groups(batch.get_label_codes("segment")[row_indices]):
                sums[segment] = KeyedSums.from_columns(bin_indices[indices], [column[indices] for column in columns])
        return sums

    def _list_masses(self, weighted_batch: WeightedBatch) -> tuple[Ints, Floats, Floats]:
        """Return the row index, the target's probability and the logging policy's, of each high-weight outcome."""
        row_count = weighted_batch.evaluation_plan.row_count
        min_weight = math.sqrt(row_count)
        (slot,) = weighted_batch.get_distributions(self.estimand.target)
        if isinstance(target := slot.distribution, PerRowDistribution):
            logging_probabilities = weighted_batch.get_logging_probabilities(target, 0)
            if logging_probabilities is not None:
                indices = np.flatnonzero((target.probabilities > min_weight * logging_probabilities).ravel("F"))
                masses = target.probabilities.ravel("F")[indices]
                propensities = logging_probabilities.ravel("F")[indices]
                mask = masses <= row_count * propensities
                return indices[mask] % len(weighted_batch.batch), masses[mask], propensities[mask]
        # A row still shows the probabilities of all the items that were not drawn, as one outcome.
        row_indices = np.flatnonzero(weighted_batch.propensities[:, 0] > 1 - 1 / min_weight)
        masses = 1 - slot.logged_item_probability[row_indices]
        propensities = np.maximum(1 - weighted_batch.propensities[row_indices, 0], 0)
        mask = masses > np.maximum(min_weight * propensities, _MIN_REMAINING_MASS)
        return row_indices[mask], masses[mask], propensities[mask]
