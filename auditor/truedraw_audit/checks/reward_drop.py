"""`reward-drop`: a day's mean reward is far worse than that of comparable days."""

import math
from collections.abc import Sequence

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.checks.daily_deviation import (
    ACCEPTANCE_ADVICE,
    NO_COMPARABLE_DAY,
    build_drop_result,
    build_short_baseline_result,
    describe_deviation,
)
from truedraw_audit.core.formatting import format_number
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, TrafficTotals, compare_mean_reward, explain_mean_reward

_REMEDIATION = "Review that day's deployments, and check that its rewards were tracked and delivered."


def check_day(day: DayTraffic, baseline: Sequence[DayTraffic], thresholds: Thresholds) -> CheckResult:
    if not day.totals.row_count:
        return CheckResult("skipped", "The day has no valid decision.")
    baseline = [traffic for traffic in baseline if traffic.reward_key == day.reward_key]
    if len(baseline) < max(thresholds["days"], 1):
        return build_short_baseline_result(len(baseline), thresholds["days"])
    pooled = sum((traffic.totals for traffic in baseline), TrafficTotals())
    # A few refunds leave the relative change meaningful. A mean near 0 of positive and negative rewards does not.
    if pooled.reward < pooled.absolute_reward / 2:
        return CheckResult("skipped", "Much of the reward is negative, so its mean has no relative change.")
    daily_events = pooled.effective_events / len(baseline)
    if daily_events < thresholds["rewards"] or math.isclose(pooled.reward, 0):
        text = f"The baseline has {daily_events:.0f} effective rewards a day, and needs {thresholds['rewards']:g}."
        return CheckResult("skipped", text)
    if (deviation := compare_mean_reward(day, baseline)) is None:
        return NO_COMPARABLE_DAY
    comparison = describe_deviation(day, deviation, format_number(deviation.expected, precise=True))
    text = f"The mean reward is {format_number(deviation.observed, precise=True)}: {comparison}."
    harm_z_score = deviation.z_score if day.lower_is_better else -deviation.z_score
    if harm_z_score <= thresholds["z"]:
        return CheckResult("pass", text, value=deviation.relative_change)
    return build_drop_result(day, text, deviation, explain_mean_reward(day, baseline, deviation), _REMEDIATION)


CHECK = Check(
    "reward-drop",
    "monitor",
    purpose=(
        "Compares a day's mean of the primary metric's reward with those of the last 28 days that did not fail, "
        "weekdays and weekends separately. A bad deployment that lasts a whole day leaves a valid log."
    ),
    rule=(
        "It fails where the logarithm of the mean is over {z:g} standard deviations below the comparable days' "
        "winsorized mean (above it, for a cost), allowing for sampling error and at least 3% of noise between days. "
        "It needs a baseline of {days:g} days with {rewards:g} effective rewards a day."
    ),
    causes="A worse model, a broken page or tracker, late reward files, or a holiday.",
    remediation=f"{_REMEDIATION} {ACCEPTANCE_ADVICE.format(day='DAY')}",
    thresholds={"z": 3, "days": 7, "rewards": 100},
    check_day=check_day,
)
