"""Calibration where only the logged item's propensity is known."""

from dataclasses import replace

from truedraw_audit.aggregates.inverse_propensity_histograms import (
    FIRST_ITEM_QUANTITY,
    MAJORITY_QUANTITY,
    SOFTMAX_QUANTITY,
    UNIFORM_QUANTITY,
)
from truedraw_audit.checks.base import CheckResult, Thresholds
from truedraw_audit.core.formatting import format_list, format_number, truncate_text
from truedraw_audit.diagnostics.inverse_propensities import LogEvidence, compute_log_evidence
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.stratification import build_strata, format_stratum_name

_PASS_TEXT = "No item was shown more often than its propensities allow. This test can't detect ones that are too high."
_REMEDIATION = "Log the probability with which each item was drawn. Full records would identify the error."


def check_inverse_propensities(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    """Return None if every row has a full distribution."""
    if (evidence := compute_log_evidence(results, thresholds["tolerance"])) is None:
        return None
    threshold = thresholds["e-value"]
    result = CheckResult("pass", _PASS_TEXT, value=evidence.e_value, threshold=threshold)
    if evidence.e_value < threshold:
        return result
    location = _format_location(results, evidence)
    mean = format_number(evidence.mean)
    if evidence.quantity == SOFTMAX_QUANTITY:
        text = (
            f"Low-propensity items were shown less often than the logged epsilon requires{location}: the softmax "
            f"without it has a mean weight of {mean}, which can't exceed 1. The sampler may explore less than it "
            "logs, or small propensities may be rounded up."
        )
        return replace(result, status="fail", text=text, cause="too-high", next_step=_REMEDIATION)
    cause = "too-low"
    if evidence.quantity == UNIFORM_QUANTITY:
        symptom = f"the mean of 1/(K p) is {mean}, and can't exceed 1"
    elif evidence.quantity == MAJORITY_QUANTITY:
        symptom = f"items with a propensity above 0.5 were shown {mean} times as often as is possible"
    else:
        cause = "item"
        item = results.get_label("item", evidence.aggregator.items[evidence.quantity - FIRST_ITEM_QUANTITY])
        symptom = f"item {truncate_text(item)} was shown {mean} times as often as its propensities allow"
    text = (
        f"The propensities are too low{location}: {symptom}. A greedy or boosted item may be logged as if it were "
        "explored."
    )
    return replace(result, status="fail", text=text, cause=cause, next_step=_REMEDIATION)


def _format_location(results: PassResults, evidence: LogEvidence) -> str:
    def format_labels(label: str, indices: list[int]) -> str:
        return format_list([format_stratum_name(results, build_strata(results, label), index) for index in indices], 3)

    location = ""
    if evidence.versions:
        location += f" in {format_labels('model_version', evidence.versions)}"
    if evidence.producers:
        location += f" from producer {format_labels('producer', evidence.producers)}"
    if evidence.positions and results.unit == "row":
        location += f" at position {format_labels('position', evidence.positions)}"
    elif evidence.positions:
        location += f" at position {format_list([str(index) for index in evidence.positions], 3)}"
    return location
