"""Logging policies that serve the target itself, the challenger, on a fraction of the requests."""

from dataclasses import dataclass, replace

import numpy as np

from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.commands.plan.sampling import ForecastAggregator
from truedraw_audit.commands.plan.weight_moments import (
    MIN_PROBABILITY,
    WeightMomentsState,
    get_outcome_probabilities,
)
from truedraw_audit.core.merging import MergeableDict

CHALLENGER_FRACTIONS = (0.05, 0.2)


@dataclass(frozen=True)
class MixtureMomentsAggregator(ForecastAggregator[MergeableDict[float, WeightMomentsState]]):
    """The moments for one slot, by challenger fraction. The propensity is that of the mixture of both policies."""

    def aggregate_batch(self, rows: WeightedBatch) -> MergeableDict[float, WeightMomentsState] | None:
        if not self.sample.can_evaluate(rows):
            return None
        sample_weights = self.sample.get_sample_weights(rows)
        target, baseline = (
            get_outcome_probabilities(rows.batch, rows.get_distributions(policy)[0])
            for policy in (self.sample.target, self.sample.baseline)
        )
        row_counts = np.array([sample_weights.sum()])
        states = MergeableDict[float, WeightMomentsState]()
        for fraction in CHALLENGER_FRACTIONS:
            propensities = np.maximum(fraction * target + (1 - fraction) * baseline, MIN_PROBABILITY)
            squares = np.square([target, baseline, target - baseline]) / propensities
            squared_target_weights, squared_baseline_weights, squared_differences = (
                squares.sum(axis=2) @ sample_weights
            )[:, None]
            states[fraction] = WeightMomentsState(
                row_counts=row_counts,
                squared_target_weights=squared_target_weights,
                squared_baseline_weights=squared_baseline_weights,
                squared_differences=squared_differences,
                total_mass=np.tile(row_counts, (2, 1)),
                supported_mass=(np.sum([target, baseline], axis=2) @ sample_weights)[:, None],
                total_variation=row_counts - sample_weights @ np.minimum(target, baseline).sum(axis=1),
            )
        return states


def compute_split_moments(moments: WeightMomentsState, fraction: float) -> WeightMomentsState:
    """Return the moments of an A/B test that serves the target's slates on `fraction` of the rows of `moments`."""
    return replace(
        moments,
        squared_target_weights=moments.row_counts / fraction,
        squared_baseline_weights=moments.row_counts / (1 - fraction),
        squared_differences=moments.row_counts / (fraction * (1 - fraction)),
        supported_mass=moments.total_mass,
    )
