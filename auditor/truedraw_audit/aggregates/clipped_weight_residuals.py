"""A target's clipped probability ratios, against their exact mean under the logging policy's full distribution."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.merging import merge_all
from truedraw_audit.joins.slot_distributions import PerRowDistribution

# Clipping bounds each term, so a normal test holds however heavy-tailed the weights are.
_MAX_RATIO = 20.0


@dataclass(frozen=True)
class ClippedWeightResidualAggregator(Aggregator[KeyedSums]):
    """By user bucket, summed over the drawn slots: the clipped ratio, its expectation, variance and squared error."""

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums | None:
        target = self.estimand.target
        marginal = not weighted_batch.evaluation_plan.targets[target].has_conditionals
        ratios = np.minimum(weighted_batch.get_probability_ratios(target, marginal), _MAX_RATIO)
        states = []
        for slot, slot_distribution in enumerate(weighted_batch.get_distributions(target, marginal)):
            distribution = slot_distribution.distribution
            if not isinstance(distribution, PerRowDistribution):
                return None
            if (propensities := weighted_batch.get_logging_probabilities(distribution, slot, marginal)) is None:
                return None
            masses = np.minimum(distribution.probabilities, _MAX_RATIO * propensities)
            means = masses.sum(axis=1)
            variances = (masses**2 / np.maximum(propensities, 1e-300)).sum(axis=1) - means**2
            weights = weighted_batch.get_sample_weights(self.estimand) * weighted_batch.batch.drawn_mask[:, slot]
            columns = [weights * ratios[:, slot], weights * means, weights**2 * variances]
            columns.append((columns[0] - columns[1]) ** 2)
            states.append(KeyedSums.from_columns(weighted_batch.user_buckets, columns))
        return merge_all(states)
