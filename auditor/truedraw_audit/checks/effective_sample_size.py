"""`effective-sample-size`: the log has too few effective rewarded events for the target."""

from dataclasses import replace

from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds, grade_count
from truedraw_audit.checks.slate_advice import suggest_first_drawn_slot, suggest_weighting
from truedraw_audit.core.formatting import format_count, format_number, format_percent
from truedraw_audit.diagnostics.clipping import get_weight_histogram, get_weight_histogram_aggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import CurveDiagnostic, EstimandFit
from truedraw_audit.estimators.position_based import REJECTED_CURVE_MARGIN

# A row with more of the total weight than this, and more than 3 average rows, dominates the estimate.
_DOMINANT_WEIGHT_FRACTION = 0.05


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    result = _grade_events(results, target.fit, thresholds)
    if curve := target.fit.diagnose_curve():
        return _add_curve_findings(result, target.fit, curve)
    weighting = target.estimand.weighting
    if result.cause in ("few-events", "heavy-rows", "no-overlap"):
        steps = [
            suggest_weighting(results, weighting),
            suggest_first_drawn_slot(results, target.fit, thresholds["warn"]),
        ]
        if slate_steps := " ".join(filter(None, steps)):
            result = replace(result, next_step=f"{result.next_step} {slate_steps}")
    if not weighting.margin or target.fit.slot_count == 1 or result.status == "fail":
        return result
    text = f"The estimate uses {weighting.name} weights, which assume that {weighting.assumption}."
    text = _append_event_problem(text, result)
    if target.prefix_events is not None:
        text = f"Prefix weights leave only {format_number(target.prefix_events)} effective rewarded events. {text}"
    next_step = "If neighbouring items interact, the sign can be wrong; truedraw backtest tests the assumption."
    return replace(result, status="warn", text=text, cause=weighting.name, next_step=next_step)


def _append_event_problem(text: str, result: CheckResult) -> str:
    """Omit a sufficient event count, so that a report can show one warning for all targets and metrics."""
    return text if result.status == "pass" else f"{text} {result.text}"


def _add_curve_findings(result: CheckResult, fit: EstimandFit, curve: CurveDiagnostic) -> CheckResult:
    """Add what the log shows about the examination curve to the `result` for the effective events."""
    if result.status != "pass" and curve.limits_effective_events:
        text = (
            f"Only {format_number(fit.effective_events)} rewarded events compare some slots with those below them, "
            "which is too few for a reliable examination curve."
        )
        next_step = "Log for longer, explore more, or pass the curve as --examination."
        result = replace(result, text=text, examples=(), cause="examination-curve", next_step=next_step)
    if result.status == "fail":
        return result
    weighting = fit.estimand.weighting
    text = f"The estimate uses {weighting.name} weights, which assume that {weighting.assumption}."
    if not curve.is_rejected:
        next_step = "The direction of the lift is more reliable than its size; truedraw backtest tests the assumption."
        return replace(
            result,
            status="warn",
            text=_append_event_problem(f"{text} The curve test finds no violation, but misses most.", result),
            cause=result.cause or weighting.name,
            next_step=result.next_step or next_step,
        )
    violation = "the items that the target promotes and demotes follow different examination curves"
    if curve.is_given:
        violation = "the log contradicts the curve in --examination"
    text += f" The curve test rejects that: {violation}, so a lift must exceed {REJECTED_CURVE_MARGIN:.0%}."
    text = _append_event_problem(text, result)
    next_step = "Compare with --weighting item-position, which needs no curve, or run an A/B test."
    if curve.is_given:
        next_step = f"Omit --examination. {next_step}"
    return replace(result, status="warn", text=text, cause="curve-test", next_step=next_step)


def _grade_events(results: PassResults, fit: EstimandFit, thresholds: Thresholds) -> CheckResult:
    events = fit.effective_events
    status = grade_count(events, thresholds)
    text = (
        f"The log has {format_number(events)} effective rewarded events for this target, at an effective sample size "
        f"of {format_number(fit.ess)} ({format_percent(fit.ess / fit.weights.s[0])} of the {results.unit}s)."
    )
    if status == "pass":
        return CheckResult(status, text, value=events, threshold=thresholds["warn"])
    result = CheckResult(status, text, value=events, threshold=thresholds[status])
    if not fit.rewards.pooled.event_rate:
        text = "Every reward is the same, so there is nothing to estimate."
        return replace(result, text=text, cause="constant-reward", next_step="Check the rewards, or log for longer.")
    if not events:
        text = "The target gives probability 0 to every logged draw."
        return replace(result, text=text, cause="no-overlap", next_step="Check the target's item ids, or explore more.")

    max_weight_rows = get_weight_histogram(results, fit.estimand.weights_key).max_weight_rows
    # Rows are ranked by their negated weight.
    weight_fractions = [-rank / float(fit.weights.sw.sum()) for rank, _ in max_weight_rows.rows]
    locations = results.locate(max_weight_rows.locations)
    examples = [
        f"{location} ({format_percent(fraction)})"
        for location, fraction in zip(locations, weight_fractions, strict=True)
        if fraction > 0
    ]
    row_count = results.evaluation_plan.row_count
    if weight_fractions[0] > max(_DOMINANT_WEIGHT_FRACTION, 3 / row_count):
        text += f" One {results.unit}, {locations[0]}, holds {format_percent(weight_fractions[0])} of the weight."
        # Slates have large weights even with an epsilon floor, because the slots' weights multiply.
        remediation = "try a target closer to the logging policy"
        if fit.slot_count == 1:
            remediation = "give the logging policy an epsilon floor, or try a target closer to it"
        next_step = f"More rows won't help soon: {remediation}."
        return replace(result, text=text, examples=examples, cause="heavy-rows", next_step=next_step)
    extra_row_count = max(float(f"{row_count * (thresholds['warn'] / events - 1):.2g}"), 1)
    next_step = (
        f"Log about {format_count(extra_row_count, f'more {results.unit}')} to reach {thresholds['warn']:g}, or run "
        "truedraw plan with this target."
    )
    return replace(result, examples=examples, cause="few-events", next_step=next_step)


CHECK = Check(
    "effective-sample-size",
    "sample_size",
    purpose=(
        "Counts the effective rewarded events for this target: the effective sample size times the click rate, or its "
        "equivalent for other rewards. The ESS as a fraction of the rows says little: 5% of a large log is enough."
    ),
    rule=(
        "It fails below {fail:g} events and warns below {warn:g}. Item-position and position-based weights on slates "
        "always warn."
    ),
    causes="A short log, rare rewards, a target far from the logging policy, or a few rows with tiny propensities.",
    remediation=(
        "Log for longer, explore more (truedraw plan shows how much), or try a target closer to the logging policy."
    ),
    thresholds={"fail": 30, "warn": 100},
    check_target=check_target,
    list_target_aggregators=lambda results, estimand: [get_weight_histogram_aggregator(results, estimand.weights_key)],
    reads_rewards=True,
)
