"""Compares the estimate of one metric with its observed value."""

import math
from collections.abc import Sequence
from dataclasses import replace

from truedraw_audit.assessment.comparisons import Comparator, to_estimate
from truedraw_audit.commands.backtest.judgment import ALARM_CONFIDENCE, ArmComparison, Judgment
from truedraw_audit.commands.backtest.result import MetricBacktest
from truedraw_audit.core.metrics import MetricDefinition
from truedraw_audit.estimators.base import Estimator
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval, subtract_intervals
from truedraw_audit.estimators.ratios import RatioFit
from truedraw_audit.estimators.simultaneous import get_bonferroni_confidence
from truedraw_audit.reports.models import Estimate, MetricResult


def select_fits(fits: Sequence[EstimandFit], metric: MetricDefinition) -> list[EstimandFit]:
    """Return the fits that `metric` uses, from one for each base metric."""
    return [fits[index] for index in metric.base_metrics]


def compute_interval(fits: Sequence[EstimandFit], confidence: float, estimator: Estimator | None = None) -> Interval:
    """Return the value of a mean from its one fit, or that of a ratio from its two."""
    if len(fits) == 1:
        return fits[0].compute_interval(estimator or fits[0].model_free_estimator, confidence)
    return RatioFit(*fits).compute_interval(confidence)


def compare_metric(
    comparator: Comparator,
    reported_lift: Estimate | None,
    control_fits: Sequence[EstimandFit],
    treatment_fits: Sequence[EstimandFit],
    tolerance: float | None,
) -> ArmComparison:
    """Compare the arms on `comparator.metric`. Each arm has a fit for each base metric."""
    results = comparator.evaluator.results
    confidence = results.options.confidence
    # Any metric can fail the backtest, so they share its false alarm rate.
    alarm_confidence = get_bonferroni_confidence(ALARM_CONFIDENCE, len(results.metric_definitions))
    target_fits = comparator.fit_policy(0)
    estimator = comparator.selection.select_primary_estimator(target_fits[0])
    control_value = compute_interval(select_fits(control_fits, comparator.metric), confidence)
    # With the control's reward range too, an arm that happened to have no reward still has an interval.
    treatment_fits = [
        replace(fit, reward_range=fit.reward_range + target_fit.reward_range)
        for fit, target_fit in zip(select_fits(treatment_fits, comparator.metric), target_fits, strict=True)
    ]
    observed = compute_interval(treatment_fits, confidence)
    # The arms are treated as independent. Users in both arms correlate them positively, so that is conservative.
    error = subtract_intervals(
        compute_interval(target_fits, alarm_confidence, estimator),
        compute_interval(treatment_fits, alarm_confidence),
        correlation=0.0,
    )
    estimate = compute_interval(target_fits, confidence, estimator)
    estimated_lift = Interval(estimate.value - control_value.value)
    if reported_lift:
        limits = (reported_lift.value, reported_lift.low, reported_lift.high)
        estimated_lift = Interval(*(math.nan if limit is None else limit for limit in limits))
    return ArmComparison(
        estimate=estimate,
        observed=observed,
        control_value=control_value.value,
        error=error,
        alarm_confidence=alarm_confidence,
        estimated_lift=estimated_lift,
        observed_lift=subtract_intervals(observed, control_value, correlation=0.0),
        requested_tolerance=tolerance,
    )


def build_metric_backtest(metric: MetricResult, comparison: ArmComparison, judgment: Judgment | None) -> MetricBacktest:
    """`judgment` is None if a log fails its checks. An estimate that the audit withholds is withheld here too."""
    result = MetricBacktest(
        name=metric.name,
        role=metric.role,
        outcome=judgment.outcome if judgment else None,
        control_value=comparison.control_value,
        observed=to_estimate(comparison.observed),
        observed_lift=to_estimate(comparison.observed_lift),
        tolerance=comparison.tolerance,
    )
    if metric.value is None:
        return result
    return result.with_fields(
        estimate=to_estimate(comparison.estimate),
        estimated_lift=metric.lift,
        gap=to_estimate(comparison.error),
        detectable_error=comparison.detectable_error,
    )
