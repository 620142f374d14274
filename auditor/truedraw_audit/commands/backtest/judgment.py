"""Decides whether the estimate and the observation agree, and writes the summary and the next step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

from truedraw_audit.core.formatting import format_list, format_number, format_percent, truncate_text
from truedraw_audit.estimators.intervals import Interval, get_critical_value

# The level of the interval that decides whether the estimate and the observation disagree.
ALARM_CONFIDENCE = 0.99
# The default tolerance is the smaller of these fractions of the observed value and of the observed lift.
MAX_DEFAULT_TOLERANCE = 0.05
_LIFT_TOLERANCE = 0.25
_POWER = 0.8
# A backtest that would miss an error of this fraction is inconclusive.
_MAX_DETECTABLE_ERROR = 0.25
# A lift below this fraction of the estimate is rounding error, as in an A/A test, and has no sign.
_MIN_SIGNED_LIFT = 1e-9
_MORE_DATA_STEP = "Run both arms for longer, or let the control explore more; truedraw plan shows how much."

type Outcome = Literal["agrees", "disagrees", "cannot-tell"]


@dataclass(frozen=True)
class ArmComparison:
    # The treatment's value as estimated from the control's log, and its observed mean.
    estimate: Interval
    observed: Interval
    control_value: float
    # The estimate minus the observed mean, with its interval at `alarm_confidence`.
    error: Interval
    alarm_confidence: float
    # Both lifts are over the control.
    estimated_lift: Interval
    observed_lift: Interval
    # `--tolerance`, or None for the default.
    requested_tolerance: float | None

    @property
    def observed_value(self) -> float:
        return self.observed.value

    @property
    def tolerance(self) -> float:
        """The largest error that never fails, as a fraction of the observed mean."""
        if self.requested_tolerance is not None:
            return self.requested_tolerance
        if not self.observed_value:
            return MAX_DEFAULT_TOLERANCE
        return min(MAX_DEFAULT_TOLERANCE, _LIFT_TOLERANCE * abs(self.observed_lift.value / self.observed_value))

    @property
    def detectable_error(self) -> float:
        """The smallest error that would be detected with probability `_POWER`, as a fraction of the observed mean."""
        if not self.observed_value:
            return math.inf
        relative_half_width = self.error.half_width / abs(self.observed_value)
        standard_error = relative_half_width / get_critical_value(self.alarm_confidence, None)
        return max(relative_half_width, self.tolerance) + NormalDist().inv_cdf(_POWER) * standard_error


@dataclass(frozen=True)
class Judgment:
    outcome: Outcome | None
    summary: str
    next_step: str


NO_ESTIMATE = Judgment("cannot-tell", "There are too few events for an estimate.", _MORE_DATA_STEP)


def combine_judgments(judgments: Mapping[str, Judgment]) -> Judgment:
    """Return the judgment of the first metric that disagrees, or else that of the primary metric, which comes first."""
    names = list(judgments)
    if len(names) == 1:
        return judgments[names[0]]
    deciding_name = next((name for name in names if judgments[name].outcome == "disagrees"), names[0])
    sentences = [f"{truncate_text(deciding_name)}: {judgments[deciding_name].summary}"]
    for outcome, label in ("disagrees", "also disagrees"), ("agrees", "agrees"), ("cannot-tell", "is inconclusive"):
        if other_names := [name for name in names if name != deciding_name and judgments[name].outcome == outcome]:
            sentences.append(f"The backtest {label} on {format_list(other_names)}.")
    return replace(judgments[deciding_name], summary=" ".join(sentences))


def assess_comparison(
    comparison: ArmComparison, treatment_name: str, finding_step: str | None, *, is_concurrent: bool
) -> Judgment:
    """Return the outcome. `finding_step` is the next step of the first finding about both arms, if there is one.

    Unless the arms ran concurrently, a change over time may offset an error, so they never agree.
    """
    error = comparison.error
    observed_value = comparison.observed_value
    tolerance = comparison.tolerance
    if not all(map(math.isfinite, (error.value, error.low, error.high))):
        return Judgment("cannot-tell", "The difference has no interval, so nothing was tested.", "Log for longer.")
    size = format_percent(abs(error.value / observed_value)) if observed_value else format_number(abs(error.value))
    opening = (
        f"The estimate for {truncate_text(treatment_name)} is {size} {'above' if error.value > 0 else 'below'} its "
        f"observed value ({format_number(comparison.estimate.value)} against {format_number(observed_value)})"
    )
    is_significant = _excludes_zero(error)
    if is_significant and abs(error.value) > tolerance * abs(observed_value):
        next_step = finding_step or (
            "Don't act on estimates from this log yet. Check that the target and its scores are what the treatment "
            "served, that both arms record rewards in the same way, and that no unlogged rule changes what is shown."
        )
        return Judgment("disagrees", f"{opening}, which exceeds sampling error.", next_step)

    within = f"within the tolerance of {format_percent(tolerance)}" if is_significant else "within sampling error"
    detectable_error = comparison.detectable_error
    if not detectable_error <= max(_MAX_DETECTABLE_ERROR, 2 * tolerance):
        missed = f"an error of up to {format_percent(detectable_error)}" if observed_value else "a large error"
        summary = f"{opening}. That is {within}, but with so little data {missed} could go undetected."
        return Judgment("cannot-tell", summary, _MORE_DATA_STEP)
    if sign_conflict := _describe_sign_conflict(comparison):
        next_step = "Don't choose between these policies by the estimate. " + (
            "To test a difference of this size, omit --tolerance." if is_significant else _MORE_DATA_STEP
        )
        return Judgment("cannot-tell", f"{opening}. That is {within}, but {sign_conflict}.", finding_step or next_step)
    if finding_step and not is_concurrent:
        summary = f"{opening}. That is {within}, but the arms ran at different times, which can hide an error."
        return Judgment("cannot-tell", summary, finding_step)
    return Judgment(
        "agrees",
        f"{opening}, which is {within}. An error of {format_percent(detectable_error)} or more would probably "
        "have been detected.",
        finding_step or "Estimates for targets like this one can be used to choose what to test.",
    )


def _describe_sign_conflict(comparison: ArmComparison) -> str | None:
    """Return why the experiment doesn't confirm the sign of the estimated lift, or None if there is no conflict."""
    estimated = comparison.estimated_lift
    observed = comparison.observed_lift
    if abs(estimated.value) <= _MIN_SIGNED_LIFT * abs(comparison.estimate.value):
        return None
    if estimated.value * observed.value < 0:
        return "the estimated and the observed lift have opposite signs"
    # Otherwise a wrong sign would agree whenever noise gave the observed lift that sign too.
    if _excludes_zero(estimated) and not _excludes_zero(observed):
        return "the experiment is too small to confirm the sign of the estimated lift"
    return None


def _excludes_zero(interval: Interval) -> bool:
    return interval.low > 0 or interval.high < 0
