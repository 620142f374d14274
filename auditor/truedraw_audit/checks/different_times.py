"""`different-times`: the arms of a backtest did not run concurrently."""

import math

import numpy as np

from truedraw_audit.aggregates.time_histogram import TimeHistogram
from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.core.formatting import format_percent
from truedraw_audit.diagnostics.pass_results import PassResults

# The coefficient of the two-sample Kolmogorov-Smirnov test at the 1% level.
_KS_COEFFICIENT = 1.63
_REMEDIATION = "Select a period with a constant traffic split, with --since and --until."


def _evaluate_cdf(histogram: TimeHistogram, times: Ints) -> Floats:
    cumulative_counts = np.append(0, np.cumsum(histogram.sums[:, 0]))
    return np.asarray(cumulative_counts[np.searchsorted(histogram.bin_centers, times, "right")] / cumulative_counts[-1])


def check_arms(control: PassResults, treatment: PassResults, thresholds: Thresholds) -> CheckResult:
    control_times = control.surface.selected_times
    treatment_times = treatment.surface.selected_times
    if not control_times or not treatment_times:
        return CheckResult("skipped", "An arm has no timestamps.", next_step="Log timestamp to enable this.")
    times = np.union1d(control_times.bin_centers, treatment_times.bin_centers)
    ks_distance = float(np.abs(_evaluate_cdf(control_times, times) - _evaluate_cdf(treatment_times, times)).max())
    sampling_error = math.sqrt(1 / control_times.sums[:, 0].sum() + 1 / treatment_times.sums[:, 0].sum())
    if ks_distance <= thresholds["warn"] + _KS_COEFFICIENT * sampling_error:
        return CheckResult("pass", "The arms ran concurrently.", value=ks_distance)
    text = (
        f"The arms did not run concurrently: at one time, the fractions of their traffic served so far differed by "
        f"{format_percent(ks_distance)}. A change over time can create a difference between them, or hide one."
    )
    return CheckResult("warn", text, value=ks_distance, next_step=_REMEDIATION)


CHECK = Check(
    "different-times",
    "backtest",
    purpose="Tests that a backtest's arms ran concurrently. A change over time can create a difference, or hide one.",
    rule=(
        "It warns where the Kolmogorov-Smirnov distance between the arms' timestamps exceeds {warn:.0%} by more than "
        "sampling error. The backtest then can't agree."
    ),
    causes="A treatment that was ramped up, or that ran after the control.",
    remediation=_REMEDIATION,
    thresholds={"warn": 0.1},
    check_arms=check_arms,
)
