"""Removal of the estimates of failed targets and segments.

The report builder applies it, and every renderer applies it again, because a loaded report may have been edited.
"""

from typing import TYPE_CHECKING

from truedraw_audit.reports.models import Segment, TargetReport

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report


def withhold_estimates(target: TargetReport, force: bool) -> TargetReport:
    """Return `target` without the fields that a failed verdict invalidates. Idempotent.

    A failed target or segment loses its conclusion, rank and comparisons, and unless `force` is true also its
    estimates. Every segment of a failed target counts as failed.
    """
    target_failed = target.verdict == "fail"
    segments = [
        _withhold_segment(segment, force) if target_failed or segment.verdict == "fail" else segment
        for segment in target.segments
    ]
    target = target.model_copy(update={"segments": segments})
    if not target_failed:
        return target
    target = remove_conclusions(target)
    update: dict[str, object] = {"rank": None, "against_best": None, "against_greedy": None}
    if not force:
        update |= {
            "estimates": None,
            "baseline_value": None,
            "lift": None,
            "relative_lift": None,
            "metrics": [metric.without_estimates() for metric in target.metrics],
            "slots": [],
            "evidence": target.evidence and target.evidence.model_copy(update={"clip_curve": []}),
        }
    return target.model_copy(update=update)


def remove_conclusions(target: TargetReport) -> TargetReport:
    """Return `target` without its conclusions, guardrail outcomes and recommendation, also in its segments."""
    update = {
        "conclusion": None,
        "inconclusive_cause": None,
        "recommendation": None,
        "metrics": [metric.without_conclusions() for metric in target.metrics],
        "segments": [_remove_segment_conclusions(segment) for segment in target.segments],
    }
    return target.model_copy(update=update)


def _remove_segment_conclusions(segment: Segment) -> Segment:
    metrics = [metric.without_conclusions() for metric in segment.metrics]
    return segment.model_copy(update={"conclusion": None, "metrics": metrics})


def _withhold_segment(segment: Segment, force: bool) -> Segment:
    segment = _remove_segment_conclusions(segment)
    update: dict[str, object] = {"verdict": "fail"}
    if not force:
        metrics = [metric.without_estimates() for metric in segment.metrics]
        update |= {"estimate": None, "lift": None, "relative_lift": None, "metrics": metrics}
    return segment.model_copy(update=update)


def list_displayed_targets(report: Report) -> list[TargetReport]:
    """Return the recommended targets, the others and the failed ones, each by rank, and last the baseline.

    `withhold_estimates` is applied to each.
    """
    targets = sorted(
        report.targets,
        key=lambda target: (target.verdict == "fail", target.recommendation != "test", target.rank or 0),
    )
    if report.baseline:
        targets.append(report.baseline)
    return [withhold_estimates(target, report.options.force) for target in targets]


def is_baseline(report: Report, target: TargetReport) -> bool:
    return report.baseline is not None and target.name == report.baseline.name and target.lift is None


def is_forced(result: TargetReport | Segment) -> bool:
    """Return whether `result` failed and has estimates only because of `--force`."""
    return result.verdict == "fail" and bool(result.estimate if isinstance(result, Segment) else result.estimates)


def format_label(result: TargetReport | Segment) -> str:
    return f"{result.name} (forced)" if is_forced(result) else result.name
