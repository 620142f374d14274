"""The scorecard: each target's recommendation, and its lift on each metric."""

from typing import TYPE_CHECKING

from truedraw_audit.core.formatting import format_number
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.estimate_formatting import format_interval
from truedraw_audit.reports.metric_results import (
    build_metric_cells,
    explain_causes,
    get_recommendation,
    list_metric_results,
)
from truedraw_audit.reports.models import TargetReport
from truedraw_audit.reports.withholding import format_label, is_baseline, is_forced

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

_RECOMMENDATION_CELLS = {
    "test": Cell("test", "pass"),
    "reject": Cell("reject", "fail"),
    "cannot-tell": Cell("inconclusive"),
}


def build_scorecard_section(report: Report, targets: list[TargetReport]) -> Section:
    """Build the table of the `targets` that have estimates, followed by the reasons that the others have none."""
    blocks: list[Block] = []
    if scored_targets := [target for target in targets if target.estimates and not is_baseline(report, target)]:
        blocks.append(build_table([_build_row(report, target) for target in scored_targets]))
        blocks.append(Paragraph(_describe_cells(report, scored_targets[0]), style="skipped"))
        blocks += explain_causes(metric for target in scored_targets for metric in list_metric_results(report, target))
    if any(map(is_forced, targets)):
        warning = "these targets failed the audit, so don't base a decision on their estimates."
        blocks.append(Paragraph(warning, label="Forced", style="fail"))
    for target in targets:
        if sentences := _describe_withholding(report, target) + _describe_bounds(report, target):
            style = "plain" if target.verdict == "pass" else target.verdict
            blocks.append(Paragraph(" ".join(sentences), label=target.name, style=style))
    return Section("scorecard", "Scorecard", blocks)


def _build_row(report: Report, target: TargetReport) -> Row:
    return {
        "Target": Cell(format_label(target), "fail" if is_forced(target) else "plain"),
        "Recommendation": build_recommendation_cell(target),
        **build_metric_cells(list_metric_results(report, target), target),
    }


def build_recommendation_cell(target: TargetReport) -> Cell:
    recommendation = get_recommendation(target)
    if recommendation is None:
        return Cell("none")
    cell = _RECOMMENDATION_CELLS[recommendation]
    if target.condition and recommendation != "cannot-tell":
        return Cell(cell.text, "warn" if recommendation == "test" else cell.style, notes=("conditional",))
    return cell


def _describe_cells(report: Report, target: TargetReport) -> str:
    confidence = labels.format_level(report.options.confidence)
    description = f"Change from {labels.get_baseline_label(report)}, with {confidence} intervals."
    if any(metric.tolerance is not None for metric in target.metrics):
        description += " A guardrail passes if the log rules out harm beyond its limit."
    return description


def _describe_withholding(report: Report, target: TargetReport) -> list[str]:
    if target.verdict != "fail" or target.estimates:
        return []
    codes = dict.fromkeys(finding.code for finding in report.findings + target.findings if finding.status == "fail")
    return [f"no estimate, because {', '.join(codes) or 'the audit'} failed."]


def _describe_bounds(report: Report, target: TargetReport) -> list[str]:
    if target.bounds is None or not (interval := format_interval(target.bounds)):
        return []
    reward_cap = report.options.reward_cap
    max_reward = "the largest logged reward" if reward_cap is None else f"{reward_cap:g}"
    quantity = f"the value of {target.metrics[0].name}" if len(target.metrics) > 1 else "the value"
    sentences = [f"If unsupported items have any reward up to {max_reward}, {quantity} is within {interval}."]
    if target.bounds.conclusion:
        condition = f", if {target.condition}" if target.condition else ""
        baseline = labels.get_baseline_label(report)
        sentences.append(f"All of that range is {target.bounds.conclusion} than {baseline}{condition}.")
    elif target.bounds.break_even is not None:
        break_even = format_number(target.bounds.break_even, precise=True)
        sentences.append(f"It equals the logging policy's if their mean reward is {break_even}.")
    return sentences
