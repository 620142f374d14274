"""Calibration of one target's importance weights."""

from dataclasses import replace

from truedraw_audit.checks.base import CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_list, format_number, format_percent
from truedraw_audit.diagnostics.inverse_propensities import (
    TargetEvidence,
    compute_target_evidence,
    get_inverse_propensity_aggregator,
)
from truedraw_audit.diagnostics.mean_weight import (
    find_exact_deficit,
    has_excess_weight,
    has_inferred_deficit,
    list_unverified_filter_fields,
)
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.shared_draws import find_time_design_effect
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS

_MIN_DEFICIT_Z_SCORE = 4
_TARGET_CAUSES = "it was trained on this log, its scores use what was shown or clicked, or its probabilities are wrong"
_TARGET_REMEDIATION = "Train the target on an earlier period, and score it only from what was known before each draw."


def check_target_weights(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    """The text of a failure states only the symptom: `attribute_failure` adds the cause."""
    evidence = compute_target_evidence(results, target.estimand, thresholds["tolerance"])
    text = f"The mean weight, {format_number(evidence.weights.mean)}, is not significantly above 1."
    result = CheckResult("pass", text, value=evidence.e_value, threshold=thresholds["e-value"])
    if symptom := _find_symptom(results, target, evidence, thresholds):
        return replace(result, status="fail", text=symptom)
    fields = list_unverified_filter_fields(results)
    if fields and has_inferred_deficit(results, target.fit):
        # `--by` would find an excess in the other rows, whose weights are not computed here.
        text = (
            f"The mean weight of the selected rows is {format_number(target.fit.mean_weight)}, so either support is "
            f"missing or {format_list(fields, 3)} depends on the draw or its outcome. No conclusion is drawn."
        )
        next_step = f"Replace --where with --by {fields[0]}, which tests the other rows too."
        return replace(
            result, status="warn", text=text, cause="selection", next_step=next_step, lift_bias=UNBOUNDED_BIAS
        )
    if design_effect := find_time_design_effect(results, target.fit):
        text = (
            f"The weights vary {format_number(design_effect)} times as much between periods as independent draws "
            "would, as when one draw is cached for many requests. The intervals are too narrow, so no conclusion is "
            "drawn."
        )
        next_step = "Draw for each request. For this log, pass --cluster-by hour, or day if a draw lasts longer."
        return replace(
            result, status="warn", text=text, cause="shared-draws", next_step=next_step, lift_bias=UNBOUNDED_BIAS
        )
    return result


def _find_symptom(
    results: PassResults, target: CheckedTarget, evidence: TargetEvidence, thresholds: Thresholds
) -> str | None:
    item = evidence.item_weights
    if evidence.e_value >= thresholds["e-value"]:
        if item is None or evidence.weights.e_value >= min(thresholds["e-value"], item.e_value):
            return f"The mean weight is {format_number(evidence.weights.mean)}, and can't exceed 1."
        ratio = format_number(item.mean)
        rank = "top" if evidence.is_top_item else "bottom"
        return f"The target's {rank} item was shown {ratio} times as often as its propensities allow."
    if list_unverified_filter_fields(results) and has_excess_weight(target.fit):
        return f"The mean weight is {format_number(target.fit.mean_weight)}, and can't exceed 1."
    deficit = find_exact_deficit(results, target.fit)
    if deficit and deficit.z > _MIN_DEFICIT_Z_SCORE and deficit.ratio < 1 - thresholds["tolerance"]:
        return f"The target gives the logged items {format_percent(1 - deficit.ratio)} less weight than expected."
    return None


def attribute_failure(results: PassResults, failure: CheckResult, log_result: CheckResult) -> CheckResult:
    """Add the likely cause to a failure of `check_target_weights`, given the result of the log's own calibration."""
    if log_result.status == "fail":
        text = f"{failure.text} The log fails this check too."
        return replace(failure, text=text, cause="too-low", next_step=log_result.next_step)
    if fields := list_unverified_filter_fields(results):
        text = (
            f"{failure.text} Probably {format_list(fields, 3)} depends on the draw or its outcome, which biases the "
            f"selected rows. Otherwise the target is at fault: {_TARGET_CAUSES}."
        )
        next_step = "Run the audit without --where, or select by a field that was known before the draw."
        return replace(failure, text=text, cause="selection", next_step=next_step)
    text = f"{failure.text} The log passes this check, so the target is probably at fault: {_TARGET_CAUSES}."
    if get_inverse_propensity_aggregator(results):
        text += " Without full records, propensities that are too low on its items can't be ruled out."
    return replace(failure, text=text, cause="target-weights", next_step=_TARGET_REMEDIATION)
