"""Decides which days a run audits, and stores their summaries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from truedraw_audit.assessment.findings import find_first_failure
from truedraw_audit.commands.monitor.dated_input import ONE_DAY, get_start
from truedraw_audit.commands.monitor.day_audit import audit_day
from truedraw_audit.commands.monitor.digests import compute_settings_digest
from truedraw_audit.commands.monitor.history import DaySummary, History
from truedraw_audit.commands.monitor.inputs import Inputs
from truedraw_audit.core.errors import AuditError, ExecutionError, NoDecisionsError
from truedraw_audit.diagnostics.daily_traffic import DayTraffic
from truedraw_audit.reports.models import Finding

# An error may be transient, so a day that could not be read is tried again while it is this recent.
_RETRY_PERIOD = timedelta(days=3)
_UNREADABLE_NEXT_STEP = "Repair or replace the day's files, and the next run audits it again."


@dataclass(frozen=True)
class Scheduler:
    inputs: Inputs
    history: History
    # One for each target.
    series_digests: Sequence[str]

    @cached_property
    def _settings_digest(self) -> str:
        return compute_settings_digest(self.inputs)

    def list_complete_days(self) -> list[date]:
        """Return the days within `--since` and `--until` whose late rewards have had their time to arrive.

        Raises:
            AuditError: No file of the log has a day.
        """
        log = self.inputs.log
        options = self.inputs.job.options
        if (time_range := log.get_time_range()) is None:
            if log.errors:
                raise AuditError(next(iter(log.errors.values())))
            raise AuditError(f"{log.name}: monitor needs records with timestamps, and found none")
        day, log_end_time = time_range
        end_time = options.as_of or min(log_end_time, datetime.now(UTC))
        if options.since:
            day = max(day, options.since.astimezone(UTC).date())
        days = []
        while self.inputs.get_deadline(day) <= end_time and not (options.until and get_start(day) >= options.until):
            days.append(day)
            day += ONE_DAY
        return days

    def audit_days(self, complete_days: Sequence[date], progress: Callable[[float], None] | None) -> None:
        """Audit and store each of `complete_days` that is new or outdated.

        Raises:
            AuditError: No day can be audited with these options, so the options are the likely cause.
        """
        days = [day for day in complete_days if self._needs_audit(day, complete_days[-1])]
        are_options_proven = any(map(self._proves_options, self.history.summaries.values()))
        pending_summaries: list[DaySummary] = []
        first_error = None
        for index, day in enumerate(days):
            try:
                summary = self._audit_day(day)
            except ExecutionError:
                raise
            except AuditError as error:
                first_error = first_error or error
                summary = _summarize_error(day, error)
            summary.input_digests = self.inputs.list_digests(day)
            summary.settings_digest = self._settings_digest
            if summary != self.history.summaries.get(day):
                pending_summaries.append(summary)
            are_options_proven |= self._proves_options(summary)
            while pending_summaries and (are_options_proven or not first_error):
                self.history.save_summary(pending_summaries.pop(0))
            if progress:
                progress((index + 1) / len(days))
        if first_error and not are_options_proven:
            raise first_error

    def _proves_options(self, summary: DaySummary) -> bool:
        is_current = summary.settings_digest == self._settings_digest and self._has_all_series(summary)
        is_empty = not summary.traffic.totals.row_count and not summary.findings
        return is_current and summary.is_readable and not is_empty

    def _has_all_series(self, summary: DaySummary) -> bool:
        return summary.targets.keys() >= set(self.series_digests)

    def _needs_audit(self, day: date, last_day: date) -> bool:
        summary = self.history.summaries.get(day)
        if summary is None:
            return True
        digests = self.inputs.list_digests(day)
        # A retention policy deletes old files. That is no change to a day, unless a deletion may be its repair.
        if not digests:
            return False
        if not set(digests) <= set(summary.input_digests):
            return True
        target_findings = [finding for target in summary.targets.values() for finding in target.findings]
        if find_first_failure([*summary.findings, *target_findings]):
            is_changed = digests != summary.input_digests or summary.settings_digest != self._settings_digest
            if is_changed or (not summary.is_readable and last_day - day < _RETRY_PERIOD):
                return True
        # Only --since asks for a new series to include the days before its first run.
        return bool(self.inputs.job.options.since) and summary.is_readable and not self._has_all_series(summary)

    def _audit_day(self, day: date) -> DaySummary:
        if not self.inputs.list_digests(day):
            return DaySummary(traffic=DayTraffic(day))
        previous = self.history.summaries.get(day - ONE_DAY)
        # Partitions in a time zone behind UTC extend into the next day. Only an audit of one shows that it does not.
        is_previous_contained = previous and previous.is_readable and not previous.has_later_decisions
        earlier_days = [] if is_previous_contained else [day - ONE_DAY]
        later_days = list(self.inputs.iter_later_days(day))
        other_days = [*earlier_days, *later_days]
        try:
            return audit_day(self.inputs.build_day_job(day, other_days), day, self.series_digests)
        except ExecutionError:
            raise
        except AuditError:
            # A corrupt file of another day must not fail this one.
            later_names = self.inputs.find_unreadable_files(later_days)
            if not (names := [*self.inputs.find_unreadable_files(earlier_days), *later_names]):
                raise
        summary = audit_day(self.inputs.build_day_job(day, other_days, names), day, self.series_digests)
        if later_names:
            text = "A file of a later day can't be read, so some of this day's late rewards may be missing."
            summary.findings.append(
                Finding(
                    code="unreadable-rows", status="warn", message=text, examples=later_names[:5], cause="other-day"
                )
            )
        return summary


def _summarize_error(day: date, error: AuditError) -> DaySummary:
    if isinstance(error, NoDecisionsError):
        # `volume-drop` fails a day with no traffic.
        return DaySummary(traffic=DayTraffic(day))
    finding = Finding(
        code="unreadable-rows",
        status="fail",
        message=f"The day could not be audited: {error}. {_UNREADABLE_NEXT_STEP}",
        cause="audit-error",
        next_step=_UNREADABLE_NEXT_STEP,
    )
    return DaySummary(traffic=DayTraffic(day), findings=[finding], is_readable=False)
