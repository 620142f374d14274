"""Formatters for estimates, with a precision that follows the width of the interval."""

import math

from truedraw_audit.core.formatting import format_number, format_percent, format_range
from truedraw_audit.reports.models import Bounds, Estimate

# The bounds of a narrower relative interval could be equal when rounded to 0.1%.
_MIN_ONE_DECIMAL_WIDTH = 0.002


def format_point_estimate(estimate: Estimate, *, signed: bool = False) -> str:
    return format_number(estimate.value, precise=True, signed=signed, resolution=_get_interval_width(estimate))


def format_interval(estimate: Estimate | Bounds, *, signed: bool = False) -> str:
    """Return "low to high", or "" if either bound is None."""
    if estimate.low is None or estimate.high is None:
        return ""
    return format_range(estimate.low, estimate.high, signed=signed)


def format_estimate(estimate: Estimate | None, *, signed: bool = False) -> str:
    """Return "value (low to high)", the value alone if it has no interval, or "" if `estimate` is None."""
    if estimate is None:
        return ""
    value = format_point_estimate(estimate, signed=signed)
    interval = format_interval(estimate, signed=signed)
    return f"{value} ({interval})" if interval else value


def format_relative_value(estimate: Estimate | None) -> str:
    """Format the value of a relative lift as "+x%", or return "" if there is none."""
    return "" if estimate is None or estimate.value is None else _format_fraction(estimate.value, estimate)


def format_relative_interval(estimate: Estimate | None) -> str:
    """Format the bounds of a relative lift as "+low% to +high%", or return "" if either is None."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    return f"{_format_fraction(estimate.low, estimate)} to {_format_fraction(estimate.high, estimate)}"


def _format_fraction(fraction: float, estimate: Estimate) -> str:
    # A target that equals its baseline differs from it by rounding error.
    fraction = round(fraction, 9)
    if fraction and 0 < _get_interval_width(estimate) < _MIN_ONE_DECIMAL_WIDTH:
        return f"{fraction:+.3%}"
    return format_percent(fraction, signed=True)


def _get_interval_width(estimate: Estimate) -> float:
    return math.inf if estimate.low is None or estimate.high is None else estimate.high - estimate.low


def compute_relative_lift(lift: Estimate | None, baseline_value: float | None) -> Estimate | None:
    """Return a point estimate only: scaling the bounds of `lift` would ignore the variance of `baseline_value`."""
    if lift is None or lift.value is None or baseline_value is None or baseline_value <= 0:
        return None
    return Estimate(value=lift.value / baseline_value)


def format_relative_lift(lift: Estimate | None, baseline_value: float | None) -> str:
    """Return `lift` as a percentage of `baseline_value`, or "" unless that is positive: the ratio would mislead."""
    return format_relative_value(compute_relative_lift(lift, baseline_value))
