"""Phrases about lifts and guardrails for the summary. Their percentages have the scorecard's digits."""

from collections.abc import Sequence

from truedraw_audit.core.formatting import format_number, format_percent, truncate_text
from truedraw_audit.reports.estimate_formatting import (
    format_estimate,
    format_interval,
    format_relative_interval,
    format_relative_value,
)
from truedraw_audit.reports.models import Estimate, MetricResult, TargetReport

# A larger relative lift means that the baseline value is close to 0.
_MAX_RELATIVE_LIFT = 10


def describe_metric(target: TargetReport) -> str:
    name = target.metrics[0].name
    return "" if name == "reward" and len(target.metrics) == 1 else f" on {truncate_text(name)}"


def describe_condition(target: TargetReport) -> str:
    return f", if {target.condition}" if target.condition else ""


def _get_relative_lift(target: TargetReport) -> Estimate | None:
    """Return the relative lift, unless the baseline value is not positive or is close to 0."""
    lift = target.relative_lift
    is_meaningful = lift and (target.baseline_value or 0) > 0 and abs(lift.value or 0) < _MAX_RELATIVE_LIFT
    return lift if is_meaningful else None


def describe_conclusive_lift(target: TargetReport) -> str:
    """Return a phrase such as " on click by 9.5% (4.0% to 15.2%)", with no signs."""
    relative_lift = _get_relative_lift(target)
    lift = relative_lift or target.lift
    assert lift is not None
    magnitude = Estimate(value=abs(lift.value or 0))
    if lift.low is not None and lift.high is not None and lift.low * lift.high > 0:
        near_end, far_end = sorted((abs(lift.low), abs(lift.high)))
        magnitude = Estimate(value=magnitude.value, low=near_end, high=far_end)
    if relative_lift:
        size = _format_relative_estimate(magnitude).replace("+", "")
    else:
        size = format_number(magnitude.value)
        if magnitude.low is not None:
            size += f" ({format_number(magnitude.low)} to {format_number(magnitude.high)})"
    return f"{describe_metric(target)} by {size}{describe_condition(target)}"


def describe_inconclusive_lift(targets: Sequence[TargetReport]) -> str:
    """Return a sentence with the lift of the first of `targets`, which are sorted by rank; "" without an interval."""
    target = targets[0]
    if target.lift is None or not format_interval(target.lift):
        return ""
    relative_lift = _get_relative_lift(target)
    size = format_estimate(target.lift, signed=True)
    if relative_lift and format_relative_interval(relative_lift):
        size = _format_relative_estimate(relative_lift)
    if len(targets) == 1:
        return f"The estimated lift is {size}."
    return f"The best estimated lift, that of {truncate_text(target.name)}, is {size}."


def describe_guardrail(metric: MetricResult) -> str:
    details = [format_relative_interval(metric.relative_lift), f"{format_percent(metric.tolerance)} tolerated"]
    return f"the guardrail on {truncate_text(metric.name)} ({'; '.join(filter(None, details))})"


def _format_relative_estimate(estimate: Estimate) -> str:
    interval = format_relative_interval(estimate)
    return format_relative_value(estimate) + (f" ({interval})" if interval else "")
