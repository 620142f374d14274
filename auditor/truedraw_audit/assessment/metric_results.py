"""A target's result on each metric, its guardrails, and the recommendation that follows from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from truedraw_audit.assessment.check_runner import get_thresholds, is_ignored
from truedraw_audit.assessment.comparisons import BaseComparator, Lift, to_estimate
from truedraw_audit.assessment.conclusions import TOO_FEW_EVENTS
from truedraw_audit.checks.base import grade_count
from truedraw_audit.core.metrics import MetricDefinition
from truedraw_audit.estimators.simultaneous import get_bonferroni_confidence
from truedraw_audit.reports.models import GuardrailOutcome, MetricResult, RatioPart, Recommendation


def compare_with_baseline(comparator: BaseComparator, index: int) -> Lift | None:
    """Return a target's lift, at the level that holds for all targets, and in a segment for all segments too."""
    return comparator.compare(index, comparator.selection.target_roles.baseline, comparator.compute_lift_confidence())


def build_metric_results(
    primary: BaseComparator, index: int, primary_lift: Lift | None, *, has_baseline: bool
) -> list[MetricResult]:
    """Return the results of the target at `index` on all metrics, in their order. The target must have rows.

    Args:
        primary: The comparator of the primary metric, for a segment or for the whole log.
        index: The target's index.
        primary_lift: Its lift on the primary metric, as the report shows it.
        has_baseline: Whether lifts are computed.
    """
    metric_results = [_build_metric_result(primary, index, "primary", primary_lift)]
    for metric in primary.metric_definitions[1:]:
        comparator = replace(primary, metric=metric)
        role: Literal["guardrail", "secondary"] = "secondary" if metric.guardrail is None else "guardrail"
        lift = compare_with_baseline(comparator, index) if has_baseline else None
        metric_result = _build_metric_result(comparator, index, role, lift)
        if _has_too_few_events(comparator, index, has_baseline):
            metric_result = _withhold_for_sample_size(metric_result, primary.options.force)
        metric_results.append(metric_result)
    return metric_results


def get_recommendation(metric_results: Sequence[MetricResult]) -> Recommendation | None:
    """Return None where the primary metric has no conclusion."""
    conclusion = metric_results[0].conclusion
    outcomes = {result.guardrail for result in metric_results if result.role == "guardrail"}
    if conclusion is None:
        return None
    if conclusion == "worse" or "fail" in outcomes:
        return "reject"
    return "test" if conclusion == "better" and outcomes <= {"pass"} else "cannot-tell"


def _build_metric_result(
    comparator: BaseComparator, index: int, role: Literal["primary", "guardrail", "secondary"], lift: Lift | None
) -> MetricResult:
    metric = comparator.metric
    return MetricResult(
        name=comparator.get_metric_name(),
        role=role,
        lower_is_better=metric.lower_is_better,
        value=to_estimate(comparator.estimate_value(index)),
        baseline_value=lift and lift.baseline_value,
        lift=lift and lift.estimate,
        relative_lift=lift and lift.relative_estimate,
        conclusion=lift and lift.conclusion,
        inconclusive_cause=lift and lift.inconclusive_cause,
        tolerance=metric.guardrail,
        guardrail=_test_guardrail(comparator, index, lift) if lift and lift.conclusion else None,
        parts=[] if metric.denominator is None else _build_ratio_parts(comparator, index, has_lift=lift is not None),
    )


def _build_ratio_parts(comparator: BaseComparator, index: int, *, has_lift: bool) -> list[RatioPart]:
    parts = []
    for base_metric in comparator.metric.base_metrics:
        name = comparator.get_base_metric_name(base_metric)
        part_comparator = replace(comparator, metric=MetricDefinition(name, base_metric))
        lift = compare_with_baseline(part_comparator, index) if has_lift else None
        value = part_comparator.estimate_value(index).value
        parts.append(RatioPart(name=name, value=value, relative_lift=lift and lift.relative_estimate))
    return parts


def _test_guardrail(comparator: BaseComparator, index: int, lift: Lift) -> GuardrailOutcome | None:
    """A recommendation needs every guardrail to pass, so passing needs no correction for their number; failing does."""
    metric = comparator.metric
    if metric.guardrail is None:
        return None
    if lift.conclusion == "better" or _get_relative_gain_range(lift, metric)[0] > -metric.guardrail:
        return "pass"
    definitions = comparator.metric_definitions
    guardrail_count = sum(definition.guardrail is not None for definition in definitions)
    confidence = get_bonferroni_confidence(comparator.compute_lift_confidence(), guardrail_count)
    corrected_lift = comparator.compare(index, comparator.selection.target_roles.baseline, confidence)
    is_violated = corrected_lift and _get_relative_gain_range(corrected_lift, metric)[1] < -metric.guardrail
    return "fail" if is_violated else "cannot-tell"


def _get_relative_gain_range(lift: Lift, metric: MetricDefinition) -> tuple[float, float]:
    """Return the relative lift's interval, widened by the possible bias and signed so that positive is better."""
    if lift.relative_interval is None:
        return -float("inf"), float("inf")
    low = lift.relative_interval.low + lift.bias.low / abs(lift.baseline_value)
    high = lift.relative_interval.high + lift.bias.high / abs(lift.baseline_value)
    return (-high, -low) if metric.lower_is_better else (low, high)


def _has_too_few_events(comparator: BaseComparator, index: int, has_baseline: bool) -> bool:
    """Whether `effective-sample-size` would fail on this metric. For a secondary metric it only warns."""
    options = comparator.options
    fits = comparator.fit_weighted_policies(index, has_baseline=has_baseline)
    min_events = min(fit.effective_events for fit in fits)
    status = grade_count(min_events, get_thresholds(options, "effective-sample-size"))
    return status == "fail" and not is_ignored(options, "effective-sample-size")


def _withhold_for_sample_size(metric_result: MetricResult, force: bool) -> MetricResult:
    if not force:
        metric_result = metric_result.without_estimates()
    if metric_result.conclusion is None:
        return metric_result
    guardrail = "cannot-tell" if metric_result.role == "guardrail" else None
    return metric_result.with_fields(conclusion="cannot-tell", inconclusive_cause=TOO_FEW_EVENTS, guardrail=guardrail)
