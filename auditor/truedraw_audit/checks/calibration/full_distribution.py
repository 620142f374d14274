"""Calibration where the logging policy's full distribution is known."""

from truedraw_audit.aggregates.strata import TIME_BLOCK_COUNT
from truedraw_audit.checks.base import CheckResult, Thresholds
from truedraw_audit.checks.calibration.root_cause import describe_sampler
from truedraw_audit.core.formatting import format_list, format_timestamp
from truedraw_audit.diagnostics.frequencies import format_group_name
from truedraw_audit.diagnostics.frequency_deviation import (
    FrequencyDeviation,
    find_frequency_deviation,
    locate_deviation,
)
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.sampler_fit import fit_sampler
from truedraw_audit.diagnostics.stratification import format_stratum_name


def check_frequencies(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    """Return None if no row has a full distribution."""
    if (deviation := find_frequency_deviation(results, thresholds["tolerance"])) is None:
        return None
    if deviation.p_value >= thresholds["alpha"]:
        text = "The draw counts of items, score ranks and probability ranges match the propensities."
        return CheckResult("pass", text, value=deviation.p_value, threshold=thresholds["alpha"])
    deviation = locate_deviation(results, deviation)
    root_cause = describe_sampler(results, fit_sampler(results, deviation))
    group_name = format_group_name(results, deviation.aggregator, deviation.group)
    slot = f" in slot {deviation.slot}" if results.evaluation_plan.slot_count > 1 else ""
    text = (
        f"The draws contradict the propensities{_format_location(results, deviation)}: {deviation.observed:,.0f} went "
        f"to {group_name}{slot}, where {deviation.expected:,.0f} were expected. {root_cause.text}"
    )
    return CheckResult(
        "fail",
        text.strip(),
        value=deviation.p_value,
        threshold=thresholds["alpha"],
        cause=root_cause.cause,
        next_step=root_cause.next_step,
    )


def _format_location(results: PassResults, deviation: FrequencyDeviation) -> str:
    strata = deviation.aggregator.strata
    location = ""
    if labels := deviation.find_affected_strata("label"):
        names = format_list([format_stratum_name(results, strata, label) for label in labels], 3)
        location += f" from producer {names}" if strata.label == "producer" else f" in {names}"
    blocks = deviation.find_affected_strata("block")
    if blocks and blocks[0] > 0:
        location += f" since about {format_timestamp(strata.start_time + blocks[0] * strata.block_duration)}"
    if blocks and blocks[-1] < TIME_BLOCK_COUNT - 1:
        location += f" until about {format_timestamp(strata.start_time + (blocks[-1] + 1) * strata.block_duration)}"
    return location
