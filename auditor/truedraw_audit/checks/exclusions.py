"""Grading that several checks share: the rule for rows that are excluded as invalid."""

from collections.abc import Mapping
from dataclasses import dataclass

from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.checks.base import CheckResult, Thresholds
from truedraw_audit.core.formatting import format_count, format_list, format_percent, format_timestamp
from truedraw_audit.core.merging import merge_all
from truedraw_audit.diagnostics.fault_scope import FaultScope, find_fault_scope
from truedraw_audit.diagnostics.pass_results import PassResults

EXCLUSION_THRESHOLDS = {"fail": 0.01}
EXCLUSION_RULE = (
    "Any such row warns. It fails above {fail:.0%} of the rows of that type, or of the total absolute reward, unless "
    "it is a single row."
)
UNREADABLE_REMEDIATION = "Open the lines cited, and fix the writer or the export."
# A message states the fraction of the reward only where it is this many times the fraction of the rows.
_MIN_REWARD_RATIO_TO_REPORT = 1.5


@dataclass(frozen=True)
class CauseDescription:
    # A clause that follows the count and a colon.
    explanation: str
    next_step: str
    # Causes that also produce rows like these. One is reported instead if its row count exceeds
    # `min_alternative_ratio` times this cause's.
    alternatives: tuple[str, ...] = ()
    min_alternative_ratio: float = 0.0


def grade_excluded_rows(
    results: PassResults,
    excluded: FlagCount,
    total: FlagCount,
    thresholds: Thresholds,
    noun: str,
    verb: str,
    cause: str,
    description: CauseDescription,
) -> CheckResult:
    """Grade the `excluded` rows as a fraction of the `total` rows, which include them.

    The text has the form "12 <noun>s (3%) <verb> in m-13: <description.explanation>."
    """
    row_fraction = excluded.row_count / max(total.row_count, 1)
    reward_fraction = excluded.absolute_reward / total.absolute_reward if total.absolute_reward else 0.0
    fraction = max(row_fraction, reward_fraction)
    size_text = format_percent(row_fraction)
    if reward_fraction > max(_MIN_REWARD_RATIO_TO_REPORT * row_fraction, thresholds["fail"]):
        size_text += f", with {format_percent(reward_fraction)} of the reward"
    is_single_row = excluded.row_count <= 1 and total.row_count != 1
    scope_text = _format_fault_scope(find_fault_scope(results, excluded))
    return CheckResult(
        "fail" if fraction > thresholds["fail"] and not is_single_row else "warn",
        f"{format_count(excluded.row_count, noun)} ({size_text}) {verb}{scope_text}: {description.explanation}.",
        value=fraction,
        threshold=thresholds["fail"],
        examples=results.locate(excluded.examples.locations),
        cause=cause,
        next_step=description.next_step,
    )


def grade_excluded_decisions(
    results: PassResults,
    code: str,
    thresholds: Thresholds,
    verb: str,
    causes: Mapping[str, CauseDescription],
    full_record_count: int | None = None,
) -> CheckResult | None:
    """Grade the decisions that the join excluded under `code` for any of `causes`; None if there are none.

    Pass `full_record_count`, the number of valid full records, for a fault that only a full record can show. Lean
    records are assumed to have the fault at the same rate.
    """
    flag_counts = results.profile.flag_counts
    row_counts = {cause: count.row_count for cause, count in flag_counts.get_causes(code).items() if cause in causes}
    if not row_counts:
        return None
    excluded = flag_counts.get_total(code, *row_counts)
    total = results.decisions
    noun: str = results.unit
    valid_count = results.evaluation_plan.row_count
    if full_record_count is not None and full_record_count < valid_count:
        full_record_reward = (total.absolute_reward - excluded.absolute_reward) * full_record_count / valid_count
        total = FlagCount(full_record_count + excluded.row_count, excluded.absolute_reward + full_record_reward)
        noun = "full record"
    cause = _select_cause(row_counts, causes)
    return grade_excluded_rows(
        results, excluded, total, thresholds, noun=noun, verb=verb, cause=cause, description=causes[cause]
    )


def grade_unreadable_rows(
    results: PassResults, role: str, record_type: str | None, readable_count: int, thresholds: Thresholds, noun: str
) -> CheckResult | None:
    """Grade the rejected rows of one file `role` and, unless it is None, one `record_type`; None if there are none."""
    rejections = [
        (reason, count)
        for (rejected_role, rejected_type, reason), count in sorted(results.scan.rejected.items())
        if rejected_role == role and record_type in (None, rejected_type)
    ]
    rejected = merge_all(count for _, count in rejections)
    if rejected is None:
        return None
    rejections.sort(key=lambda rejection: -rejection[1].row_count)
    reasons = list(dict.fromkeys(reason for reason, _ in rejections))
    total = FlagCount(readable_count + rejected.row_count, results.scan.absolute_reward + rejected.absolute_reward)
    description = CauseDescription(format_list(reasons, max_items=3), UNREADABLE_REMEDIATION)
    return grade_excluded_rows(
        results,
        rejected,
        total,
        thresholds,
        noun,
        verb="could not be read",
        cause="unreadable",
        description=description,
    )


def _select_cause(row_counts: Mapping[str, int], causes: Mapping[str, CauseDescription]) -> str:
    """Return the first cause in `row_counts`, which is the most frequent, or else a frequent alternative to it."""
    most_frequent = next(iter(row_counts))
    description = causes[most_frequent]
    for cause, row_count in row_counts.items():
        is_frequent = row_count > description.min_alternative_ratio * row_counts[most_frequent]
        if cause in description.alternatives and is_frequent:
            return cause
    return most_frequent


def _format_fault_scope(scope: FaultScope) -> str:
    """Return phrases such as " in m-13 since 2025-03-07 00:00 UTC", each with a leading space."""
    text = ""
    if scope.model_versions:
        text += f" in {format_list(scope.model_versions)}"
    if scope.producers:
        text += f" from producer {format_list(scope.producers)}"
    if scope.item is not None:
        text += f" on item {format_list([scope.item])}"
    if scope.start_time is not None:
        text += f" since {format_timestamp(scope.start_time)}"
    if scope.end_time is not None:
        text += f" until {format_timestamp(scope.end_time)}"
    return text
