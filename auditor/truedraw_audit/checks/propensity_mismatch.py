"""`propensity-mismatch`: propensities that contradict their record's policy, scores or seed."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.checks.exclusions import EXCLUSION_RULE, EXCLUSION_THRESHOLDS, grade_excluded_decisions
from truedraw_audit.checks.propensity_errors import PROPENSITY_ERRORS
from truedraw_audit.core.formatting import format_count
from truedraw_audit.diagnostics.pass_results import PassResults


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if results.options.propensities:
        text = "The propensities were reconstructed, not logged."
        return CheckResult("skipped", text, next_step="Log them to enable this.")
    row_counts = results.profile.row_counts
    # A pinned slot's propensity is validated in lean records too.
    has_only_pinned_errors = set(results.profile.flag_counts.get_causes("propensity-mismatch")) == {"pinned"}
    full_count = None if has_only_pinned_errors else row_counts.recomputed
    predicate = "contradicted their own policy and scores"
    result = grade_excluded_decisions(
        results, "propensity-mismatch", thresholds, predicate, PROPENSITY_ERRORS, full_count
    )
    if result:
        return result
    if not row_counts.recomputed:
        missing = "a policy of a kind that this release knows" if row_counts.full else "policy, candidates and scores"
        return CheckResult("skipped", "No propensity could be recomputed.", next_step=f"Log {missing} to enable this.")
    replay = "log seed and draw to replay them too"
    if row_counts.replayed:
        replay = f"{row_counts.replayed:,} replay from their seeds"
    text = f"The propensities of {format_count(row_counts.recomputed, 'full record')} match their scores; {replay}."
    return CheckResult("pass", text, value=0.0, threshold=thresholds["fail"])


CHECK = Check(
    "propensity-mismatch",
    "validity",
    purpose=(
        "Recomputes each full record's propensities from its policy and scores, and replays its draw from its seed. "
        "A difference of 0.1% plus 1e-6 is allowed, so float32 and six decimals pass."
    ),
    rule=f"{EXCLUSION_RULE} The fraction is of the full records.",
    causes=(
        "The score logged as the propensity; the probability of epsilon-greedy's branch; slots not renormalised; "
        "rounding; a later stage that changes the items."
    ),
    remediation="Draw and log in one call, as the SDK does, and record later changes as served lists.",
    thresholds=EXCLUSION_THRESHOLDS,
    check_log=check_log,
    runs_without_rows=True,
)
