"""Confidence intervals for quotients: a lift relative to its baseline, and a metric that is a ratio of two means."""

import math
from dataclasses import dataclass
from functools import cached_property

from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators.base import Estimator
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval, get_critical_value
from truedraw_audit.estimators.lift import compute_unsampled_margins

# With fewer effective events in either part, a ratio's normal interval is too narrow.
MIN_RATIO_EVENTS = 100
# Weighted rewards have a high kurtosis, which makes their sample variance noisier than that of normal values.
_EVENTS_PER_DEGREE_OF_FREEDOM = 5


def divide_interval(numerator: Interval, denominator: float, half_width: float, correlation: float) -> Interval | None:
    """Return Fieller's interval for `numerator / abs(denominator)`, or None if the denominator may be 0.

    Each end uses the numerator's width on that side, so the quotient excludes 0 exactly when the numerator does.

    Args:
        numerator: An estimate with its interval.
        denominator: Another estimate.
        half_width: Half the width of the denominator's interval, at the same level.
        correlation: The correlation of the two estimates.
    """
    if not abs(denominator) > half_width:
        return None
    correlation *= math.copysign(1, denominator)
    denominator = abs(denominator)
    quadratic = denominator**2 - half_width**2

    def solve(width: float, sign: int) -> float:
        linear = numerator.value * denominator - correlation * width * half_width
        discriminant = linear**2 - quadratic * (numerator.value**2 - width**2)
        return (linear + sign * math.sqrt(max(discriminant, 0.0))) / quadratic

    low = solve(numerator.value - numerator.low, -1)
    high = solve(numerator.high - numerator.value, 1)
    return Interval(numerator.value / denominator, low, high)


def compute_relative_lift(
    lift: Interval, target: EstimandFit, baseline: EstimandFit, estimator: Estimator, confidence: float
) -> Interval | None:
    """Return `lift` as a fraction of the baseline's absolute value, or None if that value may be 0."""
    baseline_influence = baseline.compute_influence(estimator)
    lift_influence = target.compute_influence(estimator) - baseline_influence
    z = get_critical_value(confidence, baseline.degrees_of_freedom)
    half_width = z * math.sqrt(baseline.compute_variance(baseline_influence))
    correlation = target.compute_correlation(lift_influence, baseline_influence)
    return divide_interval(lift, baseline.compute_value(estimator), half_width, correlation)


@dataclass(frozen=True, eq=False)
class RatioFit:
    """One policy's ratio of two model-free estimates. The two fits share their sums and their rows."""

    numerator: EstimandFit
    denominator: EstimandFit

    @property
    def estimator(self) -> Estimator:
        return self.numerator.model_free_estimator

    @cached_property
    def numerator_value(self) -> float:
        return self.numerator.compute_value(self.estimator)

    @cached_property
    def denominator_value(self) -> float:
        return self.denominator.compute_value(self.estimator)

    @property
    def value(self) -> float:
        return self.numerator_value / self.denominator_value if self.denominator_value else math.nan

    @cached_property
    def influence(self) -> Floats:
        numerator_influence = self.numerator.compute_influence(self.estimator)
        denominator_influence = self.denominator.compute_influence(self.estimator)
        return (numerator_influence - self.value * denominator_influence) / (self.denominator_value or math.nan)

    @property
    def effective_events(self) -> float:
        return min(self.numerator.effective_events, self.denominator.effective_events)

    @property
    def has_enough_events(self) -> bool:
        return self.effective_events >= MIN_RATIO_EVENTS

    @property
    def is_positive(self) -> bool:
        """Whether the ratio has a logarithm in every sample, because no reward is negative."""
        return min(self.numerator.reward_range.low, self.denominator.reward_range.low) >= 0 and self.value > 0

    def compute_half_width(self, influence: Floats, confidence: float) -> float:
        event_degrees = max(self.effective_events / _EVENTS_PER_DEGREE_OF_FREEDOM, 1)
        z = get_critical_value(confidence, min(event_degrees, self.numerator.degrees_of_freedom or math.inf))
        return z * math.sqrt(self.numerator.compute_variance(influence))

    def has_interval(self, confidence: float) -> bool:
        """Whether there are enough events, and the denominator is significantly different from 0."""
        half_width = self.compute_half_width(self.denominator.compute_influence(self.estimator), confidence)
        return self.has_enough_events and abs(self.denominator_value) > half_width

    def compute_interval(self, confidence: float) -> Interval:
        """Return the delta-method interval, on the logarithmic scale for a positive ratio."""
        value = self.value
        if not self.has_interval(confidence):
            return Interval(value)
        half_width = self.compute_half_width(self.influence, confidence)
        if not self.is_positive:
            return Interval(value, value - half_width, value + half_width)
        return Interval(value, value * math.exp(-half_width / value), value * math.exp(half_width / value))

    def propagate_bias(self, numerator_bias: LiftBias, denominator_bias: LiftBias) -> LiftBias:
        """Return the bias of the ratio, if each part can have any bias within its bounds."""
        numerators = [self.numerator_value + numerator_bias.low, self.numerator_value + numerator_bias.high]
        denominators = [self.denominator_value + denominator_bias.low, self.denominator_value + denominator_bias.high]
        ratios = [numerator / denominator for numerator in numerators for denominator in denominators if denominator]
        if not denominators[0] * denominators[1] > 0 or any(map(math.isnan, ratios)):
            return UNBOUNDED_BIAS
        return LiftBias(min(min(ratios) - self.value, 0.0), max(max(ratios) - self.value, 0.0))

    def compute_unsampled_bias(self) -> LiftBias:
        """Return the error that slates which the log has not sampled could cause in the numerator."""
        below, above = compute_unsampled_margins(self.numerator, self.estimator)
        return self.propagate_bias(LiftBias(-below, above), LiftBias())


def compare_ratios(target: RatioFit, baseline: RatioFit, confidence: float) -> tuple[Interval, Interval | None]:
    """Return the lift of a ratio, and that lift relative to the baseline's absolute value unless that may be 0."""
    difference = target.value - baseline.value
    if not (target.has_interval(confidence) and baseline.has_interval(confidence)):
        return Interval(difference), Interval(difference / baseline.value) if baseline.is_positive else None
    baseline_half_width = baseline.compute_half_width(baseline.influence, confidence)
    unsampled = target.compute_unsampled_bias() + -baseline.compute_unsampled_bias()
    if target.is_positive and baseline.is_positive and baseline_half_width < baseline.value:
        influence = target.influence / target.value - baseline.influence / baseline.value
        factor = math.exp(target.compute_half_width(influence, confidence))
        quotient = target.value / baseline.value
        relative_lift = Interval(
            quotient - 1,
            quotient / factor - 1 + unsampled.low / baseline.value,
            quotient * factor - 1 + unsampled.high / baseline.value,
        )
        # The lift is the relative lift divided by the reciprocal of the baseline.
        correlation = -target.numerator.compute_correlation(influence, baseline.influence)
        lift = divide_interval(relative_lift, 1 / baseline.value, baseline_half_width / baseline.value**2, correlation)
        return lift or Interval(difference), relative_lift
    influence = target.influence - baseline.influence
    half_width = target.compute_half_width(influence, confidence)
    lift = Interval(difference, difference - half_width + unsampled.low, difference + half_width + unsampled.high)
    correlation = target.numerator.compute_correlation(influence, baseline.influence)
    return lift, divide_interval(lift, baseline.value, baseline_half_width, correlation)
