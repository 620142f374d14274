"""Assembles the result of a run from the history. It reads no log."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from truedraw_audit.assessment.check_runner import build_finding, is_ignored
from truedraw_audit.assessment.day_comparison import AuditedDay, compare_days
from truedraw_audit.assessment.findings import find_first_failure, get_next_step, get_warnings_and_failures
from truedraw_audit.checks.base import CheckResult
from truedraw_audit.commands.monitor.history import DaySummary, History
from truedraw_audit.commands.monitor.inputs import Inputs
from truedraw_audit.commands.monitor.models import TargetSeries
from truedraw_audit.commands.monitor.recurring_failures import RECURRING_FAILURE, has_recurring_failure
from truedraw_audit.commands.monitor.result import Monitoring
from truedraw_audit.commands.monitor.series import build_series
from truedraw_audit.commands.monitor.slow_rewards import (
    SLOW_REWARDS,
    add_window_advice,
    count_days_until_delays_show,
    has_slow_rewards,
)
from truedraw_audit.core.formatting import format_count, format_datetime, format_list
from truedraw_audit.estimators.sequential import SequentialDesign
from truedraw_audit.estimators.simultaneous import get_bonferroni_confidence
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reports.models import Finding, get_worst_status

# A daily export lags by up to a day and its run time.
_MAX_LOG_AGE = timedelta(hours=36)


def build_result(
    inputs: Inputs, history: History, series_digests: Sequence[str], planned_days: int | None
) -> Monitoring:
    """Return the result, whose verdict is that of `history.state.unreported_days`."""
    job = inputs.job
    options = job.options
    state = history.state
    summaries = [summary for _, summary in sorted(history.summaries.items())]
    audited_days = [AuditedDay(summary.traffic, summary.findings, summary.is_readable) for summary in summaries]
    days = list(compare_days(audited_days, options, state.holidays, state.known_changes))
    failed_days = {day.day for day in days if day.verdict == "fail"}
    # A target's fault is added after the comparison, so that it keeps the day out of that target's series only.
    days = [_add_target_findings(day, summary, series_digests) for day, summary in zip(days, summaries, strict=True)]

    confidence = get_bonferroni_confidence(options.confidence, max(len(job.targets), 1))
    design = SequentialDesign(confidence, planned_days)
    first_day = options.since and options.since.astimezone(UTC).date()
    end_day = options.until and options.until.astimezone(UTC).date()
    selected_summaries = [
        summary
        for summary in summaries
        if not (first_day and summary.day < first_day) and not (end_day and summary.day >= end_day)
    ]
    # A window defines the metric as the rewards within it, so later ones are not missing.
    has_windows = all(metric.window for metric in job.metrics)
    targets = []
    for target, digest in zip(job.targets, series_digests, strict=True):
        series_summaries = [summary for summary in selected_summaries if digest in summary.targets]
        series_days = {summary.day: summary.targets[digest] for summary in series_summaries}
        withholding_cause = None
        if not has_windows and has_slow_rewards(series_summaries, digest):
            withholding_cause = SLOW_REWARDS
        elif has_recurring_failure(series_summaries, digest):
            withholding_cause = RECURRING_FAILURE
        min_days_needed = count_days_until_delays_show(series_summaries)
        targets.append(
            build_series(
                job,
                target,
                series_days,
                failed_days,
                design,
                withholding_cause=withholding_cause,
                min_days_needed=min_days_needed,
            )
        )

    new_days = [day for day in days if day.day in state.unreported_days]
    findings = [
        build_finding(options, code, result)
        for code, result in _check_inputs(inputs, has_new_days=bool(new_days))
        if not is_ignored(options, code)
    ]
    problems = get_warnings_and_failures([*findings, *(finding for day in new_days for finding in day.findings)])
    next_step = get_next_step(problems[0]) if problems else ""
    has_empty_series = any(not target.days_used and not target.excluded_days for target in targets)
    if not days:
        next_step = next_step or _describe_first_deadline(inputs)
    elif has_empty_series and not find_first_failure(problems):
        next_step = "A new series starts with the next day audited. To include earlier days, pass --since DAY."
    return Monitoring(
        verdict=get_worst_status(finding.status for finding in problems),
        summary=" ".join([_summarize_days(new_days, days), *_summarize_series(targets)]),
        next_step=next_step,
        options=options,
        findings=findings,
        planned_days=planned_days,
        audited_days=[day.day for day in new_days],
        days=days,
        targets=targets,
    )


def _add_target_findings(day: DayReport, summary: DaySummary, series_digests: Sequence[str]) -> DayReport:
    findings = list(day.findings)
    for target in filter(None, map(summary.targets.get, series_digests)):
        # Every target's summary has the baseline's findings.
        findings += [finding for finding in target.findings if finding not in findings]
    verdict = get_worst_status(finding.status for finding in findings)
    return day.with_fields(verdict=verdict, findings=list(map(add_window_advice, get_warnings_and_failures(findings))))


def _check_inputs(inputs: Inputs, *, has_new_days: bool) -> Iterator[tuple[str, CheckResult]]:
    """Yield the problems that belong to no day, with their check codes."""
    log = inputs.log
    options = inputs.job.options
    if names := [file.name for file in log.undated_files]:
        text = f"{format_count(len(names), 'file')} had no readable record with a timestamp, and no day includes them."
        next_step = "Repair those files, or move them out of the log."
        yield "unreadable-rows", CheckResult("warn", text, examples=names[:5], cause="undated", next_step=next_step)
    time_range = log.get_time_range()
    is_stale = time_range and datetime.now(UTC) - time_range[1] > _MAX_LOG_AGE
    if time_range and is_stale and not (has_new_days or options.as_of or options.until):
        text = f"The log has no record after {format_datetime(time_range[1])} UTC."
        next_step = "Check the shipper. With --as-of set to the current time, each missing day fails."
        yield "volume-drop", CheckResult("warn", text, cause="stale-log", next_step=next_step)


def _describe_first_deadline(inputs: Inputs) -> str:
    time_range = inputs.log.get_time_range()
    assert time_range is not None
    first_day = time_range[0]
    if since := inputs.job.options.since:
        first_day = max(first_day, since.astimezone(UTC).date())
    deadline = format_datetime(inputs.get_deadline(first_day))
    return f"The first day is {first_day}. Run again once the log, or --as-of, has reached {deadline} UTC."


def _summarize_days(new_days: Sequence[DayReport], days: Sequence[DayReport]) -> str:
    if not new_days:
        if not days:
            return "No day is complete yet."
        return f"No new day is complete. The last is {days[-1].day}, with the verdict {days[-1].verdict}."
    subject = f"Audited {new_days[0].day}"
    if len(new_days) > 1:
        subject = f"Audited {len(new_days):,} days, {new_days[0].day} to {new_days[-1].day}"
    failures = [f"{day.day} ({_list_failed_codes(day.findings)})" for day in new_days if day.verdict == "fail"]
    return f"{subject}. Failed: {format_list(failures, 5)}." if failures else f"{subject}. No day failed."


def _summarize_series(targets: Sequence[TargetSeries]) -> Iterator[str]:
    for recommendation, label in ("test", "Worth an A/B test"), ("reject", "Rejected"):
        if decided := [target for target in targets if target.recommendation == recommendation]:
            condition = ", if the click model holds" if any(target.condition for target in decided) else ""
            yield f"{label}{condition}: {format_list([target.name for target in decided], 3)}."


def _list_failed_codes(findings: Sequence[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.code for finding in findings if finding.status == "fail"))
