"""`volume-drop`: a day has far fewer decisions than comparable days."""

from collections.abc import Sequence

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.checks.daily_deviation import (
    ACCEPTANCE_ADVICE,
    NO_COMPARABLE_DAY,
    build_drop_result,
    build_short_baseline_result,
    describe_deviation,
)
from truedraw_audit.core.formatting import format_count
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, compare_volume, explain_volume

_REMEDIATION = "Look for missing files, a stopped shipper or a host that no longer logs."


def check_day(day: DayTraffic, baseline: Sequence[DayTraffic], thresholds: Thresholds) -> CheckResult:
    if not day.totals.row_count:
        next_step = f"{_REMEDIATION} {ACCEPTANCE_ADVICE.format(day=day.day)}"
        return CheckResult("fail", "The day has no valid decision.", value=-1.0, cause="no-data", next_step=next_step)
    if len(baseline) < max(thresholds["days"], 1):
        return build_short_baseline_result(len(baseline), thresholds["days"])
    if (deviation := compare_volume(day, baseline)) is None:
        return NO_COMPARABLE_DAY
    comparison = describe_deviation(day, deviation, f"{deviation.expected:,.0f}")
    text = f"The day has {format_count(deviation.observed, 'decision')}: {comparison}."
    if deviation.z_score >= -thresholds["z"]:
        return CheckResult("pass", text, value=deviation.relative_change)
    return build_drop_result(day, text, deviation, explain_volume(day, baseline, deviation), _REMEDIATION)


CHECK = Check(
    "volume-drop",
    "monitor",
    purpose=(
        "Compares a day's decision count with those of the last 28 days that did not fail, weekdays and weekends "
        "separately. A host whose files are all missing leaves no gap in seq, so only this shows it."
    ),
    rule=(
        "It fails where the logarithm of the count is over {z:g} standard deviations below the comparable days' "
        "winsorized mean, allowing for sampling error and at least 3% of noise between days. It needs a baseline of "
        "{days:g} days, but a day with no decision always fails."
    ),
    causes="Missing files, a stopped shipper, an outage, or a holiday.",
    remediation=f"{_REMEDIATION} {ACCEPTANCE_ADVICE.format(day='DAY')}",
    thresholds={"z": 3, "days": 7},
    check_day=check_day,
)
