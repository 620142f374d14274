"""Ranks the targets, and compares each with the best one and with the greedy policy on the logged scores."""

from truedraw.policies import EpsilonGreedy
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.assessment.comparisons import Comparator
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import Findings
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.assessment.support import grade_support
from truedraw_audit.reports.models import Comparison, TargetReport


def rank_targets(
    evaluator: Evaluator, selection: EstimatorSelection, findings: Findings, reports: list[TargetReport]
) -> list[TargetReport]:
    """Return `reports` in the same order, with a rank and comparisons for each target that did not fail."""
    comparator = Comparator.for_primary_metric(evaluator, selection, findings)
    sign = 1 if comparator.metric.lower_is_better else -1
    scores = _compute_ranking_scores(comparator, reports)
    # Rounded, so that equal targets keep their order whatever the rounding errors.
    order = sorted(scores, key=lambda index: sign * float(f"{scores[index]:.12g}"))
    if not order:
        return reports
    best = order[0]
    greedy = _find_supported_greedy(evaluator, selection)
    # The best target is selected from the data, so every pair counts as a comparison.
    pair_count = len(order) * (len(order) - 1) // 2

    def compare(index: int, other: int | None, name: str, comparison_count: int) -> Comparison | None:
        if other is None or other == index:
            return None
        lift = comparator.compare(index, other, comparator.get_confidence(comparison_count))
        return Comparison(baseline=name, lift=lift.estimate, conclusion=lift.conclusion) if lift else None

    ranked_reports = list(reports)
    for rank, index in enumerate(order, 1):
        update = {
            "rank": rank if len(reports) > 1 else None,
            "against_best": compare(index, best, reports[best].name, pair_count),
            "against_greedy": compare(index, greedy, "greedy", len(reports)),
        }
        ranked_reports[index] = reports[index].model_copy(update=update)
    return ranked_reports


def _compute_ranking_scores(comparator: Comparator, reports: list[TargetReport]) -> dict[int, float]:
    """Return each target's value; or its lift over the logging policy, if targets are evaluated on different rows."""
    values = {
        index: report.estimates[report.headline].value or 0.0
        for index, report in enumerate(reports)
        if report.verdict != "fail" and report.estimates
    }
    if len(values) < 2 or comparator.selection.targets_with_exclusions.isdisjoint(values):
        return values
    lifts = {index: comparator.compare(index, LOGGING_POLICY_INDEX, comparator.get_confidence(1)) for index in values}
    return {index: (lift and lift.estimate.value) or 0.0 for index, lift in lifts.items()}


def _find_supported_greedy(evaluator: Evaluator, selection: EstimatorSelection) -> int | None:
    """Return the greedy policy's index. The user didn't request it, so it must be supported without a warning."""
    specs = evaluator.results.specs[: selection.target_roles.target_count]
    greedy_indices = (
        index for index, spec in enumerate(specs) if spec.policy == EpsilonGreedy(0.0) and spec.scores is None
    )
    if (greedy := next(greedy_indices, selection.target_roles.greedy)) is None:
        return None
    statuses = grade_support(evaluator.results, evaluator.fit(selection.get_estimand(greedy)))
    return greedy if set(statuses.values()) == {"pass"} else None
