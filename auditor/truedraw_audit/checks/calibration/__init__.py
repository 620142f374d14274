"""`propensity-calibration`: observed frequencies contradict the propensities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.checks.calibration.full_distribution import check_frequencies
from truedraw_audit.checks.calibration.logged_propensity import check_inverse_propensities
from truedraw_audit.checks.calibration.propensity_kind import check_propensity_kind
from truedraw_audit.checks.calibration.target_weights import attribute_failure, check_target_weights
from truedraw_audit.core.formatting import format_list
from truedraw_audit.diagnostics.frequencies import get_frequency_aggregator
from truedraw_audit.diagnostics.inverse_propensities import (
    get_inverse_propensity_aggregator,
    get_producer_aggregator,
    list_weight_aggregators,
)
from truedraw_audit.diagnostics.mean_weight import list_unverified_filter_fields
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.shared_draws import list_time_weight_aggregators

_MAX_EXCLUDED_FRACTION = 0.01


def _get_skipped_result(results: PassResults) -> CheckResult | None:
    if results.uses_empirical_propensities:
        text = "Impression counts match their frequencies by construction."
        return CheckResult("skipped", text, next_step="Log propensities to enable this.")
    excluded_count = sum(
        results.profile.flag_counts.get_total(code).row_count for code in ("invalid-propensity", "propensity-mismatch")
    )
    if excluded_count > max(1, _MAX_EXCLUDED_FRACTION * results.decisions.row_count):
        text = "The rows that remain after excluding wrong propensities are a biased sample of the draws."
        return CheckResult("skipped", text, next_step="Fix those propensities to enable this.")
    return None


def list_log_aggregators(results: PassResults) -> Sequence[Aggregator[Any]]:
    if _get_skipped_result(results):
        return []
    aggregators = (
        get_frequency_aggregator(results),
        get_inverse_propensity_aggregator(results),
        get_producer_aggregator(results),
    )
    return [aggregator for aggregator in aggregators if aggregator]


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if skipped_result := _get_skipped_result(results):
        return skipped_result
    if kind_result := check_propensity_kind(results):
        return kind_result
    check_results = (check_frequencies(results, thresholds), check_inverse_propensities(results, thresholds))
    result = min(filter(None, check_results), key=lambda result: result.status != "fail")
    if result.status == "fail" and (fields := list_unverified_filter_fields(results)):
        text = f"{result.text} Selecting by {format_list(fields, 3)} has this effect if that depends on the draw."
        next_step = "Run the audit without --where. If it passes, select by a field that was known before the draw."
        return replace(result, text=text, cause="selection", next_step=next_step)
    return result


def list_target_aggregators(results: PassResults, estimand: Estimand) -> Sequence[Aggregator[Any]]:
    if _get_skipped_result(results):
        return []
    return [*list_weight_aggregators(results, estimand), *list_time_weight_aggregators(results, estimand)]


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    result = _get_skipped_result(results) or check_target_weights(results, target, thresholds)
    if result.status == "fail":
        return attribute_failure(results, result, check_log(results, thresholds))
    return result


CHECK = Check(
    "propensity-calibration",
    "validity",
    purpose=(
        "Tests whether items were drawn as often as their propensities state. With full records it counts the draws of "
        "the 50 most frequent items, of score ranks and of probability ranges: overall, by model version and in 8 time "
        "blocks. On a failure it fits other samplers to the draws. Otherwise it tests quantities whose mean can't "
        "exceed 1: 1/(K p), 1/p for each item, 1/p where p > 0.5, each target's weight, and 1/p for its top item. "
        "Under a softmax with an epsilon, it tests the weight of the softmax alone, which finds too little "
        "exploration. It tests the quantities that name no item or target by producer too. With any records, it "
        "tests 1/p for the target's bottom item. "
        "For the slates of a flat log, it tests whether the propensities are conditional or joint, and not marginal."
    ),
    rule=(
        "With full records it fails where a count deviates by over {tolerance:.0%} with a corrected p-value below "
        "{alpha}. Otherwise it fails at an e-value of {e-value:g}. Both allow for draws correlated within a user. "
        "A target also fails where full records show its weights over {tolerance:.0%} too low, by 4 standard errors. "
        "With --where, a mean weight significantly above 1 fails, and one significantly below 1 withholds the "
        "conclusion. So do weights that vary over twice as much between periods as independent draws would."
    ),
    causes=(
        "A sampler whose epsilon or temperature is not the logged one; a boost, filter, fallback or cache after the "
        "draw; scores recomputed later; records dropped for some items; a --where field that depends on the draw. If "
        "only a target fails: a target that was trained on this log."
    ),
    remediation="Draw and log in one call, and record any later change as a served list.",
    thresholds={"tolerance": 0.02, "alpha": 0.005, "e-value": 100},
    check_log=check_log,
    list_log_aggregators=list_log_aggregators,
    check_target=check_target,
    list_target_aggregators=list_target_aggregators,
)
