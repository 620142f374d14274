"""Assembles the audit report."""

from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.examination import build_examination
from truedraw_audit.assessment.findings import Findings
from truedraw_audit.assessment.plot_data import build_log_evidence
from truedraw_audit.assessment.ranking import rank_targets
from truedraw_audit.assessment.reward_model_validation import compute_relative_error
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.assessment.summary import Summary
from truedraw_audit.assessment.summary_text import summarize_audit
from truedraw_audit.assessment.target_report import build_target_report
from truedraw_audit.core.formatting import to_datetime
from truedraw_audit.core.version import VERSION
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.joins.encoding import LOG_ROLE
from truedraw_audit.reports import Report
from truedraw_audit.reports.log_models import LogReport
from truedraw_audit.reports.models import ModelReport, TargetReport, get_worst_status
from truedraw_audit.reports.withholding import remove_conclusions


def build_report(evaluator: Evaluator, selection: EstimatorSelection, findings: Findings) -> Report:
    """Return the report on the log and all its targets."""
    results = evaluator.results
    has_rows = bool(results.evaluation_plan.row_count)
    targets, baseline = build_target_reports(evaluator, selection, findings)
    targets = rank_targets(evaluator, selection, findings, targets)
    summary = summarize_audit(results, findings, targets, baseline)
    target_verdicts = [report.verdict for report in (*targets, baseline) if report]
    verdict = get_worst_status([*(finding.status for finding in findings.log), *target_verdicts])
    if not has_rows and verdict != "fail":
        verdict = "fail"
        summary = Summary("No row is valid.", "Run the audit with no check ignored.")
    return Report(
        tool_version=VERSION,
        verdict=verdict,
        summary=summary.text,
        next_step=summary.next_step,
        options=results.options,
        log=build_log_report(results),
        findings=findings.log,
        targets=targets,
        baseline=baseline,
        model=_build_model_report(results, selection),
        examination=build_examination(evaluator, selection) if any(target.estimates for target in targets) else None,
        evidence=build_log_evidence(results) if has_rows else None,
    )


def build_target_reports(
    evaluator: Evaluator, selection: EstimatorSelection, findings: Findings
) -> tuple[list[TargetReport], TargetReport | None]:
    """Return the reports of the user's targets, and that of the baseline if the user named one."""
    roles = selection.target_roles
    baseline = None
    if roles.baseline in roles.checked:
        baseline = build_target_report(evaluator, selection, findings, roles.baseline, has_baseline=False)
    has_baseline = baseline is None or bool(baseline.estimates)
    targets = [
        build_target_report(evaluator, selection, findings, index, has_baseline=has_baseline)
        for index in range(roles.target_count)
    ]
    if baseline and baseline.verdict == "fail":
        targets = [remove_conclusions(target) for target in targets]
    return targets, baseline


def build_log_report(results: PassResults) -> LogReport:
    row_count = results.evaluation_plan.row_count
    time_range = results.surface.time_range
    slot_count_range = results.surface.slot_count_range
    end_time = results.metric_scope.end_time
    unreadable_count = sum(
        count.row_count
        for (role, record_type, _), count in results.scan.rejected.items()
        if role == LOG_ROLE and record_type in ("decision", "")
    )
    return LogReport(
        source=results.source,
        rows=row_count,
        set_aside=results.decisions.row_count - row_count + unreadable_count,
        left_out=results.profile.row_counts.filtered,
        mean_reward=results.metric_profile.rewards.mean if row_count else None,
        unit=results.unit,
        clustered_by=results.evaluation_plan.clustering,
        surface=results.surface_name,
        reward_name=results.metric.reward_name,
        first=to_datetime(time_range.low) if time_range else None,
        last=to_datetime(time_range.high) if time_range else None,
        end=None if end_time is None else to_datetime(end_time),
        slots=results.evaluation_plan.slot_count,
        logged_slots=int(slot_count_range.high) if slot_count_range else None,
        notes=list(results.notes),
        columns={role: ", ".join(names) for role, names in results.column_usage.columns_by_role.items()},
        unused_columns=results.column_usage.unused_columns,
    )


def _build_model_report(results: PassResults, selection: EstimatorSelection) -> ModelReport | None:
    model = results.evaluation_plan.reward_model
    if model is None or selection.targets_with_model.isdisjoint(selection.target_roles.checked):
        return None
    return ModelReport(name=model.name, relative_error=compute_relative_error(results))
