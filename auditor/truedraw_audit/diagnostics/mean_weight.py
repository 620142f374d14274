"""Tests of a target's mean importance weight.

Its expectation is the target's supported mass, provided that neither the target nor the selection of rows depends on
the draws.
"""

import math
from typing import NamedTuple

from truedraw_audit.aggregates.clipped_weight_residuals import ClippedWeightResidualAggregator
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import get_critical_value
from truedraw_audit.estimators.inverse_propensity import MEAN_WEIGHT
from truedraw_audit.estimators.uncovered_mass import estimate_weight_deficit
from truedraw_audit.joins.filters import BUILT_IN_FIELDS

_FALSE_ALARM_RATE = 0.001
_DEFICIT_CONFIDENCE = 0.98
_MAX_MEAN_WEIGHT = 1.02
# Rounded probabilities can raise the mean weight to this.
_MAX_ROUNDED_MEAN_WEIGHT = 1.001
_MIN_TESTED_ROWS = 100
_PRE_DRAW_FIELDS = (*BUILT_IN_FIELDS, "policy", "producer")


class WeightDeficit(NamedTuple):
    """The clipped weights against their exact expectation."""

    # Observed over expected.
    ratio: float
    # Positive for a deficit.
    z: float


def list_unverified_filter_fields(results: PassResults) -> list[str]:
    """Return the `--where` fields that may depend on the draw or its outcome."""
    if not results.profile.row_counts.filtered and not results.has_skipped_rows:
        return []
    return [name for name in results.options.where if name not in _PRE_DRAW_FIELDS]


def has_excess_weight(fit: EstimandFit, test_count: int = 1, max_mean_weight: float = _MAX_MEAN_WEIGHT) -> bool:
    """Whether the mean weight is significantly above `max_mean_weight`, corrected for `test_count` tests."""
    if not fit.has_rows or fit.rewards[0].row_count < _MIN_TESTED_ROWS or fit.mean_weight <= max_mean_weight:
        return False
    z = get_critical_value(1 - _FALSE_ALARM_RATE / test_count, fit.degrees_of_freedom)
    return fit.mean_weight - z * math.sqrt(fit.compute_variance(fit.compute_influence(MEAN_WEIGHT))) > max_mean_weight


def bound_excess_weight_bias(fit: EstimandFit) -> LiftBias:
    """Return the estimate's error if a significant excess in the mean weight has the lowest or the highest reward.

    A target that has memorized the log's rewards adds weight only to rewarded rows. Where those are rare, an excess
    within the tolerance of `propensity-calibration` is a large part of the value.
    """
    if not fit.is_self_normalized or not has_excess_weight(fit, max_mean_weight=_MAX_ROUNDED_MEAN_WEIGHT):
        return LiftBias()
    excess = fit.mean_weight - 1 + math.sqrt(fit.compute_variance(fit.compute_influence(MEAN_WEIGHT)))
    value = fit.compute_value(fit.model_free_estimator)
    return LiftBias.from_shifts(*(excess * (value - reward) for reward in fit.value_range))


def has_inferred_deficit(results: PassResults, fit: EstimandFit) -> bool:
    """Whether the mean weight is significantly below 1, in a log whose records can't show the reason."""
    uncovered = compute_uncovered_mass(results, fit)
    return not uncovered.is_exact and uncovered.mass > 0


def _infer_missing_mass(fit: EstimandFit) -> float:
    """Return how far the mean weight is below 1, beyond sampling error."""
    if fit.is_self_normalized:
        return estimate_weight_deficit(fit.weights, fit.cluster_excess).mass
    # Ratios of exposure have mean 1 over all slots together, and not at each.
    z = get_critical_value(_DEFICIT_CONFIDENCE, fit.degrees_of_freedom)
    return 1 - fit.mean_weight - z * math.sqrt(fit.compute_variance(fit.compute_influence(MEAN_WEIGHT)))


def find_exact_deficit(results: PassResults, fit: EstimandFit) -> WeightDeficit | None:
    """Test a mean weight that is below the supported mass in full records. Only such a mean weight costs a pass."""
    uncovered = compute_uncovered_mass(results, fit)
    if not uncovered.is_exact or _infer_missing_mass(fit) <= uncovered.mass:
        return None
    if (state := results[ClippedWeightResidualAggregator(fit.estimand.weights_key)]) is None:
        return None
    observed, expected, variance, squared_error = state.sums.sum(axis=0)
    if not expected or not variance or not squared_error:
        return None
    # The variance between user buckets is the larger one if draws are correlated within a user. It is too small if no
    # user drew a large weight, but so is `squared_error`, and their ratio is still the design effect.
    residuals = state.to_dense(CLUSTER_COUNT) @ [1, -1, 0, 0]
    variance *= max(CLUSTER_COUNT * float(residuals.var(ddof=1)) / min(squared_error, variance), 1)
    return WeightDeficit(ratio=float(observed / expected), z=float(expected - observed) / math.sqrt(variance))
