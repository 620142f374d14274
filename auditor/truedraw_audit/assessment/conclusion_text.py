"""Summarizes the conclusions of the targets that passed their checks."""

from collections.abc import Sequence

from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.assessment.conclusions import (
    EXCESS_WEIGHT,
    TOO_FEW_EVENTS,
    UNDECLARED_WEIGHTING,
    UNSAMPLED_MASS,
    UNSUPPORTED_MASS,
)
from truedraw_audit.assessment.findings import Findings, get_next_step
from truedraw_audit.assessment.lift_text import (
    describe_conclusive_lift,
    describe_condition,
    describe_guardrail,
    describe_inconclusive_lift,
    describe_metric,
)
from truedraw_audit.assessment.summary import Summary
from truedraw_audit.checks.slate_advice import suggest_weighting
from truedraw_audit.core.formatting import format_count, format_list, format_percent, truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import can_apply_weighting
from truedraw_audit.estimators.ratios import MIN_RATIO_EVENTS
from truedraw_audit.reports.models import GuardrailOutcome, MetricResult, TargetReport

# A lift whose interval is within this fraction of the baseline is reported as no difference.
_NEGLIGIBLE_LIFT = 0.005


def summarize_conclusions(
    results: PassResults,
    findings: Findings,
    best: TargetReport,
    passed: Sequence[TargetReport],
    baseline: TargetReport | None,
    noun: str,
) -> Summary:
    """`passed` is sorted by rank; `noun` is what to call one of them."""
    name = truncate_text(best.name)
    baseline_name = truncate_text(baseline.name) if baseline else "the logging policy"
    if best.conclusion is None or best.lift is None:
        return Summary(f"{name} has an estimate, but no conclusion can be drawn.", "See the findings for the reason.")
    others = [target for target in passed if target is not best]
    if best.conclusion == "better":
        text = f"{name} beats {baseline_name}{describe_conclusive_lift(best)}."
        if best.recommendation == "test":
            summary = _summarize_winner(text, best, passed, noun, compares_with_greedy=baseline is None)
        else:
            summary = _summarize_unmet_guardrail(text, best)
        return _add_undeclared_weightings(_add_guardrail_rejections(summary, others), others)
    worse_names = [target.name for target in passed if target.conclusion == "worse"]
    if len(worse_names) == len(passed) == 1:
        text = f"{name} is worse than {baseline_name}{describe_conclusive_lift(best)}."
        return Summary(text, f"Don't spend an A/B test on {name}.")
    if len(worse_names) == len(passed):
        text = f"Every {noun} is worse than {baseline_name}{describe_metric(best)}{describe_condition(best)}."
        return Summary(text, "Don't spend an A/B test on these.")
    undecided = [target for target in passed if target.conclusion == "cannot-tell"]
    summary = _summarize_inconclusive(results, findings, undecided, baseline_name + describe_metric(best))
    if worse_names:
        summary = summary.with_sentence(
            f"{format_list(worse_names, 3)} {'is' if len(worse_names) == 1 else 'are'} worse."
        )
    summary = _add_guardrail_rejections(summary, passed)
    if best.recommendation == "reject":
        return Summary(summary.text, f"Don't spend an A/B test on {'these' if others else name}.")
    return summary


def _find_guardrail(target: TargetReport, outcome: GuardrailOutcome) -> MetricResult | None:
    return next((metric for metric in target.metrics if metric.guardrail == outcome), None)


def _summarize_unmet_guardrail(text: str, best: TargetReport) -> Summary:
    if violated := _find_guardrail(best, "fail"):
        text += f" But it violates {describe_guardrail(violated)}."
        return Summary(text, f"Don't spend an A/B test on {truncate_text(best.name)}.")
    undecided = _find_guardrail(best, "cannot-tell")
    assert undecided is not None
    return Summary(
        f"{text} But it is not shown to meet {describe_guardrail(undecided)}.",
        "Log for longer, or run truedraw plan with this target and these metrics to see how much data is needed.",
    )


def _add_guardrail_rejections(summary: Summary, targets: Sequence[TargetReport]) -> Summary:
    violations = {
        target.name: violated
        for target in targets
        if target.conclusion != "worse" and (violated := _find_guardrail(target, "fail"))
    }
    if len(violations) > 1:
        return summary.with_sentence(f"{format_list(list(violations), 3)} violate a guardrail.")
    for name, violated in violations.items():
        summary = summary.with_sentence(f"{truncate_text(name)} violates {describe_guardrail(violated)}.")
    return summary


def _add_undeclared_weightings(summary: Summary, targets: Sequence[TargetReport]) -> Summary:
    """Name the `targets` whose estimates are conditional on a click model that was not declared."""
    names = [target.name for target in targets if target.inconclusive_cause == UNDECLARED_WEIGHTING]
    if not names:
        return summary
    return summary.with_sentence(
        f"With this much data, a conclusion for {format_list(names, 3)} needs a click model (--weighting)."
    )


def _summarize_winner(
    text: str, best: TargetReport, passed: Sequence[TargetReport], noun: str, *, compares_with_greedy: bool
) -> Summary:
    name = truncate_text(best.name)
    if guardrail_names := [metric.name for metric in best.metrics if metric.role == "guardrail"]:
        text += (
            f" It meets the guardrail{'s' if len(guardrail_names) > 1 else ''} on {format_list(guardrail_names, 3)}."
        )
    others = [target for target in passed if target is not best]
    tied_names = [
        target.name for target in others if not target.against_best or target.against_best.conclusion != "worse"
    ]
    if best is not passed[0]:
        if passed[0].recommendation != "reject":
            reason = "a guardrail" if passed[0].conclusion == "better" else "its lift"
            text += f" {truncate_text(passed[0].name)} has a better estimate, but {reason} is inconclusive."
    elif tied_names:
        target_count = format_count(len(passed), "target")
        text += f" It ranks first of {target_count}, but is not shown to beat {format_list(tied_names, 3)}."
    elif others:
        text += f" It beats every other {noun} significantly."
    greedy = best.against_greedy
    if compares_with_greedy and greedy and greedy.conclusion != "better":
        relation = "is worse than" if greedy.conclusion == "worse" else "is not significantly better than"
        text += f" But {name if others else 'it'} {relation} the logged scores served with no exploration."
        return Summary(text, f"Take {name} to an A/B test, with an arm that only switches exploration off.")
    return Summary(text, f"Take {name} to an A/B test.")


def _summarize_inconclusive(
    results: PassResults, findings: Findings, targets: Sequence[TargetReport], baseline_name: str
) -> Summary:
    names = format_list([target.name for target in targets], 3)
    text = f"The comparison of {names} with {baseline_name} is inconclusive"
    if conditional := [target for target in targets if target.inconclusive_cause == UNDECLARED_WEIGHTING]:
        return _summarize_conditional_estimate(results, conditional[0], text)
    intervals = [
        (target.lift.low, target.lift.high, abs(target.baseline_value or 0))
        for target in targets
        if target.lift and target.lift.low is not None and target.lift.high is not None
    ]
    if any(target.inconclusive_cause == TOO_FEW_EVENTS for target in targets):
        next_step = "Log for longer, or make the ratio's numerator the primary metric."
        return Summary(f"{text}: a ratio needs {MIN_RATIO_EVENTS} effective events in each part.", next_step)
    if len(intervals) < len(targets):
        return Summary(f"{text}: there is no interval.", "Log more users or time blocks, and rewards that vary.")
    if all(max(-low, high) <= _NEGLIGIBLE_LIFT * baseline_value for low, high, baseline_value in intervals):
        verb = "has" if len(targets) == 1 else "have"
        text = f"{names} {verb} the same value as {baseline_name}, to within {format_percent(_NEGLIGIBLE_LIFT)}."
        return Summary(text, "Try a target that differs more.")
    if blocked := next((target for target in targets if target.inconclusive_cause), None):
        return _summarize_possible_bias(findings, blocked, text)
    next_step = "Log for longer, or run truedraw plan with this target to see how much data is needed."
    # Only here is the lift quoted: in the cases above, its interval may exclude 0 with the wrong sign.
    return Summary(f"{text}.", next_step).with_sentence(describe_inconclusive_lift(targets))


def _summarize_conditional_estimate(results: PassResults, target: TargetReport, opening: str) -> Summary:
    weighting = next(weighting for weighting in WEIGHTINGS.values() if weighting.assumption == target.condition)
    reason = "the log has too few slates like the target's"
    alternative = "evaluate a target closer to the logging policy, or serve the target's slates on a few requests"
    if results.evaluation_plan.slot_count == 1:
        reason = "flat rows don't show how the items of a slate interact"
        alternative = "log whole slates with DecisionLogger"
    step = f"If that holds for your users, declare it with --weighting {weighting.name}."
    if results.evaluation_plan.slot_count > 1 and not can_apply_weighting(results, weighting):
        step = f"If that holds for your users, audit this target alone with --weighting {weighting.name}."
    if not _exceeds_margin(target, weighting.margin):
        step = suggest_weighting(results, weighting) or step
    return Summary(
        f"{opening}: {reason}. The estimate holds only if {target.condition}, which no log can verify.",
        f"{step} Otherwise {alternative}.",
    )


def _exceeds_margin(target: TargetReport, relative_margin: float) -> bool:
    """Whether the lift's interval is far enough from 0 for a conclusion, once its weighting is declared."""
    if target.lift is None or target.lift.low is None or target.lift.high is None:
        return False
    return max(target.lift.low, -target.lift.high) > relative_margin * abs(target.baseline_value or 0)


def _summarize_possible_bias(findings: Findings, target: TargetReport, opening: str) -> Summary:
    """The lift's interval excludes 0, but a bias that the log can't rule out could explain that."""
    if target.inconclusive_cause == UNSUPPORTED_MASS:
        return Summary(
            f"{opening}: the reward of the unsupported items could reverse the lift.",
            "Explore those items, or limit their mean reward with --reward-cap.",
        )
    if target.inconclusive_cause == EXCESS_WEIGHT:
        return Summary(
            f"{opening}: the mean weight is significantly above 1, and that excess could explain the lift.",
            "Check that the target was not trained on this log, and that the propensities are logged in full "
            "precision.",
        )
    if target.inconclusive_cause == UNSAMPLED_MASS:
        return Summary(
            f"{opening}: part of the target is on items that the log has not sampled, which could reverse the lift.",
            "Give the logging policy an epsilon floor on every request, or select the requests that explore with "
            "--where.",
        )
    for finding in (*target.findings, *findings.log):
        if finding.code == target.inconclusive_cause:
            return Summary(f"{opening}: what {finding.code} found could reverse the lift.", get_next_step(finding))
    return Summary(
        f"{opening}: the lift is within the margin for the estimate's assumptions.",
        "Read the assumptions below, or run an A/B test.",
    )
