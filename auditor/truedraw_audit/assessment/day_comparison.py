"""Compares each day with its baseline: the most recent earlier days that did not fail."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from truedraw_audit.assessment.check_runner import run_day_check
from truedraw_audit.assessment.findings import get_warnings_and_failures
from truedraw_audit.checks import CHECKS
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.daily_traffic import DayTraffic
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reports.models import Finding, get_worst_status

_MAX_BASELINE_DAYS = 28
_DAY_CHECKS = [check for check in CHECKS.values() if check.check_day]


class AuditedDay(NamedTuple):
    traffic: DayTraffic
    # The warnings and failures of the day's own audit.
    findings: Sequence[Finding] = ()
    # False if its files could not be read or the log ends during it, so that its traffic is unknown.
    is_comparable: bool = True


def compare_days(
    days: Iterable[AuditedDay], options: Options, holidays: Collection[date] = (), known_changes: Collection[date] = ()
) -> Iterator[DayReport]:
    """Yield the report of each of `days`, which must be in ascending order.

    Args:
        days: The days to compare.
        options: The checks' thresholds, and the checks to ignore.
        holidays: Days that are neither compared nor added to the baseline.
        known_changes: Days on which the baseline restarts.
    """
    baseline: deque[DayTraffic] = deque(maxlen=_MAX_BASELINE_DAYS)
    for audited_day in days:
        traffic = audited_day.traffic
        day = traffic.day
        if baseline and any(baseline[-1].day < change_day <= day for change_day in known_changes):
            baseline.clear()
        comparisons = {}
        if audited_day.is_comparable and day not in holidays:
            comparisons = {check.code: run_day_check(options, check, traffic, list(baseline)) for check in _DAY_CHECKS}
        changes = {code: finding.value for code, finding in comparisons.items()}
        findings = get_warnings_and_failures([*audited_day.findings, *comparisons.values()])
        verdict = get_worst_status(finding.status for finding in findings)
        yield DayReport(
            day=day,
            verdict=verdict,
            rows=traffic.totals.row_count,
            mean_reward=traffic.totals.mean_reward,
            volume_change=changes.get("volume-drop"),
            reward_change=changes.get("reward-drop"),
            accepted="holiday" if day in holidays else "known-change" if day in known_changes else None,
            findings=findings,
            skipped={code: finding.message for code, finding in comparisons.items() if finding.status == "skipped"},
        )
        if verdict != "fail" and traffic.totals.row_count and day not in holidays:
            baseline.append(traffic)
