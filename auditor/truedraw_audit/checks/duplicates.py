"""`duplicates`: decisions and rewards that were delivered more than once."""

from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.checks.base import Check, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.exclusions import (
    EXCLUSION_RULE,
    EXCLUSION_THRESHOLDS,
    CauseDescription,
    grade_excluded_decisions,
)
from truedraw_audit.core.formatting import format_count, format_duration
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.joins.deduplication import MAX_RETRY_INTERVAL
from truedraw_audit.joins.rewards import MAX_EVENT_LEAD

_CONFLICT_CAUSES = {
    "other-items": CauseDescription(
        "the copies drew different items, as when one id serves several pages, or hosts have different salts",
        "Give each draw its own request id, and every host the same salt.",
    ),
    "other-rewards": CauseDescription(
        "the copies have different rewards, as when a click is logged as a second row",
        "Leave the reward empty until it is known, or pass rewards as their own file with --rewards.",
    ),
}
_HARMLESS_NEXT_STEP = "The estimates are not affected, but find the cause if it is unexpected."
# The causes that exclude nothing.
_DECISION_COPY = CauseDescription(
    "had an identical copy, from a retry or a second delivery, and counted once", _HARMLESS_NEXT_STEP
)
_REWARD_CAUSES = {
    "reward-copy": CauseDescription("had an identical copy and counted once", _HARMLESS_NEXT_STEP),
    "reward-early": CauseDescription(
        f"preceded the decision by over {format_duration(MAX_EVENT_LEAD)}, as when a request id is reused or a "
        f"clock is wrong, and still counted",
        "Give each draw its own request id, or limit the rewards to the period of the decisions.",
    ),
    "reward-lookalike": CauseDescription(
        "matched an earlier one but had no id or timestamp to distinguish them, so both counted",
        "Add event_id, or count one with --reward-merge max.",
    ),
    "reward-repeat": CauseDescription(
        f"repeated an equal one within {format_duration(MAX_RETRY_INTERVAL)} with no event_id, as a retry does, and "
        "both counted",
        "Add event_id, or count one with --reward-merge max.",
    ),
}


def _report_copies(
    results: PassResults, copies: FlagCount, total_count: int, noun: str, cause: str, description: CauseDescription
) -> CheckResult | None:
    if not copies.row_count:
        return None
    return CheckResult(
        "warn",
        f"{format_count(copies.row_count, noun)} {description.explanation}.",
        value=copies.row_count / max(total_count, 1),
        examples=results.locate(copies.examples.locations),
        cause=cause,
        next_step=description.next_step,
    )


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if not results.surface.request_id_count:
        text = "Copies can't be identified without request ids."
        return CheckResult("skipped", text, next_step="Log request_id to enable this.")
    row_counts = results.scan.row_counts
    decision_copies = results.profile.flag_counts.get_total("duplicates", "copy")
    check_results = [
        grade_excluded_decisions(results, "duplicates", thresholds, "had conflicting copies", _CONFLICT_CAUSES)
    ]

    def report_rewards(cause: str) -> CheckResult | None:
        copies = results.metric_profile.flag_counts.get_total("duplicates", cause)
        return _report_copies(results, copies, row_counts["reward"], "reward", cause, _REWARD_CAUSES[cause])

    # These precede the harmless causes. The other merge rules count one event for each slot.
    check_results.append(report_rewards("reward-early"))
    if results.metric.merge == "sum":
        check_results += [report_rewards("reward-repeat"), report_rewards("reward-lookalike")]
    check_results += [
        _report_copies(results, decision_copies, results.surface.selected_count, results.unit, "copy", _DECISION_COPY),
        report_rewards("reward-copy"),
    ]
    text = f"No {results.unit} or reward is duplicated."
    return combine_results(check_results, CheckResult("pass", text, value=0.0, threshold=thresholds["fail"]))


CHECK = Check(
    "duplicates",
    "validity",
    purpose=(
        "Finds duplicated decisions and rewards. Duplicated clicks raise every estimator alike, so no other check "
        "would show them."
    ),
    rule=(
        "Identical copies count once, as the earliest, and warn. Conflicting copies are excluded as invalid. "
        f"{EXCLUSION_RULE} Equal rewards for one slot with no event_id, at most "
        f"{format_duration(MAX_RETRY_INTERVAL)} apart, all count and warn, as do rewards over "
        f"{format_duration(MAX_EVENT_LEAD)} before their decision. A conclusion must also hold without them."
    ),
    causes="Retries and at-least-once delivery; one request id for several pages; hosts with different salts.",
    remediation="Give each draw its own request id and each reward an event_id, and set one salt on every host.",
    thresholds=EXCLUSION_THRESHOLDS,
    check_log=check_log,
    reads_rewards=True,
    runs_without_rows=True,
)
