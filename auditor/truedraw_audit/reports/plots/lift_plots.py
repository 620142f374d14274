"""Forest plots of lifts. Their targets come from `list_displayed_targets`, so withheld estimates can't be drawn."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from truedraw_audit.core.formatting import NOT_AVAILABLE
from truedraw_audit.reports import labels
from truedraw_audit.reports.estimate_formatting import format_relative_interval, format_relative_value
from truedraw_audit.reports.estimates import select_largest_segments
from truedraw_audit.reports.metric_results import format_metric_header, get_outcome_cell, list_metric_results
from truedraw_audit.reports.models import MetricResult, Segment, TargetReport
from truedraw_audit.reports.plots.plot import (
    GREEN,
    GREY,
    RED,
    Plot,
    compute_height_inches,
    create_tick_formatter,
    draw_interval,
    label_rows,
    truncate_middle,
)
from truedraw_audit.reports.report import Report
from truedraw_audit.reports.withholding import format_label, is_baseline, is_forced

_COLOR_AND_MARKER_BY_STYLE = {"pass": (GREEN, "o"), "fail": (RED, "s")}


class _ForestRow(NamedTuple):
    target: TargetReport
    # `target` itself, or one of its segments.
    result: TargetReport | Segment
    metric: MetricResult


def build_lifts_plots(report: Report, targets: list[TargetReport]) -> list[Plot]:
    """Return one plot for each metric that has a lift, the primary metric first."""
    rows_by_metric: dict[str, list[_ForestRow]] = {}
    for target in targets:
        if not is_baseline(report, target):
            for metric in list_metric_results(report, target):
                rows_by_metric.setdefault(metric.name, []).append(_ForestRow(target, target, metric))
    return [
        _build_lifts_plot(report, rows, metric_count=len(rows_by_metric))
        for rows in rows_by_metric.values()
        if any(row.metric.lift for row in rows)
    ]


def _build_lifts_plot(report: Report, rows: list[_ForestRow], *, metric_count: int) -> Plot:
    metric = rows[0].metric
    baseline_label = labels.get_baseline_label(report)
    better_side = "left" if metric.lower_is_better else "right"
    caption = f"Bars are {labels.format_level(report.options.confidence)} intervals. "
    if metric.tolerance is not None and _has_relative_intervals(rows):
        caption += f"To pass, a bar must be entirely to the {better_side} of the red line, the guardrail's limit."
    else:
        caption += f"To be better than {baseline_label}, a bar must be entirely to the {better_side} of zero."
    if any(_is_inconclusive_despite_interval(row.metric) for row in rows):
        caption += " An inconclusive bar that excludes zero could be explained by a bias that the log can't rule out."
    return Plot(
        kind="lifts",
        title=f"Lift in {format_metric_header(metric, metric_count=metric_count)}",
        caption=caption,
        draw=lambda axes: _draw_forest_plot(axes, report, rows),
        height_inches=compute_height_inches(len(rows)),
        metric=None if metric.role == "primary" else metric.name,
    )


def _is_inconclusive_despite_interval(metric: MetricResult) -> bool:
    lift = metric.lift
    return metric.conclusion == "cannot-tell" and lift is not None and (lift.low or 0) * (lift.high or 0) > 0


def build_segments_plot(report: Report, target: TargetReport) -> Plot | None:
    segments = select_largest_segments(target.segments)
    rows = [_ForestRow(target, segment, list_metric_results(report, segment)[0]) for segment in segments]
    if not any(row.metric.lift for row in rows):
        return None
    return Plot(
        kind="segments",
        title=f"Lift by segment: {format_label(target)}",
        caption=(
            f"The lift in {rows[0].metric.name} within each segment. Small segments have wide intervals, and "
            "overlapping intervals are weak evidence that two segments differ."
        ),
        draw=lambda axes: _draw_forest_plot(axes, report, rows),
        height_inches=compute_height_inches(len(rows)),
        target=target.name,
    )


def _has_relative_intervals(rows: Sequence[_ForestRow]) -> bool:
    """Return whether every lift in `rows` has a relative interval, so that they can share a percent axis."""
    return all(format_relative_interval(row.metric.relative_lift) for row in rows if row.metric.lift)


def _draw_forest_plot(axes: Axes, report: Report, rows: Sequence[_ForestRow]) -> None:
    is_relative = _has_relative_intervals(rows)
    axes.axvline(0, color=GREY, linestyle="--", linewidth=1)
    annotations = []
    for row_index, (target, result, metric) in enumerate(rows):
        lift = metric.relative_lift if is_relative else metric.lift
        if lift is None:
            annotations.append(labels.WITHHELD if result.verdict == "fail" else NOT_AVAILABLE)
            continue
        outcome = get_outcome_cell(metric, target)
        color, marker = _COLOR_AND_MARKER_BY_STYLE.get(outcome.style, (GREY, "D"))
        draw_interval(axes, row_index, lift, color=color, marker=marker, filled=not is_forced(result))
        annotation = f"{format_relative_value(metric.relative_lift)} {outcome.text}".strip()
        if result is target and metric.conclusion == "better" and target.recommendation == "reject":
            annotation += ", but rejected"
        annotations.append(annotation)
    label_rows(axes, [format_label(row.result) for row in rows], annotations)
    metric = rows[0].metric
    if is_relative:
        axes.xaxis.set_major_formatter(create_tick_formatter(lambda value: f"{100 * value:+g}%" if value else "0"))
    if is_relative and metric.tolerance is not None:
        axes.axvline(metric.tolerance if metric.lower_is_better else -metric.tolerance, color=RED, linewidth=1)
    axes.update_datalim([(0, 0)])
    axes.margins(x=0.08)
    unit = "" if is_relative or metric.parts else f" per {report.log.unit}"
    axes.set_xlabel(f"Change in {truncate_middle(metric.name, 30)}{unit}", parse_math=False)
