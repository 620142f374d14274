"""`drift`: the mean reward changes over the log's time range."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_number
from truedraw_audit.diagnostics.drift import (
    compute_daily_drift,
    compute_half_period_means,
    compute_relative_difference,
    list_drift_aggregators,
)
from truedraw_audit.diagnostics.pass_results import PassResults


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    half_period_means = compute_half_period_means(results)
    if half_period_means is None:
        next_step = "Log timestamp to enable this." if results.surface.selected_times is None else None
        return CheckResult("skipped", "The log has no time range.", next_step=next_step)
    drift = compute_daily_drift(results)
    if drift is None:
        first_mean, second_mean = half_period_means
        text = (
            f"The mean reward went from {format_number(first_mean)} to {format_number(second_mean)}; in under four "
            "days, that may be daily seasonality."
        )
        return CheckResult("pass", text, value=compute_relative_difference(first_mean, second_mean))
    relative_difference = compute_relative_difference(drift.first_mean, drift.second_mean)
    is_significant = abs(drift.first_mean - drift.second_mean) > thresholds["z"] * drift.standard_error
    text = (
        f"The mean reward went from {format_number(drift.first_mean)} in the first half of the days to "
        f"{format_number(drift.second_mean)} in the second"
    )
    if relative_difference <= thresholds["warn"] or not is_significant:
        text += ", which is small or within the variation between days."
        return CheckResult("pass", text, value=relative_difference, threshold=thresholds["warn"])
    return CheckResult(
        "warn",
        f"{text}, more than the variation between days explains.",
        value=relative_difference,
        threshold=thresholds["warn"],
        cause="drift",
        next_step="Find what changed, and audit the days since then with --since.",
    )


CHECK = Check(
    "drift",
    "informational",
    purpose="Compares the mean reward in the first and the second half of the log, in whole days.",
    rule=(
        "It warns where they differ by over {warn:.0%} and by over {z} standard errors, computed from the variation "
        "between days. With fewer than four days it reports the means and passes."
    ),
    causes="A release, a season, a change in the traffic, or a change in how rewards are logged.",
    remediation=(
        "An estimate applies to the period logged. Audit the days since the change with --since, or see each with "
        "--by day."
    ),
    thresholds={"warn": 0.05, "z": 2.58},
    check_log=check_log,
    reads_rewards=True,
    list_log_aggregators=list_drift_aggregators,
)
