"""Recognizes rewards that arrive after their day's deadline, which the audit of one day can't attribute."""

from collections.abc import Sequence

from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.monitor.history import DaySummary
from truedraw_audit.reports.models import Finding

SLOW_REWARDS = "slow-rewards"
WINDOW_ADVICE = "pass --reward-window with the longest delay that should count, so that each day waits for them."

# Slow rewards show only once they arrive. This many days reveal the delays that an audit of a week's log would.
MIN_DAY_COUNT = 7
# A smaller fraction of the days, other than the last, is more likely an incident than a property of the rewards.
_MAX_INCIDENT_FRACTION = 0.25


def _is_orphan_finding(finding: Finding) -> bool:
    return (finding.code, finding.cause) == ("reward-join", "no-decision")


def _is_delay_finding(finding: Finding) -> bool:
    return (finding.code, finding.cause) == ("reward-censoring", "delayed")


def _indicates_slow_rewards(finding: Finding) -> bool:
    if _is_orphan_finding(finding):
        # A raised threshold accepts the rewards of other traffic, and those of earlier days look the same.
        return (finding.value or 0) > CHECKS["reward-join"].thresholds["orphans"] or finding.status == "fail"
    return _is_delay_finding(finding) and finding.status == "fail"


def has_slow_rewards(summaries: Sequence[DaySummary], series_digest: str) -> bool:
    """Whether the last of `summaries`, or over a quarter of them, show rewards that miss their day's deadline.

    The days that passed then lack such rewards too. Those appear in the audits of later days, without a decision.
    """
    indications = [
        any(map(_indicates_slow_rewards, [*summary.findings, *summary.targets[series_digest].findings]))
        for summary in summaries
    ]
    return any(indications[-1:]) or sum(indications) > _MAX_INCIDENT_FRACTION * len(indications)


def count_days_until_delays_show(summaries: Sequence[DaySummary]) -> int:
    """Return the number of further days that a series of `summaries` needs before its rewards count as prompt."""
    if not any(summary.may_lack_slow_rewards for summary in summaries):
        return 0
    return max(MIN_DAY_COUNT - 1 - (summaries[-1].day - summaries[0].day).days, 0)


def add_window_advice(finding: Finding) -> Finding:
    """Return `finding` with a next step that suits a day's audit, for which a longer export changes nothing."""
    old_step = finding.next_step or ""
    if _is_orphan_finding(finding):
        next_step = f"If these are slow rewards of earlier days, {WINDOW_ADVICE} {old_step}"
    elif _is_delay_finding(finding):
        next_step = f"To include the slow rewards, {WINDOW_ADVICE}"
    else:
        return finding
    return finding.with_fields(message=finding.message.removesuffix(old_step) + next_step, next_step=next_step)
