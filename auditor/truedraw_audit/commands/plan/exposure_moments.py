"""Second moments of a comparison's position-based weights under each logging policy."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.commands.plan.sampling import ForecastAggregator
from truedraw_audit.commands.plan.weight_moments import (
    MIN_PROBABILITY,
    WeightMomentsByKey,
    WeightMomentsState,
    get_outcome_probabilities,
)
from truedraw_audit.core.arrays import Floats

# Estimating the examination curve adds up to this factor to the variance of a lift.
_CURVE_VARIANCE_FACTOR = 1.2


@dataclass(frozen=True, eq=False)
class _OutcomeExposures:
    """The outcomes are those of `get_outcome_probabilities`."""

    # Shape (slots, rows, outcomes).
    marginals: Floats
    # Shape (rows, outcomes).
    exposures: Floats


def _stack_marginals(rows: WeightedBatch, policy: int) -> Floats:
    distributions = rows.get_distributions(policy, marginal=True)
    return np.array([get_outcome_probabilities(rows.batch, distribution) for distribution in distributions])


def compute_outcome_exposures(
    rows: WeightedBatch, policy: int, weighting: PositionBasedWeighting, marginals: Floats | None = None
) -> Floats:
    """Return a policy's exposure of each outcome, shape (rows, outcomes), from its `marginals` if they are at hand."""

    def compute() -> Floats:
        slot_marginals = _stack_marginals(rows, policy) if marginals is None else marginals
        return np.tensordot(weighting.reference_curve[: len(slot_marginals)], slot_marginals, axes=1)

    return rows.get_cached(("outcome_exposures", policy, weighting), compute)


@dataclass(frozen=True)
class ExposureMomentsAggregator(ForecastAggregator[WeightMomentsByKey]):
    """An item has the same weight at every slot: its exposure under a policy over that under the logging policy."""

    weighting: PositionBasedWeighting

    def aggregate_batch(self, rows: WeightedBatch) -> WeightMomentsByKey | None:
        if not self.sample.can_evaluate(rows):
            return None
        sample_weights = self.sample.get_sample_weights(rows)

        def compute_outcomes(policy: int) -> _OutcomeExposures:
            marginals = _stack_marginals(rows, policy)
            return _OutcomeExposures(marginals, compute_outcome_exposures(rows, policy, self.weighting, marginals))

        def sum_by_slot(policy: _OutcomeExposures, values: Floats) -> Floats:
            """Sum the expectation under `policy` of `values`, shape (rows, outcomes), over the rows."""
            return np.tensordot(policy.marginals, values * sample_weights[:, None], axes=2)

        target = compute_outcomes(self.sample.target)
        baseline = compute_outcomes(self.sample.baseline)
        retained_fractions = target.exposures / np.maximum(baseline.exposures, MIN_PROBABILITY)
        displaced_mass = sum_by_slot(baseline, np.maximum(1 - retained_fractions, 0))
        row_counts = np.full(rows.batch.slot_count, sample_weights.sum())
        variance_factor = 1.0 if self.weighting.is_curve_given else _CURVE_VARIANCE_FACTOR
        states = WeightMomentsByKey()
        for policy in self.sample.logging_policies:
            logging = compute_outcomes(policy)
            support_mask = logging.exposures > 0
            inverse_exposures = support_mask / np.maximum(logging.exposures, MIN_PROBABILITY)
            target_weights = target.exposures * inverse_exposures
            baseline_weights = baseline.exposures * inverse_exposures
            states[policy, self.weighting.name] = WeightMomentsState(
                row_counts=row_counts,
                squared_target_weights=sum_by_slot(logging, target_weights**2),
                squared_baseline_weights=sum_by_slot(logging, baseline_weights**2),
                squared_differences=variance_factor * sum_by_slot(logging, (target_weights - baseline_weights) ** 2),
                total_mass=np.tile(row_counts, (2, 1)),
                supported_mass=np.array([sum_by_slot(compared, support_mask * 1.0) for compared in (target, baseline)]),
                total_variation=displaced_mass,
            ).pad_slots(rows.evaluation_plan.slot_count)
        return states
