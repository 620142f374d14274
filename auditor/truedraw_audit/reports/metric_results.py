"""A uniform view of results by metric, including those of reports that have no `metrics` field."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from truedraw_audit.reports.blocks import Cell, Paragraph, Style
from truedraw_audit.reports.estimate_formatting import (
    compute_relative_lift,
    format_estimate,
    format_interval,
    format_point_estimate,
    format_relative_interval,
    format_relative_value,
)
from truedraw_audit.reports.labels import format_level, get_conclusion_cell
from truedraw_audit.reports.models import MetricResult, Recommendation, Segment, TargetReport

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

_RECOMMENDATIONS: dict[str, Recommendation] = {"better": "test", "worse": "reject", "cannot-tell": "cannot-tell"}
_CAUSE_DESCRIPTIONS = {
    "weighting-margin": "the result is within the margin for an inexact click model or rounded propensities.",
    "unsupported-mass": "items that the logging policy never shows could change the result.",
    "too-few-events": "the log has too few rewarded events for this metric.",
    "slow-rewards": "rewards that arrive after their day is audited could change the result.",
}
_CHECK_CAUSE_DESCRIPTION = "what this check found could change the result."
_GUARDRAIL_CELLS = {
    "pass": Cell("guardrail passed", "pass"),
    "fail": Cell("guardrail failed", "fail"),
    "cannot-tell": Cell("guardrail inconclusive"),
}


def list_metric_results(report: Report, result: TargetReport | Segment) -> list[MetricResult]:
    """Return `result.metrics`, or if that is empty the primary metric, built from the other fields of `result`."""
    if result.metrics:
        return result.metrics
    if isinstance(result, Segment):
        value = result.estimate
        baseline_value = None if report.baseline else result.mean_reward
        inconclusive_cause = None
    else:
        value = (result.estimates or {}).get(result.headline)
        baseline_value = result.baseline_value
        inconclusive_cause = result.inconclusive_cause
    primary_metric = MetricResult(
        name=get_primary_metric_name(report),
        role="primary",
        lower_is_better=report.options.lower_is_better,
        value=value,
        baseline_value=baseline_value,
        lift=result.lift,
        relative_lift=result.relative_lift or compute_relative_lift(result.lift, baseline_value),
        conclusion=result.conclusion,
        inconclusive_cause=inconclusive_cause,
    )
    return [primary_metric]


def get_primary_metric_name(report: Report) -> str:
    names = (target.metrics[0].name for target in report.targets if target.metrics)
    return next(names, report.log.reward_name or "reward")


def get_recommendation(target: TargetReport) -> Recommendation | None:
    """Return `target.recommendation`. Without `metrics` there is no guardrail, so the conclusion determines it."""
    return target.recommendation if target.metrics else _RECOMMENDATIONS.get(target.conclusion or "")


def format_metric_header(metric: MetricResult, *, metric_count: int) -> str:
    attributes = []
    if metric.role == "primary" and metric_count > 1:
        attributes.append("primary")
    if metric.tolerance is not None:
        sign = "+" if metric.lower_is_better else "-"
        attributes.append(f"guardrail {sign if metric.tolerance else ''}{format_level(metric.tolerance)}")
    if metric.lower_is_better:
        attributes.append("lower is better")
    return f"{metric.name} ({', '.join(attributes)})" if attributes else metric.name


def get_outcome_cell(metric: MetricResult, target: TargetReport) -> Cell:
    """Return the guardrail outcome or the conclusion of `metric`, which belongs to `target` or one of its segments.

    Only a target that is recommended without a condition gets the style "pass", so nothing else resembles a win.
    """
    cell = _GUARDRAIL_CELLS[metric.guardrail] if metric.guardrail else get_conclusion_cell(metric.conclusion)
    style: Style = cell.style
    if style == "pass" and (target.condition or get_recommendation(target) != "test"):
        style = "plain"
    return Cell(f"{cell.text} (conditional)" if cell.text and target.condition else cell.text, style)


def _get_displayed_cause(metric: MetricResult) -> str | None:
    if metric.inconclusive_cause == "undeclared-weighting" or metric.guardrail in ("pass", "fail"):
        return None
    if metric.inconclusive_cause == "weighting-margin" and _includes_guardrail_limit(metric):
        # The cause is that of the comparison with 0. Sampling error alone leaves the guardrail inconclusive.
        return None
    return metric.inconclusive_cause


def _includes_guardrail_limit(metric: MetricResult) -> bool:
    lift = metric.relative_lift
    if metric.tolerance is None or lift is None or lift.low is None or lift.high is None:
        return False
    limit = metric.tolerance if metric.lower_is_better else -metric.tolerance
    return lift.low < limit < lift.high


def explain_causes(metrics: Iterable[MetricResult]) -> list[Paragraph]:
    """Return a legend for the causes that the cells of `metrics` name."""
    causes = dict.fromkeys(filter(None, map(_get_displayed_cause, metrics)))
    return [
        Paragraph(_CAUSE_DESCRIPTIONS.get(cause, _CHECK_CAUSE_DESCRIPTION), label=cause, style="skipped")
        for cause in causes
    ]


def build_metric_cell(metric: MetricResult, target: TargetReport) -> Cell:
    """Return the lift of `metric` (relative if possible) and its outcome, above its interval and a ratio's parts."""
    cause = _get_displayed_cause(metric)
    cause_notes = [f"cause: {cause}"] if cause else []
    if metric.lift is None:
        return Cell("no comparison" if metric.value else "no estimate", "skipped", tuple(cause_notes))
    outcome = get_outcome_cell(metric, target)
    lift = format_point_estimate(metric.lift, signed=True)
    interval = format_interval(metric.lift, signed=True)
    if relative_lift := format_relative_value(metric.relative_lift):
        lift = relative_lift
        absolute_lift = format_estimate(metric.lift, signed=True) if interval else ""
        interval = format_relative_interval(metric.relative_lift) or absolute_lift
    notes = [interval or "no interval", *cause_notes]
    if parts := [part for part in metric.parts if part.relative_lift]:
        notes.append(", ".join(f"{part.name} {format_relative_value(part.relative_lift)}" for part in parts))
    return Cell(f"{lift} {outcome.text or '(no conclusion)'}", outcome.style, tuple(notes))


def build_metric_cells(metrics: list[MetricResult], target: TargetReport) -> dict[str, Cell]:
    """Return a cell for each of `metrics`, by column header."""
    # The trailing space keeps a metric named like another column from overwriting that column.
    return {
        f"{format_metric_header(metric, metric_count=len(metrics))} ": build_metric_cell(metric, target)
        for metric in metrics
    }
