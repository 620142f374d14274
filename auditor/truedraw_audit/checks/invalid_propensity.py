"""`invalid-propensity`: propensities that are missing or outside (0, 1]."""

from dataclasses import replace

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.checks.exclusions import EXCLUSION_RULE, EXCLUSION_THRESHOLDS, grade_excluded_decisions
from truedraw_audit.checks.propensity_errors import PROPENSITY_ERRORS
from truedraw_audit.core.formatting import format_percent
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.rounded_propensities import bound_rounded_item_fraction


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if results.uses_empirical_propensities:
        return CheckResult("skipped", "The propensities are impression counts.", next_step="Log them to enable this.")
    result = grade_excluded_decisions(
        results, "invalid-propensity", thresholds, "had no valid propensity", PROPENSITY_ERRORS
    )
    if result is None:
        return CheckResult(
            "pass", "Every propensity is above 0 and at most 1.", value=0.0, threshold=thresholds["fail"]
        )
    if result.status == "warn" and result.cause == "zero":
        item_fraction = bound_rounded_item_fraction(results)
        if item_fraction > thresholds["rounded"]:
            text = (
                f"{result.text} If they were rounded, they are the draws of at least {format_percent(item_fraction)} "
                "of the eligible items, and would have the largest weights."
            )
            return replace(result, status="fail", text=text, value=item_fraction, threshold=thresholds["rounded"])
    return result


CHECK = Check(
    "invalid-propensity",
    "validity",
    purpose=(
        "Finds propensities that are missing, not a number, at most 0 or above 1. They are never repaired or clipped."
    ),
    rule=(
        f"{EXCLUSION_RULE} Zeros also fail where they may be the rounded propensities of over "
        "{rounded:.0%} of the eligible items."
    ),
    causes="A percentage, logarithm, inverse or score logged instead; rounding to 0; a code path that doesn't set it.",
    remediation="Log the probability as a fraction of 1, in full precision, with every impression.",
    thresholds=EXCLUSION_THRESHOLDS | {"rounded": 0.05},
    check_log=check_log,
    runs_without_rows=True,
)
