"""`coverage`: the target puts probability on items that the logging policy doesn't support."""

from dataclasses import replace
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.slot_draws import SlotDrawAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds, grade_value
from truedraw_audit.checks.calibration.propensity_kind import check_propensity_kind
from truedraw_audit.checks.slate_advice import suggest_weighting
from truedraw_audit.core.formatting import format_number, format_percent
from truedraw_audit.diagnostics.coverage import (
    compute_uncovered_mass,
    compute_zero_propensity_mass,
    count_supported_slots,
    get_rare_item_aggregator,
    get_support_aggregator,
)
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import list_drawn_slots
from truedraw_audit.diagnostics.unsampled_mass import list_high_weight_aggregators

_REMEDIATION = "Restrict the target to items that the logging policy can draw, or explore those items first."


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    uncovered = compute_uncovered_mass(results, target.fit)
    mass = uncovered.mass
    status, threshold = grade_value(mass, thresholds)
    if status == "pass":
        text = "The mean weight shows no missing support."
        if uncovered.is_exact:
            text = f"The logging policy supports {format_percent(1 - mass)} of the target's probability mass."
        return CheckResult(status, text, value=mass, threshold=threshold)
    if kind_result := check_propensity_kind(results):
        mean_weight = format_number(target.fit.mean_weight)
        text = f"The mean weight is {mean_weight}, because the propensities are {kind_result.cause}."
        return replace(kind_result, status=status, text=text, value=mass, threshold=threshold)
    if not uncovered.is_exact:
        text = (
            f"The mean weight is {format_number(target.fit.mean_weight)}, so at least {format_percent(mass)} of the "
            "target's probability mass is missing: the logging policy never shows those items, has not sampled them "
            "yet, or logs its propensities too high. A target that was trained on this log has the same effect."
        )
        next_step = f"{_REMEDIATION} Full records would identify the cause."
        return CheckResult(status, text, value=mass, threshold=threshold, cause="shortfall", next_step=next_step)
    text = (
        f"{format_percent(mass).capitalize()} of the target's probability mass is on items that the logging policy "
        "never or hardly ever shows."
    )
    weighting = target.estimand.weighting
    slot_count = count_supported_slots(results, target.fit, thresholds["warn"])
    # A pinned slot is supported under every target, and says nothing about any.
    if slot_count and list_drawn_slots(results, slot_count):
        steps = [
            f"Only the first slots are supported: --slots {slot_count} evaluates those.",
            suggest_weighting(results, weighting, slot_count),
        ]
        next_step = " ".join(filter(None, steps))
        return CheckResult(status, text, value=mass, threshold=threshold, cause="later-slots", next_step=next_step)
    next_step = _REMEDIATION
    # Another weighting can make a rare item frequent, but can't support one that is never shown.
    is_rare = compute_zero_propensity_mass(results, target.fit) <= thresholds["warn"]
    if is_rare and (weighting_step := suggest_weighting(results, weighting)):
        next_step += f" {weighting_step}"
    return CheckResult(status, text, value=mass, threshold=threshold, cause="unsupported", next_step=next_step)


def _list_target_aggregators(results: PassResults, estimand: Estimand) -> list[Aggregator[Any]]:
    slate_aggregators = [SlotDrawAggregator()] if results.evaluation_plan.slot_count > 1 else []
    return [
        get_support_aggregator(estimand),
        get_rare_item_aggregator(estimand),
        *slate_aggregators,
        *list_high_weight_aggregators(results, estimand),
    ]


CHECK = Check(
    "coverage",
    "coverage",
    purpose=(
        "Measures the target's unsupported probability mass. With full records, that is its mass on items with "
        "propensity 0, or so rare that their weight would exceed the row count. Otherwise it is 1 minus the mean "
        "weight, minus a margin for sampling error."
    ),
    rule="It warns above {warn:.0%} and fails above {fail:.0%}. If the log is valid, the report gives bounds.",
    causes=(
        "New or filtered items, too little exploration, explore_top or explore_slots, or propensities logged too high."
    ),
    remediation=_REMEDIATION,
    thresholds={"warn": 0.01, "fail": 0.05},
    check_target=check_target,
    list_target_aggregators=_list_target_aggregators,
)
