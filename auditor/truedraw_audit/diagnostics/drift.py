"""How the mean reward changes over the time range of a log."""

import math
from typing import Any, NamedTuple

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.timeline import REWARD, SQUARED_REWARD, WEIGHT, DailyAggregator, TimelineAggregator
from truedraw_audit.core.arrays import DAY, Floats
from truedraw_audit.diagnostics.pass_results import PassResults

_MIN_DAY_COUNT = 4
# In days. The timestamps of a seven-day log span slightly less than seven days.
_DAY_COUNT_TOLERANCE = 0.05


class DailyDrift(NamedTuple):
    """The mean reward in the first and the second half of the whole days, and the error of their difference."""

    first_mean: float
    second_mean: float
    standard_error: float


def list_drift_aggregators(results: PassResults) -> list[Aggregator[Any]]:
    daily_aggregator = _build_daily_aggregator(results)
    return [TimelineAggregator(results.metric_index), *filter(None, [daily_aggregator])]


def compute_half_period_means(results: PassResults) -> tuple[float, float] | None:
    """Return the mean reward in the first and the second half of the time range, or None if either is empty."""
    if (timeline := results[TimelineAggregator(results.metric_index)]) is None:
        return None
    in_first_half = timeline.bin_centers <= sum(timeline.trimmed_range) // 2
    first_sums = timeline.sums[in_first_half].sum(axis=0)
    second_sums = timeline.sums[~in_first_half].sum(axis=0)
    if not (first_sums[WEIGHT] and second_sums[WEIGHT]):
        return None
    return first_sums[REWARD] / first_sums[WEIGHT], second_sums[REWARD] / second_sums[WEIGHT]


def compute_daily_drift(results: PassResults) -> DailyDrift | None:
    """Compare the two halves of the whole days, or return None if fewer than four have decisions."""
    aggregator = _build_daily_aggregator(results)
    if aggregator is None or (state := results[aggregator]) is None:
        return None
    daily_sums = state.sums[(state.keys >= 0) & (state.keys < aggregator.day_count)]
    if len(daily_sums) < _MIN_DAY_COUNT:
        return None
    first_half, second_half = np.split(daily_sums, [len(daily_sums) // 2])
    first_mean, first_variance = _compute_mean_and_variance(first_half)
    second_mean, second_variance = _compute_mean_and_variance(second_half)
    return DailyDrift(first_mean, second_mean, standard_error=math.sqrt(first_variance + second_variance))


def compute_relative_difference(first: float, second: float) -> float:
    """Return the absolute difference as a fraction of the absolute mean."""
    if first == second:
        return 0.0
    return abs(first - second) / (abs(first + second) / 2) if first + second else math.inf


def _build_daily_aggregator(results: PassResults) -> DailyAggregator | None:
    if results.surface.selected_times is None:
        return None
    first_time, last_time = results.surface.selected_times.trimmed_range
    day_count = int((last_time - first_time) / DAY + _DAY_COUNT_TOLERANCE)
    return DailyAggregator(start_time=first_time, day_count=day_count, metric=results.metric_index)


def _compute_mean_and_variance(daily_sums: Floats) -> tuple[float, float]:
    """Return the mean reward and its variance: the larger of the between-day and the sampling variance."""
    day_count = len(daily_sums)
    weight = daily_sums[:, WEIGHT].sum()
    mean = daily_sums[:, REWARD].sum() / weight
    residuals = daily_sums[:, REWARD] - mean * daily_sums[:, WEIGHT]
    between_day_squares = (residuals**2).sum() * day_count / (day_count - 1)
    sampling_squares = daily_sums[:, SQUARED_REWARD].sum() - weight * mean**2
    return float(mean), float(max(between_day_squares, sampling_squares) / weight**2)
