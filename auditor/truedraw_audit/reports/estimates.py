"""The report sections that show estimates. `targets` is always the result of `list_displayed_targets`."""

from typing import TYPE_CHECKING

from truedraw_audit.core.formatting import NOT_AVAILABLE, format_fractional_count, format_number, format_percent
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.estimate_formatting import format_estimate, format_point_estimate
from truedraw_audit.reports.metric_results import build_metric_cells, get_primary_metric_name, list_metric_results
from truedraw_audit.reports.models import Comparison, MetricResult, Segment, TargetReport
from truedraw_audit.reports.withholding import format_label, is_baseline, is_forced

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

# Per target, unless the report is verbose.
_MAX_SEGMENTS = 20


def build_estimates_section(report: Report, targets: list[TargetReport]) -> Section:
    """Show the absolute values behind the scorecard, with one row per target and metric."""
    estimated_targets = [target for target in targets if target.estimates]
    rows = [
        _build_estimate_row(report, target, metric)
        for target in estimated_targets
        for metric in list_metric_results(report, target)
    ]
    blocks: list[Block] = [Paragraph(_describe_estimates(report)), build_table(rows)] if rows else []
    names_by_note: dict[str, list[str]] = {}
    for target in estimated_targets:
        if target.condition:
            note = f"Conditional estimate: it holds only if {target.condition} ({target.weighting} weights)."
            names_by_note.setdefault(note, []).append(target.name)
    blocks += [Paragraph(note, label=", ".join(names)) for note, names in names_by_note.items()]
    return Section("values", "Estimates", blocks)


def _describe_estimates(report: Report) -> str:
    confidence = labels.format_level(report.options.confidence)
    description = f"Means per {report.log.unit}"
    if any(metric.parts for target in report.targets for metric in target.metrics):
        description += " and their ratios"
    return f"{description}, with {confidence} intervals. Lift is over {labels.get_baseline_label(report)}."


def _build_estimate_row(report: Report, target: TargetReport, metric: MetricResult) -> Row:
    return {
        "Target": Cell(format_label(target), "fail" if is_forced(target) else "plain"),
        "Metric": metric.name,
        "Value": format_estimate(metric.value) or NOT_AVAILABLE,
        "Baseline": "" if metric.baseline_value is None else format_number(metric.baseline_value, precise=True),
        "Lift": "baseline" if is_baseline(report, target) else format_estimate(metric.lift, signed=True),
    }


def build_comparisons_section(report: Report, targets: list[TargetReport]) -> Section:
    rows = [
        _build_comparison_row(target, f"the first-ranked: {target.against_best.baseline}", target.against_best)
        for target in targets
        if target.against_best and target.against_best.baseline != target.name
    ]
    rows += [
        _build_comparison_row(target, "production without exploration", target.against_greedy)
        for target in targets
        if target.against_greedy and not _is_same_comparison(target.against_greedy, target.against_best)
    ]
    return Section("comparisons", _format_title("Other comparisons", report), [build_table(rows)] if rows else [])


def _format_title(title: str, report: Report) -> str:
    """Return the title of a section that covers only the primary metric, naming that metric if there are others."""
    has_several_metrics = any(len(target.metrics) > 1 for target in report.targets)
    return f"{title}: {get_primary_metric_name(report)}" if has_several_metrics else title


def _build_comparison_row(target: TargetReport, baseline_label: str, comparison: Comparison) -> Row:
    conclusion = labels.get_conclusion_cell(comparison.conclusion).text
    return {
        "Target": target.name,
        "Against": baseline_label,
        "Lift": format_estimate(comparison.lift, signed=True),
        "Conclusion": f"{conclusion} (conditional)" if conclusion and target.condition else conclusion,
    }


def _is_same_comparison(against_greedy: Comparison, against_best: Comparison | None) -> bool:
    """Return whether the two are duplicates, as they are when the greedy policy is the best target."""
    return against_best is not None and against_best.lift.value == against_greedy.lift.value


def build_estimators_section(report: Report, targets: list[TargetReport], *, verbose: bool) -> Section:
    """Show one row per target, or if `verbose` is true one row per target and estimator, with its interval."""
    rows: list[Row] = []
    warnings: list[Block] = []
    for target in targets:
        target_cell: Row = {"Target": format_label(target)}
        point_estimates: Row = {}
        for name, estimate in (target.estimates or {}).items():
            label = labels.get_estimator_label(name)
            marker = "*" if name == target.headline else ""
            if verbose:
                rows.append(target_cell | {"Estimator": label + marker, "Value": format_estimate(estimate)})
            else:
                point_estimates[label] = format_point_estimate(estimate) + marker
            for flag in estimate.flags:
                warnings.append(Paragraph(f"{label} {labels.FLAG_DESCRIPTIONS[flag]}.", target.name, style="warn"))
        if point_estimates:
            rows.append(target_cell | point_estimates)
    legend = "* Primary estimator."
    if report.model and report.model.relative_error is not None:
        relative_error = format_percent(report.model.relative_error, precise=True)
        legend += f" Reward model: {report.model.name}, with {relative_error} of a constant's held-out error."
    blocks = [build_table(rows), *warnings, Paragraph(legend, style="skipped")] if rows else []
    return Section("estimators", _format_title("All estimators", report), blocks)


def build_slots_section(report: Report, targets: list[TargetReport]) -> Section:
    rows: list[Row] = []
    for target in targets:
        label = format_label(target)
        if target.weighting:
            label += f", {target.weighting} weights"
        rows += [
            {
                "Target": label,
                "Slot": str(slot.slot),
                "Logging policy": format_number(slot.logged, precise=True),
                "Value": format_number(slot.value, precise=True),
                "Effective sample": format_fractional_count(slot.ess),
            }
            for slot in target.slots
        ]
    return Section("slots", _format_title("Value by slot (zero-based)", report), [build_table(rows)] if rows else [])


def build_segments_section(report: Report, targets: list[TargetReport], *, verbose: bool) -> Section:
    blocks: list[Block] = []
    for target in targets:
        if not target.segments or not target.estimates:
            continue
        if is_baseline(report, target) and len(target.metrics) > 1:
            # With several metrics the table has only lifts, and the baseline has none.
            continue
        segments = target.segments if verbose else select_largest_segments(target.segments)
        if len(targets) > 1:
            blocks.append(Paragraph("", label=format_label(target)))
        blocks.append(build_table([_build_segment_row(report, target, segment) for segment in segments]))
        names_by_reason: dict[str, list[str]] = {}
        for segment in segments:
            if segment.reason:
                names_by_reason.setdefault(segment.reason, []).append(segment.name)
        blocks += [Paragraph(reason, ", ".join(names), style="warn") for reason, names in names_by_reason.items()]
        if omitted_count := len(target.segments) - len(segments):
            note = f"{omitted_count:,} smaller segments are in the verbose and JSON reports."
            blocks.append(Paragraph(note, style="skipped"))
    return Section("segments", f"Segments by {report.options.by}" if report.options.by else "Segments", blocks)


def select_largest_segments(segments: list[Segment]) -> list[Segment]:
    """Return the `_MAX_SEGMENTS` with the most rows, in their original order, which for days is chronological."""
    indices = sorted(range(len(segments)), key=lambda index: -segments[index].rows)[:_MAX_SEGMENTS]
    return [segments[index] for index in sorted(indices)]


def _build_segment_row(report: Report, target: TargetReport, segment: Segment) -> Row:
    row: Row = {
        "Segment": format_label(segment),
        f"{report.log.unit.title()}s": f"{segment.rows:,}",
        "Audit": Cell(segment.verdict, "plain" if segment.verdict == "pass" else segment.verdict),
    }
    if len(segment.metrics) <= 1:
        row["Value"] = format_point_estimate(segment.estimate) if segment.estimate else labels.WITHHELD
    if segment.lift or len(segment.metrics) > 1:
        row |= build_metric_cells(list_metric_results(report, segment), target)
    return row
