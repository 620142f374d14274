"""Bounds on the value of a target with unsupported mass, and the conclusion that they allow."""

import math
from collections.abc import Callable
from functools import partial

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.assessment.comparisons import Comparator
from truedraw_audit.assessment.conclusions import UNSAMPLED_MASS, draw_conclusion, list_model_biases
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import Findings, has_validity_failure
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass, get_reward_cap
from truedraw_audit.estimators.bounds import compute_bounds, compute_break_even
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval
from truedraw_audit.estimators.simultaneous import get_bonferroni_confidence
from truedraw_audit.estimators.uncovered_mass import UncoveredMass
from truedraw_audit.reports.models import Bounds, Conclusion


def build_bounds(evaluator: Evaluator, selection: EstimatorSelection, findings: Findings, index: int) -> Bounds | None:
    """Return the bounds of the target at `index`, or None if it is supported or the log is not valid.

    They are on the primary metric. A ratio has none.
    """
    results = evaluator.results
    options = results.options
    if results.metric_definitions[0].denominator is not None:
        return None
    if has_validity_failure(findings.list_for_target(index)) or results.has_unconfirmed_propensities:
        return None
    fit = evaluator.fit(selection.get_estimand(index))
    uncovered = compute_uncovered_mass(results, fit)
    if uncovered.mass <= get_thresholds(options, "coverage")["warn"]:
        return None
    low, high = compute_bounds(fit, uncovered, options.confidence, get_reward_cap(results, fit))
    if math.isnan(low) or low == high:
        return None
    return Bounds(
        low=low,
        high=high,
        break_even=compute_break_even(fit, uncovered, fit.rewards.mean),
        conclusion=_compare_bounds(evaluator, selection, findings, index),
    )


def _compare_bounds(
    evaluator: Evaluator, selection: EstimatorSelection, findings: Findings, index: int
) -> Conclusion | None:
    """Return "better" or "worse" if the target's bounds exclude the baseline's, at the level for all targets."""
    roles = selection.target_roles
    if index == roles.baseline:
        return None
    if roles.baseline != LOGGING_POLICY_INDEX and has_validity_failure(findings.targets[roles.baseline]):
        return None
    results = evaluator.results
    confidence = get_bonferroni_confidence(results.options.confidence, roles.target_count)
    fit, baseline_fit = evaluator.fit_jointly(selection.get_estimand_pair(index, roles.baseline))
    if not fit.has_rows:
        return None
    reward_cap = get_reward_cap(results, fit)
    lift = compute_lift_bounds(fit, baseline_fit, partial(compute_uncovered_mass, results), confidence, reward_cap)
    biases = list_model_biases(selection, findings, fit, baseline_fit)
    comparator = Comparator.for_primary_metric(evaluator, selection, findings)
    biases[UNSAMPLED_MASS] = comparator.compute_unsampled_bias(fit, baseline_fit)
    conclusion = draw_conclusion(lift, biases, results.metric_definitions[0].lower_is_better)
    return None if conclusion == "cannot-tell" else conclusion


def compute_lift_bounds(
    target: EstimandFit,
    baseline: EstimandFit,
    get_uncovered_mass: Callable[[EstimandFit], UncoveredMass],
    confidence: float,
    reward_cap: float | None,
) -> Interval:
    """Return the range of the lift that the two policies' bounds allow. It has no point estimate."""
    low, high = compute_bounds(target, get_uncovered_mass(target), confidence, reward_cap)
    if baseline.estimand.target == LOGGING_POLICY_INDEX:
        # Its error is positively correlated with the target's, which the bounds include in full.
        baseline_low = baseline_high = baseline.compute_value(baseline.model_free_estimator)
    else:
        baseline_low, baseline_high = compute_bounds(baseline, get_uncovered_mass(baseline), confidence, reward_cap)
    return Interval(math.nan, low - baseline_high, high - baseline_low)
