"""`estimated-propensities`: propensities that were reconstructed with `--propensities`, and not logged."""

import math
from dataclasses import replace

from truedraw_audit.aggregates.context_sample import ContextSampleAggregator
from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.checks.planning_advice import LOG_SCORES_STEP
from truedraw_audit.core.formatting import format_list, format_percent
from truedraw_audit.diagnostics.context_tests import PermutationTestResult, run_permutation_tests
from truedraw_audit.diagnostics.field_roles import find_item_attributes, find_outcome_fields
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.targets.score_policy import ScorePolicy
from truedraw_audit.targets.uniform import UniformPolicy

_UNCONFIRMED_STEP = (
    "If the serving code draws items at random in exactly that way, declare it with --assume-random. A ranker that "
    f"shows its top-scored items has no valid propensities. {LOG_SCORES_STEP}"
)


def list_log_aggregators(results: PassResults) -> list[ContextSampleAggregator]:
    """Counts and tables give all requests of a group one distribution, which the context can refute."""
    if results.options.propensities and not isinstance(results.evaluation_plan.logging_policy, ScorePolicy):
        return [ContextSampleAggregator(includes_users=True)]
    return []


def _build_predictable_result(tests: list[PermutationTestResult]) -> CheckResult:
    strongest = tests[0]
    fields = list(dict.fromkeys(test.field for test in tests))
    relation = "are close in time" if strongest.field == "time" else f"share {strongest.field}"
    text = (
        f"The item depends on {format_list(fields, 3)}: two rows that {relation} have the same item with probability "
        f"{format_percent(strongest.observed)}, against {format_percent(strongest.expected)} under independence. So "
        "these propensities are not the logging policy's."
    )
    return CheckResult(
        "fail",
        text,
        value=strongest.observed,
        threshold=strongest.expected,
        examples=fields[:5],
        cause="predictable",
        # Any other grouping or filter could hide the evidence without making the propensities valid.
        next_step=LOG_SCORES_STEP,
    )


def _is_significant(test: PermutationTestResult, thresholds: Thresholds) -> bool:
    min_excess = max(thresholds["z"] * test.standard_deviation, thresholds["excess"] * test.expected)
    return test.observed - test.expected > min_excess


def _allow_for_varying_pools(results: PassResults, test: PermutationTestResult) -> PermutationTestResult:
    """A field may determine the eligible items, so two uniform draws among K match with probability up to 1/K."""
    policy = results.evaluation_plan.logging_policy
    if not isinstance(policy, UniformPolicy):
        return test
    logged_range = results.profile.eligible_count_range
    min_count = min(logged_range.low if logged_range else math.inf, policy.item_count or math.inf)
    return replace(test, expected=max(test.expected, 1 / min_count))


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if results.propensity_spec is None:
        return CheckResult("pass", "The propensities were logged, not estimated.")
    text = (
        f"The propensities were reconstructed ({results.options.propensities}), so they are valid only if the logging "
        "policy drew that way"
    )
    text += ", as you have declared." if results.options.assume_random else ". No conclusion is drawn."
    for aggregator in list_log_aggregators(results):
        if state := results[aggregator]:
            sample = state.to_table()
            excluded_fields = sorted({*find_item_attributes(sample), *find_outcome_fields(sample)})
            tests = run_permutation_tests(sample, excluded_fields)
            tests = [_allow_for_varying_pools(results, test) for test in tests]
            if tests := [test for test in tests if _is_significant(test, thresholds)]:
                return _build_predictable_result(sorted(tests, key=lambda test: test.expected - test.observed))
            if excluded_fields:
                text += (
                    f" These fields look like item attributes or outcomes, and were not tested: "
                    f"{format_list(excluded_fields)}. If one describes the request, the propensities are wrong."
                )
    if results.options.assume_random:
        return CheckResult("warn", text, cause="assumed", next_step="Log propensities to remove this assumption.")
    return CheckResult("warn", text, cause="unconfirmed", next_step=_UNCONFIRMED_STEP)


CHECK = Check(
    "estimated-propensities",
    "validity",
    purpose=(
        "Tests propensities reconstructed with --propensities. Counts pass every frequency test by construction, even "
        "for a ranker that never explored."
    ),
    rule=(
        "It warns at best, and no conclusion is drawn without --assume-random. For counts, tables and uniform it "
        "fails where the user, the time or a context field predicts the item within a group: rows that share it have "
        "the same item over {excess:.0%} more often than with the items permuted, and by over {z:g} standard "
        "deviations. A field that the item determines, or that varies only in rewarded rows, is not tested."
    ),
    causes="A personalised or deterministic ranker, or one that changed while the log was written.",
    remediation=LOG_SCORES_STEP,
    thresholds={"z": 8, "excess": 0.02},
    check_log=check_log,
    list_log_aggregators=list_log_aggregators,
)
