"""`target-join`: decisions for which a target has no valid probability."""

from collections.abc import Iterator
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.request_mismatches import RequestMismatchAggregator
from truedraw_audit.aggregates.support import UnscoredCandidateAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.exclusions import (
    EXCLUSION_RULE,
    EXCLUSION_THRESHOLDS,
    CauseDescription,
    grade_excluded_rows,
    grade_unreadable_rows,
)
from truedraw_audit.checks.lookalike_ids import grade_lookalike_ids
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.diagnostics.lean_records import find_lean_record_difference
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.request_mismatches import find_request_mismatch
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS

_REMEDIATION = "Run truedraw export --requests on this log, and add scores without changing its ids or timestamps."
_EXCLUSION_CAUSES = {
    "lacking": CauseDescription(
        "the target has no scores for their request ids", "Score every logged request, under the log's own ids."
    ),
    "conflicting": CauseDescription(
        "the target gives one item two different scores", "Keep one score for each request and item."
    ),
    "invalid": CauseDescription(
        "its scores are not finite or, as probabilities, are negative, above 1 or don't sum to 1",
        "Fix the target's scores or probabilities.",
    ),
    "position": CauseDescription(
        "the target has no distribution for their position", "Add those positions, or select the others with --where."
    ),
    "no-count": CauseDescription(
        "they have no count of eligible items", "Log n_eligible, or use --target uniform:items=N."
    ),
    "explicit": CauseDescription(
        "they have probabilities, and a softmax needs scores",
        "Give the target its own scores=PATH, or select the other decisions with --where policy=KIND.",
    ),
}


def list_target_aggregators(results: PassResults, estimand: Estimand) -> Iterator[Aggregator[Any]]:
    if role := results.roles[estimand.target]:
        yield RequestMismatchAggregator(role)
        if results.profile.row_counts.full:
            yield UnscoredCandidateAggregator(role)


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    check_results = [_check_excluded_rows(results, target, thresholds)]
    if results.roles[target.index] or results.specs[target.index].table is not None:
        check_results.append(grade_lookalike_ids(results, thresholds))
    if role := results.roles[target.index]:
        # First, because scores of other requests also explain missing ones.
        check_results.insert(0, _check_request_copies(results, role, thresholds))
        line_count = results.scan.row_counts[role]
        check_results.append(grade_unreadable_rows(results, role, None, line_count, thresholds, "line"))
        check_results.append(_check_unscored_candidates(results, role))
    check_results.append(_check_lean_records(results, target))
    text = "The target has a valid probability for every row used."
    return combine_results(check_results, CheckResult("pass", text, value=0.0, threshold=thresholds["fail"]))


def _check_excluded_rows(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult | None:
    exclusions = results.profile.exclusions[target.index]
    causes = [cause for cause in exclusions.get_causes("target-join") if cause in _EXCLUSION_CAUSES]
    if not causes:
        return None
    excluded = exclusions.get_total("target-join", *causes)
    predicate = "could not be evaluated for this target"
    description = _EXCLUSION_CAUSES[causes[0]]
    return grade_excluded_rows(
        results, excluded, results.decisions, thresholds, results.unit, predicate, causes[0], description
    )


def _check_lean_records(results: PassResults, target: CheckedTarget) -> CheckResult | None:
    if (field := find_lean_record_difference(results, target.fit)) is None:
        return None
    return CheckResult(
        "warn",
        f"The target can be evaluated only on the full records, and those are not a random sample: they differ "
        f"from the lean ones in {field}. No conclusion is drawn.",
        cause="lean-records",
        next_step="Log with one full_fraction everywhere, or select traffic that has one with --where or --since.",
        lift_bias=UNBOUNDED_BIAS,
    )


def _check_request_copies(results: PassResults, role: str, thresholds: Thresholds) -> CheckResult | None:
    if (mismatch := find_request_mismatch(results, role)) is None:
        return None
    fraction = mismatch.row_count / results.evaluation_plan.row_count
    return CheckResult(
        "fail" if fraction > thresholds["fail"] and mismatch.row_count > 1 else "warn",
        f"The {mismatch.column} column of the target's file contradicts the log for "
        f"{format_count(mismatch.row_count, results.unit)} ({format_percent(fraction)}): it scores other requests "
        "with the same ids, as when ids restart each day.",
        value=fraction,
        threshold=thresholds["fail"],
        examples=results.locate(mismatch.locations),
        cause="other-requests",
        next_step=_REMEDIATION,
    )


def _check_unscored_candidates(results: PassResults, role: str) -> CheckResult | None:
    counts = results[UnscoredCandidateAggregator(role)] if results.profile.row_counts.full else None
    if counts is None or not counts[0]:
        return None
    unscored_count, candidate_count = counts
    fraction = float(unscored_count / candidate_count)
    text = f"The target has no score for {format_percent(fraction)} of the logged candidates, so it never shows them."
    next_step = "If that is not intended, check the item ids."
    return CheckResult("warn", text, value=fraction, cause="unscored", next_step=next_step)


CHECK = Check(
    "target-join",
    "validity",
    purpose=(
        "Finds decisions that the target's file lacks, target probabilities that are invalid or don't sum to 1, "
        "logged candidates that the file doesn't score, and rows whose timestamp or logged_scores contradict the log."
    ),
    rule=f"{EXCLUSION_RULE} Unscored candidates only warn. "
    "Logged item ids that differ from another id only in invisible characters count as such rows. A target that "
    "needs full records warns, and has no conclusion, where they differ significantly from the lean ones in "
    "model version or mean reward.",
    causes="Scores from another period with the same ids, ids in another format, or a rounded or truncated table.",
    remediation=_REMEDIATION,
    thresholds=EXCLUSION_THRESHOLDS,
    check_target=check_target,
    list_target_aggregators=list_target_aggregators,
    runs_without_rows=True,
)
