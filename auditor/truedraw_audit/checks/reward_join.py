"""`reward-join`: rewards that can't be attributed to a decision, and decisions whose reward is unknown."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.exclusions import CauseDescription, grade_excluded_decisions, grade_excluded_rows
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.diagnostics.orphan_rewards import count_orphan_rewards
from truedraw_audit.diagnostics.pass_results import PassResults

_CODE = "reward-join"
_UNATTRIBUTED_CAUSES = {
    "not-shown": CauseDescription(
        "their item was neither drawn nor served, as when the list changes without a served record or item ids "
        "are formatted differently",
        "Log a served record where the list changes, and use the decision's own item ids.",
    ),
    "several-rows": CauseDescription(
        "they name no item, and their request has several rows", "Add the item to each reward."
    ),
    "two-surfaces": CauseDescription(
        "they name no surface, and their request id is on several", "Add the surface to each reward."
    ),
    "unknown-surface": CauseDescription(
        "they name a surface that has no decisions", "Give rewards the surface of their decisions."
    ),
}
_EMPTY_CAUSES = {
    "empty": CauseDescription("it is treated as unknown", "If empty means no reward, pass --empty-reward zero.")
}
_ORPHAN_NEXT_STEP = (
    "Check that rewards carry the decision's own request id, and that no decisions are missing from the input."
)
_SHARED_TABLE_NEXT_STEP = (
    "If the rewards also cover other traffic, as when an exploration arm is joined to a site-wide click table, accept "
    "that with orphans = 1 under [thresholds.reward-join] in truedraw.toml."
)


def _grade_orphans(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    orphans = count_orphan_rewards(results)
    arrivals = results.metric_profile.arrivals
    if orphans is None or arrivals is None or not orphans.orphan_count:
        return None
    fraction = orphans.orphan_count / orphans.event_count
    is_frequent = fraction > thresholds["orphans"] and orphans.orphan_count > 1
    return CheckResult(
        "fail" if is_frequent and orphans.is_conclusive else "warn",
        f"{format_count(orphans.orphan_count, 'reward')} ({format_percent(fraction)} of those tested) had no decision.",
        value=fraction,
        threshold=thresholds["orphans"],
        examples=results.locate(arrivals.examples.locations),
        cause="no-decision",
        next_step=f"{_ORPHAN_NEXT_STEP} {_SHARED_TABLE_NEXT_STEP}" if is_frequent else _ORPHAN_NEXT_STEP,
    )


def _grade_unattributed(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    flag_counts = results.metric_profile.flag_counts
    causes = [cause for cause in flag_counts.get_causes(_CODE) if cause in _UNATTRIBUTED_CAUSES]
    if not causes:
        return None
    return grade_excluded_rows(
        results,
        excluded=flag_counts.get_total(_CODE, *causes),
        total=flag_counts.get_total(_CODE, "joined"),
        thresholds=thresholds,
        noun="reward",
        verb="could not be attributed",
        cause=causes[0],
        description=_UNATTRIBUTED_CAUSES[causes[0]],
    )


def _grade_empty_rewards(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    """Grade all decisions that are excluded for an unknown reward, if the metric's column is one of the causes."""
    if not results.metric_profile.flag_counts.get_total(_CODE, "empty").row_count:
        return None
    return grade_excluded_decisions(results, _CODE, thresholds, "had an empty reward", _EMPTY_CAUSES)


def _grade_absent_rewards(results: PassResults, joined_count: int) -> CheckResult | None:
    has_inline_rewards = results.surface.known_reward_counts[results.metric_scope.inline_column or ""] > 0
    if joined_count or has_inline_rewards or not results.decisions.row_count:
        return None
    has_events = bool(results.scan.row_counts["reward"])
    return CheckResult(
        "fail" if results.specs else "warn",
        f"No {results.unit} has a reward.",
        value=0.0,
        cause="no-rewards",
        next_step=_ORPHAN_NEXT_STEP if has_events else "Add the rewards to the input, or name them with --rewards.",
    )


def _describe_join(results: PassResults, joined_count: int) -> str:
    text = f"Joined {format_count(joined_count, 'reward')}." if joined_count else "The rewards are in the rows."
    arrivals = results.metric_profile.arrivals
    if arrivals and arrivals.orphan_count:
        text += f" Another {arrivals.orphan_count:,}, at the edges of the log, belong to decisions outside it."
    if zero_count := results.metric_profile.flag_counts.get_total(_CODE, "empty-as-zero").row_count:
        text += f" Treated {format_count(zero_count, 'empty reward')} as 0."
    return text


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    joined_count = results.metric_profile.flag_counts.get_total(_CODE, "joined").row_count
    check_results = [
        _grade_orphans(results, thresholds),
        _grade_empty_rewards(results, thresholds),
        _grade_unattributed(results, thresholds),
        _grade_absent_rewards(results, joined_count),
    ]
    text = _describe_join(results, joined_count)
    return combine_results(check_results, CheckResult("pass", text, value=0.0, threshold=thresholds["orphans"]))


CHECK = Check(
    _CODE,
    "validity",
    purpose=(
        "Finds rewards with no decision or for an item that was not shown, empty reward cells, and logs with no reward."
    ),
    rule=(
        "Rewards with no decision are tested only between the first decision plus the 99th percentile of the delays "
        "and the last decision: beyond the few that slow rewards of earlier decisions explain, they warn, and fail "
        "above {orphans:.0%}. Where no such time range exists they only warn, and reward-bias allows for those that "
        "don't decline over time. Other rewards that can't be attributed, "
        "and empty cells in a column that also has zeros, warn, and fail above {fail:.0%}. A log with no reward "
        "warns, and fails if there is a target."
    ),
    causes=(
        "Request or item ids that change on the way to the client; missing decision files; an override that isn't "
        "logged; a reward table that also covers other traffic."
    ),
    remediation=f"{_ORPHAN_NEXT_STEP} {_SHARED_TABLE_NEXT_STEP} Declare what an empty cell means with --empty-reward.",
    thresholds={"fail": 0.01, "orphans": 0.05},
    check_log=check_log,
    reads_rewards=True,
    runs_without_rows=True,
)
