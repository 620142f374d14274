"""The importance weights of the policy that always shows a target's most, or least, probable item."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.inverse_propensity_histograms import (
    EValueHistogramState,
    QuantityValues,
    build_histograms,
)
from truedraw_audit.aggregates.strata import Strata
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Mask, count_by_row
from truedraw_audit.core.merging import merge_all
from truedraw_audit.joins.candidates import gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution


@dataclass(frozen=True)
class ExtremeItemWeightAggregator(Aggregator[EValueHistogramState]):
    """One quantity, by position or slot: the weight of the target's argmax or argmin, whose mean is at most 1.

    Both detect faults that leave the target's own mean weight at 1. The argmax is shown too often if propensities are
    too low for good items and too high for poor ones. The argmin is if training on the log has lowered the scores of
    the items that were shown without a reward.
    """

    estimand: Estimand
    positions: Strata
    is_top: bool

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> EValueHistogramState | None:
        batch = weighted_batch.batch
        if not weighted_batch.evaluation_plan.targets[self.estimand.target].has_conditionals and batch.slot_count > 1:
            return None
        states = []
        for slot, slot_distribution in enumerate(weighted_batch.get_distributions(self.estimand.target)):
            distribution = slot_distribution.distribution
            if not isinstance(distribution, PerRowDistribution):
                continue
            extreme_mask = self._find_extreme_items(distribution)
            weights = weighted_batch.get_sample_weights(self.estimand) * batch.drawn_mask[:, slot]
            values = weights / (np.maximum(count_by_row(extreme_mask), 1) * weighted_batch.propensities[:, slot])
            quantity = QuantityValues(0, values, gather_columns(extreme_mask, distribution.logged_item_columns, False))
            strata = self.positions.get_label_indices(batch) + slot
            states.append(build_histograms(weighted_batch, [quantity], strata=strata, weights=weights))
        return merge_all(states)

    def _find_extreme_items(self, distribution: PerRowDistribution) -> Mask:
        """Return a mask of shape (rows, candidates), which includes ties."""
        probabilities = distribution.probabilities
        if self.is_top:
            return np.asarray(probabilities >= probabilities.max(axis=1, keepdims=True))
        if not (eligible_mask := distribution.remaining_scores > -np.inf).all():
            probabilities = np.where(eligible_mask, probabilities, np.inf)
        return np.asarray(probabilities <= probabilities.min(axis=1, keepdims=True))
