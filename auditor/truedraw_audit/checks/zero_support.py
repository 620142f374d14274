"""`zero-support`: items that a target shows and the logging policy doesn't support."""

from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_list, format_percent, truncate_text
from truedraw_audit.diagnostics.coverage import (
    compute_uncovered_mass,
    find_uncovered_items,
    get_rare_item_aggregator,
    get_support_aggregator,
)
from truedraw_audit.diagnostics.pass_results import PassResults

_REMEDIATION = "Let the logging policy explore those items, or remove them from the target."


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    threshold = thresholds["warn"]
    uncovered = compute_uncovered_mass(results, target.fit)
    if items := find_uncovered_items(results, target.fit, threshold):
        has_zero_propensity = any(item.unsupported for item in items)
        if not uncovered.is_exact:
            predicate = "never showed"
        elif has_zero_propensity:
            predicate = "could not always show"
        else:
            predicate = "almost never shows"
        item_list = format_list([f"{truncate_text(item.item, 40)} ({format_percent(item.mass)})" for item in items])
        return CheckResult(
            "warn",
            f"The target favours items that the logging policy {predicate}: {item_list}.",
            value=uncovered.mass,
            threshold=threshold,
            examples=[item.item for item in items],
            cause="unsupported" if has_zero_propensity else "rare",
            next_step=_REMEDIATION,
        )
    if (rare_items := results[get_rare_item_aggregator(target.estimand)]) is None:
        next_step = "Log candidates and scores, or give the target as a table or scores, to enable this."
        return CheckResult("skipped", "The target's full distribution is unknown.", next_step=next_step)
    if uncovered.mass > threshold and (fraction := rare_items.unlisted_mass / rare_items.weight) > threshold:
        text = f"{format_percent(fraction)} of the target's items never appear in the log."
        return CheckResult(
            "warn", text, value=fraction, threshold=threshold, cause="unsupported", next_step=_REMEDIATION
        )
    text = "No item of the target is known to be outside the logging policy's support."
    return CheckResult("pass", text, value=uncovered.mass, threshold=threshold)


CHECK = Check(
    "zero-support",
    "coverage",
    purpose="Lists the items with unsupported mass, largest first.",
    rule=(
        "It warns on any item that the target would show and the logging policy could not. Items that are only rare, "
        "or unobserved in a log without candidates, are listed only where the unsupported mass exceeds {warn:.0%}."
    ),
    causes="Items that are new, filtered out or outside explore_top, or whose ids differ in the target's file.",
    remediation=_REMEDIATION,
    thresholds={"warn": 0.01},
    check_target=check_target,
    list_target_aggregators=lambda results, estimand: [
        get_support_aggregator(estimand),
        get_rare_item_aggregator(estimand),
    ],
)
