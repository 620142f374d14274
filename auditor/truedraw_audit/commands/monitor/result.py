"""The result of `monitor()`."""

from collections import Counter
from datetime import date
from os import PathLike
from typing import override

from truedraw_audit.commands.monitor.models import TargetSeries
from truedraw_audit.commands.monitor.recurring_failures import RECURRING_FAILURE
from truedraw_audit.commands.monitor.slow_rewards import MIN_DAY_COUNT, SLOW_REWARDS, WINDOW_ADVICE
from truedraw_audit.core.formatting import format_count, format_list
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.days import build_days_section
from truedraw_audit.reports.findings import ScopedFinding, build_findings_section
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reports.metric_results import build_metric_cells, explain_causes
from truedraw_audit.reports.models import TargetReport, Weights
from truedraw_audit.reports.result import Result, write_page
from truedraw_audit.reports.scorecard import build_recommendation_cell
from truedraw_audit.reports.sections import build_assumptions_section

_MAX_WARNINGS = 5
# For each check and cause. The table of days lists the other days that failed.
_MAX_FAILURES = 3


class Monitoring(Result):
    """Every day of a history, and each target's series. `verdict` covers `audited_days` and `findings`."""

    planned_days: int | None = None
    # The days that this run audited, or that an interrupted run audited and did not report.
    audited_days: list[date]
    days: list[DayReport]
    targets: list[TargetSeries]

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Return a self-contained HTML page of trends, and write it to `path` if that is given.

        Raises:
            AuditError: `path` is not writable.
        """
        from truedraw_audit.commands.monitor.plots import list_plots
        from truedraw_audit.reports.html import render_page

        return write_page(render_page(self._build_page(verbose=True), list_plots(self.days, self.targets)), path)

    @override
    def _get_command_name(self) -> str:
        return "monitor"

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        assumptions = dict.fromkeys(text for target in self.targets if target.lift for text in target.assumptions)
        leading_sections = [
            Section("scorecard", "Targets", self._build_target_blocks()),
            build_findings_section(self._list_findings(verbose), verbose=verbose),
        ]
        if self.verdict == "fail":
            leading_sections.reverse()
        return [
            *leading_sections,
            build_days_section(self.days, verbose=verbose),
            build_assumptions_section(list(map(Paragraph, assumptions))),
        ]

    def _list_findings(self, verbose: bool) -> list[ScopedFinding]:
        """Unless `verbose` is true, list only the last few failures and warnings of the days that were audited."""
        day_findings = [
            ScopedFinding(finding, str(day.day))
            for day in reversed(self.days)
            if verbose or day.day in self.audited_days
            for finding in day.findings
        ]
        failures = []
        failure_counts = Counter[tuple[str, str | None]]()
        for scoped in day_findings:
            if scoped.finding.status == "fail":
                key = (scoped.finding.code, scoped.finding.cause)
                failure_counts[key] += 1
                if verbose or failure_counts[key] <= _MAX_FAILURES:
                    failures.append(scoped)
        warnings = [scoped for scoped in day_findings if scoped.finding.status != "fail"]
        return [
            *map(ScopedFinding, self.findings),
            *failures,
            *(warnings if verbose else warnings[:_MAX_WARNINGS]),
            *(ScopedFinding(finding, target.name) for target in self.targets for finding in target.findings),
        ]

    def _build_target_blocks(self) -> list[Block]:
        if not self.targets:
            return []
        baseline = "the logging policy" if self.targets[0].baseline == "logger" else self.targets[0].baseline
        duration = f"up to day {self.planned_days}" if self.planned_days else "without limit"
        description = (
            f"Change from {baseline}, with {labels.format_level(self.options.confidence)} intervals that hold for a "
            f"look every day, {duration}. Days needed assume that the estimates stay as they are."
        )
        blocks: list[Block] = [build_table(list(map(self._build_target_row, self.targets)))]
        blocks.append(Paragraph(description, style="skipped"))
        blocks += explain_causes(metric for target in self.targets for metric in target.metrics)
        for target in self.targets:
            if sentences := _list_target_notes(target):
                blocks.append(Paragraph(" ".join(sentences), label=target.name))
        return blocks

    def _build_target_row(self, target: TargetSeries) -> Row:
        # The scorecard's cells take an audit's target.
        report = TargetReport(
            name=target.name,
            verdict=target.verdict,
            findings=[],
            weights=Weights(ess=None, mean=None, max=None),
            unsupported_mass=None,
            headline="snips",
            condition=target.condition,
            metrics=target.metrics,
            recommendation=target.recommendation,
        )
        days_needed = str(target.days_needed or "")
        if target.days_needed is None and target.recommendation:
            days_needed = "beyond the plan" if self.planned_days else "over a year"
            if target.inconclusive_cause:
                days_needed = "unknown"
        return {
            "Target": Cell(target.name),
            "Recommendation": build_recommendation_cell(report),
            **build_metric_cells(target.metrics, report),
            "Days used": str(target.days_used),
            "Days needed": days_needed,
        }


def _list_target_notes(target: TargetSeries) -> list[str]:
    notes = []
    if target.excluded_days:
        days = format_list([str(day) for day in reversed(target.excluded_days)], 5)
        notes.append(f"{format_count(len(target.excluded_days), 'day')} failed, and the series omits {days}.")
    if codes := [finding.code for finding in target.findings if finding.status == "fail"]:
        notes.append(f"There is no estimate, because {format_list(codes)} failed.")
    if target.is_finished:
        notes.append(f"The series ended as planned on {target.last_day}.")
    if target.inconclusive_cause == "undeclared-weighting":
        notes.append("A day has too few whole slates, so a conclusion needs a click model: declare --weighting.")
    if any(metric.inconclusive_cause == SLOW_REWARDS for metric in target.metrics):
        notes.append(
            f"Rewards may arrive after their day is audited, which can take {MIN_DAY_COUNT} days to show. For a "
            f"conclusion, {WINDOW_ADVICE}"
        )
    if any(metric.inconclusive_cause == RECURRING_FAILURE for metric in target.metrics):
        notes.append(
            "One check fails so often that the days used may have the same fault. Fix it, then pass --since with the "
            "day of the fix."
        )
    if target.lift and target.conclusion is None:
        notes.append("The propensities are estimated, so there is no conclusion without --assume-random.")
    return notes
