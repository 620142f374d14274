"""Confidence intervals for a value and for the difference of two values."""

import math
from statistics import NormalDist
from typing import NamedTuple

from truedraw_audit.estimators.student_t import compute_upper_quantile

# The number of unseen maximum-weight rows that a variance must allow for before it is accepted as low.
PSEUDO_OBSERVATION_COUNT = 4


class Interval(NamedTuple):
    """An estimate with its confidence interval. `low` and `high` are NaN where there is none."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2


def get_critical_value(confidence: float, degrees_of_freedom: float | None) -> float:
    """Return the two-sided critical value of Student's t, or of the normal distribution for None."""
    tail_probability = max(1 - confidence, 1e-15) / 2
    if degrees_of_freedom is None:
        return -NormalDist().inv_cdf(tail_probability)
    return compute_upper_quantile(tail_probability, degrees_of_freedom)


def compute_score_interval(
    value: float,
    variance: float,
    effective_rows: float,
    max_row_effect: float,
    value_range: tuple[float, float],
    z: float,
) -> Interval:
    """Return Wilson's score interval, rescaled from [0, 1] to `value_range`.

    The sample variance is far too small when the high-weight rows happen to have no reward, so the interval uses
    `effective_rows`, or fewer where `variance` implies that. It uses more only where a few extra maximum-weight rows
    would hardly increase `variance`, which means that such rows are well sampled.

    Args:
        value: The estimate.
        variance: Its sample variance.
        effective_rows: The effective sample size, adjusted for the dispersion of the rewards.
        max_row_effect: The largest change in `value` that one maximum-weight row can cause.
        value_range: The minimum and maximum possible value.
        z: The critical value.
    """
    min_value, max_value = value_range
    clamped_value = min(max(value, min_value), max_value)
    variance_bound = (clamped_value - min_value) * (max_value - clamped_value)
    if variance_bound > 0 and variance > 0:
        padded_variance = variance + PSEUDO_OBSERVATION_COUNT * max_row_effect**2
        effective_rows = min(max(effective_rows, variance_bound / padded_variance), variance_bound / variance)
    if min_value == max_value or not effective_rows > 0 or math.isnan(variance):
        return Interval(value)
    k = z**2 / effective_rows
    center = clamped_value + k * (min_value + max_value) / 2
    half_width = math.sqrt(k * variance_bound + (k * (max_value - min_value) / 2) ** 2)
    return Interval(value, min((center - half_width) / (1 + k), value), max((center + half_width) / (1 + k), value))


def widen_for_clusters(
    interval: Interval, variance: float, effective_rows: float, value_range: tuple[float, float]
) -> Interval:
    """Extend a score interval on the side that is further from the nearer end of `value_range`.

    The variance that clusters add to that of `effective_rows` independent rows grows with the square of the mean, not
    linearly: a sample that lacks the most active users has both a low mean and a low variance.
    """
    value = interval.value
    min_value, max_value = value_range
    variance_bound = (value - min_value) * (max_value - value)
    if math.isnan(interval.low) or not (variance_bound > 0 and variance > variance_bound / effective_rows):
        return interval
    between_cluster_fraction = 1 - variance_bound / effective_rows / variance

    def extend(end: float) -> float:
        variance_growth = max((end - min_value) * (max_value - end) / variance_bound, 1.0)
        return value + (end - value) * math.sqrt(1 + between_cluster_fraction * (variance_growth - 1))

    return Interval(value, max(extend(interval.low), min_value), min(extend(interval.high), max_value))


def compute_normal_interval(value: float, variance: float, *, below: float, above: float, z: float) -> Interval:
    """Return a Wald interval, with `below**2` added to `variance` for the low end and `above**2` for the high end.

    Each is the effect on `value` of one pseudo-observation of maximum weight.
    """
    return Interval(value, value - z * math.sqrt(variance + below**2), value + z * math.sqrt(variance + above**2))


def subtract_intervals(first: Interval, second: Interval, correlation: float) -> Interval:
    """Return `first` minus `second`, taking on each side the wider of two methods that preserve their asymmetry.

    Zou and Donner's method (MOVER) adds the two skews. That allows for a few unseen events where two policies hardly
    differ, but makes one end too narrow where the estimates are strongly correlated, as with few users. The other
    method treats each estimate as a quadratic function of a normal variable, so correlated skews cancel.
    """

    def combine_widths(first_width: float, second_width: float) -> float:
        return math.sqrt(max(first_width**2 + second_width**2 - 2 * correlation * first_width * second_width, 0.0))

    def weight_skew(interval: Interval, other: Interval) -> float:
        skew = (interval.high + interval.low) / 2 - interval.value
        return skew * (interval.half_width - correlation * other.half_width) ** 2

    half_width = combine_widths(first.half_width, second.half_width)
    shift = (weight_skew(first, second) - weight_skew(second, first)) / half_width**2 if half_width > 0 else 0.0
    below = max(combine_widths(first.value - first.low, second.high - second.value), half_width - shift)
    above = max(combine_widths(first.high - first.value, second.value - second.low), half_width + shift)
    difference = first.value - second.value
    return Interval(difference, difference - below, difference + above)
