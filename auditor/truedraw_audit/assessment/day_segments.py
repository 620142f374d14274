"""The table of days for `audit --by day` with no target."""

from dataclasses import replace
from datetime import date

from truedraw_audit.aggregates.timeline import LabelAggregator
from truedraw_audit.assessment.check_runner import apply_fail_on
from truedraw_audit.assessment.day_comparison import AuditedDay, compare_days
from truedraw_audit.assessment.findings import CheckOutcome, Findings
from truedraw_audit.core.arrays import HOUR
from truedraw_audit.core.formatting import to_datetime
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, TrafficTotals
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reports.models import get_worst_status

# A day is complete if the log ends at most this long before it does.
_MAX_MISSING_TIME = HOUR // 4


def compare_day_segments(results: PassResults, findings: Findings) -> tuple[list[DayReport], Findings]:
    """Return each day's report, and `findings` with a warning for each drop. A drop leaves the log valid."""
    time_range = results.surface.time_range
    sums = results[LabelAggregator("segment", PRIMARY_METRIC_INDEX)] if results.evaluation_plan.row_count else None
    if sums is None or time_range is None:
        return [], findings
    end_time = min(time_range.high, results.scope.cutoff_time or time_range.high)
    first_incomplete_day = to_datetime(end_time + _MAX_MISSING_TIME).date()
    days = []
    for code, (row_count, *values) in zip(sums.keys.tolist(), sums.sums.tolist(), strict=True):
        if text := results.dictionaries["segment"].get_text(code):
            totals = TrafficTotals(int(row_count), *values)
            traffic = DayTraffic(date.fromisoformat(text), totals, lower_is_better=results.metric.lower_is_better)
            days.append(AuditedDay(traffic, is_comparable=traffic.day < first_incomplete_day))
    reports = []
    outcomes = list(findings.log_outcomes)
    for report in compare_days(sorted(days, key=lambda day: day.traffic.day), results.options):
        day_findings = []
        for finding in report.findings:
            status = apply_fail_on(results.options, "warn", finding.code)
            text = finding.message.removesuffix(finding.next_step or "")
            next_step = "To find the model version or host, run truedraw monitor on this log."
            finding = finding.with_fields(
                status=status, message=f"{report.day}: {text}{next_step}", next_step=next_step
            )
            day_findings.append(finding)
            outcomes.append(CheckOutcome(finding, is_escalated=status == "fail", lift_bias=LiftBias(), metric=None))
        verdict = get_worst_status(finding.status for finding in day_findings)
        reports.append(report.with_fields(verdict=verdict, findings=day_findings))
    return reports, replace(findings, log_outcomes=outcomes)
