"""Builds one target's part of the report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.assessment.assumptions import list_assumptions
from truedraw_audit.assessment.checklist import build_checklist
from truedraw_audit.assessment.comparisons import Comparator, Lift
from truedraw_audit.assessment.conclusions import UNSUPPORTED_MASS
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import Findings
from truedraw_audit.assessment.metric_results import build_metric_results, compare_with_baseline, get_recommendation
from truedraw_audit.assessment.plot_data import build_target_evidence
from truedraw_audit.assessment.segments import build_segments
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.assessment.support import summarize_weights
from truedraw_audit.assessment.value_bounds import build_bounds
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators import Estimator
from truedraw_audit.estimators.direct import DM
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.inverse_propensity import SNIPS
from truedraw_audit.reports.models import Conclusion, Estimate, Finding, SlotValue, TargetReport
from truedraw_audit.reports.withholding import withhold_estimates


def build_target_report(
    evaluator: Evaluator, selection: EstimatorSelection, findings: Findings, index: int, *, has_baseline: bool
) -> TargetReport:
    """Return the report of the target at `index`, without the estimates that its verdict withholds.

    `has_baseline` is false for the baseline itself, and where the baseline's estimate is withheld.
    """
    results = evaluator.results
    roles = selection.target_roles
    # A target without valid rows fails even if every check is ignored.
    report = TargetReport(
        name=results.specs[index].name,
        spec=results.specs[index].text,
        verdict="fail",
        findings=findings.targets[index],
        weights=summarize_weights(None),
        unsupported_mass=None,
        headline=SNIPS.name,
        baseline="logger" if roles.baseline == LOGGING_POLICY_INDEX else results.specs[roles.baseline].name,
    )
    if not results.evaluation_plan.row_count or not (fit := evaluator.fit(selection.get_estimand(index))).has_rows:
        return report

    verdict = findings.get_verdict(index)
    has_slates = results.evaluation_plan.slot_count > 1
    estimator = selection.select_primary_estimator(fit)
    comparator = Comparator.for_primary_metric(evaluator, selection, findings)
    lift = compare_with_baseline(comparator, index) if has_baseline else None
    weighting = selection.weightings.get(index)
    bounds = build_bounds(evaluator, selection, findings, index)
    if lift and lift.conclusion and bounds:
        lift = apply_bounds(lift, bounds.conclusion)
    metrics = build_metric_results(comparator, index, lift, has_baseline=has_baseline)
    evidence = build_target_evidence(results, fit)
    fields: dict[str, object] = {
        "verdict": verdict,
        "weighting": weighting and weighting.name,
        "condition": _get_condition(selection, index, has_baseline),
        "weights": summarize_weights(fit),
        "unsupported_mass": compute_uncovered_mass(results, fit).mass,
        "bounds": bounds,
        "headline": estimator.name,
        "estimates": _build_estimates(results, fit, report.findings),
        "baseline_value": lift and lift.baseline_value,
        "lift": lift and lift.estimate,
        "relative_lift": lift and lift.relative_estimate,
        "metrics": metrics,
        "recommendation": get_recommendation(metrics),
        "conclusion": lift and lift.conclusion,
        "inconclusive_cause": lift and lift.inconclusive_cause,
        "slots": _build_slot_values(fit, estimator) if has_slates else [],
        "segments": build_segments(comparator, index, has_failed=verdict == "fail", has_baseline=has_baseline),
        "checklist": build_checklist(results, fit, findings.list_for_target(index)),
        "evidence": evidence,
    }
    if comparator.metric.denominator is not None:
        # The other estimators, the values by slot and the clipping curve are those of the numerator alone.
        fields |= {
            "headline": fit.model_free_estimator.name,
            "estimates": {fit.model_free_estimator.name: metrics[0].value},
            "slots": [],
            "evidence": evidence.with_fields(clip_curve=[]),
        }
    report = withhold_estimates(report.with_fields(**fields), results.options.force)
    assumptions = list_assumptions(results, selection, fit, lift if report.lift else None, has_failed=verdict == "fail")
    return report.model_copy(update={"assumptions": assumptions})


def apply_bounds(lift: Lift, bounds_conclusion: Conclusion | None) -> Lift:
    """With unsupported mass, there is a conclusion only where the bounds exclude the baseline."""
    if bounds_conclusion:
        return replace(lift, conclusion=bounds_conclusion, inconclusive_cause=None)
    if lift.conclusion == "cannot-tell":
        return lift
    return replace(lift, conclusion="cannot-tell", inconclusive_cause=UNSUPPORTED_MASS)


def _get_condition(selection: EstimatorSelection, index: int, has_baseline: bool) -> str | None:
    """Return the strongest click model behind the target's estimate or its baseline's."""
    indices = [index, selection.target_roles.baseline] if has_baseline else [index]
    weightings = [selection.weightings[index] for index in indices if index in selection.weightings]
    conditional = [weighting for weighting in weightings if weighting.assumption]
    return max(conditional, key=lambda weighting: weighting.margin).assumption if conditional else None


def _build_estimates(results: PassResults, fit: EstimandFit, findings: Sequence[Finding]) -> dict[str, Estimate]:
    min_value, max_value = fit.value_range
    tolerance = 1e-9 * max(abs(min_value), abs(max_value))
    estimates = {}
    for estimator in fit.list_estimators():
        interval = fit.compute_interval(estimator, results.options.confidence)
        flags: list[Literal["outside-reward-range", "extrapolating"]] = []
        if interval.value < min_value - tolerance or interval.value > max_value + tolerance:
            flags.append("outside-reward-range")
        if estimator is DM and any(finding.cause == "extrapolating" for finding in findings):
            flags.append("extrapolating")
        estimates[estimator.name] = Estimate(value=interval.value, low=interval.low, high=interval.high, flags=flags)
    return estimates


def _build_slot_values(fit: EstimandFit, estimator: Estimator) -> list[SlotValue]:
    logged_values = fit.rewards.slot_fractions * [slot.mean for slot in fit.rewards.slots]
    columns = zip(
        logged_values.tolist(), fit.compute_slot_values(estimator).tolist(), fit.slot_ess.tolist(), strict=True
    )
    return [
        SlotValue(slot=slot, logged=logged_value, value=value, ess=ess)
        for slot, (logged_value, value, ess) in enumerate(columns)
    ]
