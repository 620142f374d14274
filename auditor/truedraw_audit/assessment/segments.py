"""A target's result for each value of the `--by` field. Each segment is graded on its own rows."""

from dataclasses import replace

from truedraw_audit.assessment.check_runner import is_ignored
from truedraw_audit.assessment.comparisons import Comparator
from truedraw_audit.assessment.metric_results import build_metric_results, compare_with_baseline
from truedraw_audit.assessment.support import grade_support, summarize_weights
from truedraw_audit.diagnostics.mean_weight import has_excess_weight
from truedraw_audit.reports.models import Segment, get_worst_status

_REASONS = {
    ("coverage", "warn"): "A small part of the target is unsupported here.",
    ("coverage", "fail"): "Too much of the target is unsupported here.",
    ("effective-sample-size", "warn"): "There are few effective rewarded events here.",
    ("effective-sample-size", "fail"): "There are too few effective rewarded events here.",
}
_TARGET_FAILED = "The audit failed for the target as a whole."
_DEPENDS_ON_DRAW = (
    "The mean weight is significantly above 1 in some segment, so this field depends on the draw or its outcome. "
    "Segment by a field that was known before the draw."
)


def build_segments(comparator: Comparator, index: int, *, has_failed: bool, has_baseline: bool) -> list[Segment]:
    """Return the segments of the target at `index`, sorted by name, before any estimate is withheld.

    `has_failed` is whether the target failed as a whole; `has_baseline` is whether lifts are computed.
    """
    evaluator = comparator.evaluator
    selection = comparator.selection
    results = evaluator.results
    if "segment" not in results.dictionaries:
        return []
    codes = sorted(results.metric_profile.segments, key=lambda code: _get_sort_key(results.get_label("segment", code)))
    failure_reason = None
    if has_failed:
        failure_reason = _TARGET_FAILED
    elif any(has_excess_weight(evaluator.fit(selection.get_estimand(index), code), len(codes)) for code in codes):
        failure_reason = _DEPENDS_ON_DRAW
    return [_build_segment(replace(comparator, segment=code), index, failure_reason, has_baseline) for code in codes]


def _get_sort_key(name: str) -> tuple[int, str]:
    """Sort whole numbers numerically, and other names alphabetically."""
    return len(name) if name.isdecimal() else 0, name


def _build_segment(comparator: Comparator, index: int, failure_reason: str | None, has_baseline: bool) -> Segment:
    results = comparator.evaluator.results
    segment = comparator.segment
    assert segment is not None
    graded_fits = comparator.fit_weighted_policies(index, has_baseline=has_baseline)
    fit = graded_fits[0]
    problems = [
        (code, status)
        for graded_fit in graded_fits
        for code, status in grade_support(results, graded_fit, segment).items()
        if status != "pass" and not is_ignored(results.options, code)
    ]
    lift = compare_with_baseline(comparator, index) if fit.has_rows and has_baseline else None
    metrics = build_metric_results(comparator, index, lift, has_baseline=has_baseline) if fit.has_rows else []
    return Segment(
        name=results.get_label("segment", segment),
        rows=fit.rewards[0].row_count,
        verdict="fail" if failure_reason or not fit.has_rows else get_worst_status(status for _, status in problems),
        reason=failure_reason or " ".join(dict.fromkeys(_REASONS[problem] for problem in problems)) or None,
        mean_reward=fit.rewards.mean,
        weights=summarize_weights(fit),
        estimate=metrics[0].value if metrics else None,
        lift=lift.estimate if lift else None,
        conclusion=lift.conclusion if lift else None,
        relative_lift=lift.relative_estimate if lift else None,
        metrics=metrics,
    )
