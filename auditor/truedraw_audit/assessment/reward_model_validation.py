"""Decides whether the user's reward model may make SNDR the primary estimator. A bad model is worse than none."""

import math

from truedraw_audit.aggregates.prediction_error import PredictionErrorAggregator
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.core.formatting import format_number
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.doubly_robust import SNDR
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import get_critical_value
from truedraw_audit.estimators.inverse_propensity import SNIPS

# Above this multiple of a constant's squared error, predictions add more variance than any model would remove.
_MAX_RELATIVE_ERROR = 1.5
_CONFIDENCE = 0.999
# With more unsupported mass, SNDR and SNIPS are expected to differ: only the model extrapolates to that mass.
_MAX_UNCOVERED_MASS = 0.001


def compute_relative_error(results: PassResults) -> float | None:
    """Return the model's held-out squared error divided by that of predicting the mean reward."""
    if (errors := results[PredictionErrorAggregator()]) is None:
        return None
    pooled = results.metric_profile.rewards.pooled
    constant_error = pooled.weighted_moments.sum_squares_about(pooled.mean)
    return float(errors[0] / constant_error) if constant_error else None


def find_rejection_reason(evaluator: Evaluator, selection: EstimatorSelection) -> str | None:
    """Return why SNIPS is the primary estimator although the user supplied a reward model, or None."""
    if not selection.has_user_model:
        return None
    results = evaluator.results
    fits = [evaluator.fit(selection.get_estimand(index)) for index in selection.target_roles.checked]
    fits = [fit for fit in fits if fit.has_rows and fit.can_compute(SNDR)]
    if not fits:
        return None
    relative_error = compute_relative_error(results)
    if relative_error and math.isclose(relative_error, 1.0, rel_tol=1e-12):
        return (
            "The primary estimator is SNIPS, because no prediction could be used: the file lacks these requests, or "
            "lists only the items that were shown."
        )
    if relative_error and relative_error > _MAX_RELATIVE_ERROR:
        return (
            f"The primary estimator is SNIPS, because the reward model has {format_number(relative_error)} times a "
            "constant's error. Predictions must be expected rewards, not scores."
        )
    if not results.options.propensities and any(_has_mean_shift(results, fit, test_count=len(fits)) for fit in fits):
        return (
            "The primary estimator is SNIPS, because the reward model changes the estimate by more than sampling "
            "error. Unless the propensities are wrong, the model depends on the draw: it was fitted on these "
            "rewards, or one of its features is an outcome."
        )
    return None


def _has_mean_shift(results: PassResults, fit: EstimandFit, test_count: int) -> bool:
    """With true propensities, a model that is independent of the draw changes the variance and not the mean."""
    difference = abs(fit.compute_value(SNDR) - fit.compute_value(SNIPS))
    sndr_influence = fit.compute_influence(SNDR)
    z = get_critical_value(1 - (1 - _CONFIDENCE) / test_count, fit.degrees_of_freedom)
    sampling_error = z * math.sqrt(fit.compute_variance(sndr_influence - fit.compute_influence(SNIPS)))
    min_relevant_difference = math.sqrt(fit.compute_variance(sndr_influence)) / 2
    return (
        difference > max(sampling_error, min_relevant_difference)
        and compute_uncovered_mass(results, fit).mass <= _MAX_UNCOVERED_MASS
    )
