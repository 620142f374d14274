"""Estimates the number of decisions on a typical day, despite wrong timestamps, gaps and partial days."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import DAY, NULL_TIMESTAMP, Floats, Ints

_MINUTES_PER_DAY = 1_440
_MIN_EXTRAPOLATED_MINUTES = 60
# A day with less than this fraction of a typical day's decisions is treated as empty.
_MIN_DAY_FRACTION = 0.05
# The fraction of a period's decisions that is trimmed from each end, so that wrong timestamps don't extend it.
_TRIMMED_FRACTION = 0.01
# A period of at least this many days counts as a whole day, because trimming removes quiet hours.
_MIN_WHOLE_DAY_SPAN = 0.8
# A window whose count exceeds the median by this factor is a spike, such as a backfill.
_MAX_WINDOW_RATIO = 3
# A shorter period is extrapolated to a day only if it has this fraction of the decisions.
_MIN_EXTRAPOLATED_FRACTION = 2 / 3


@dataclass(frozen=True)
class MinuteCountAggregator(Aggregator[KeyedSums]):
    """Sample-weighted decision counts by minute. Unlike a `TimeHistogram`, wrong timestamps can't coarsen it."""

    def aggregate_batch(self, rows: WeightedBatch) -> KeyedSums | None:
        has_timestamp = rows.batch.timestamps != NULL_TIMESTAMP
        if not has_timestamp.any():
            return None
        minutes = rows.batch.timestamps[has_timestamp] // (DAY // _MINUTES_PER_DAY)
        return KeyedSums.from_columns(minutes, [rows.batch.sample_weights[has_timestamp]])


@dataclass(frozen=True)
class Traffic:
    # None if the log has no timestamps, or spans under an hour.
    decisions_per_day: float | None = None
    # The number of UTC days with traffic.
    day_count: int = 0


def estimate_traffic(minute_counts: KeyedSums | None, decision_count: float) -> Traffic:
    """Split the log into periods at gaps of over a day, and return the median of their rates, weighted by decisions.

    Args:
        minute_counts: The state of `MinuteCountAggregator`.
        decision_count: The sample-weighted number of decisions. Those with no timestamp scale the rate up.
    """
    if minute_counts is None:
        return Traffic()
    minutes = minute_counts.keys
    counts = minute_counts.sums[:, 0] * (decision_count / minute_counts.sums.sum())
    _, day_indices = np.unique(minutes // _MINUTES_PER_DAY, return_inverse=True)
    daily_counts = np.bincount(day_indices, counts)
    is_occupied = daily_counts >= _MIN_DAY_FRACTION * _compute_weighted_quantile(daily_counts, daily_counts, 0.5)
    minutes = minutes[is_occupied[day_indices]]
    counts = counts[is_occupied[day_indices]]

    period_starts = np.flatnonzero(np.diff(minutes) > _MINUTES_PER_DAY) + 1
    period_counts = np.add.reduceat(counts, np.append(0, period_starts))
    periods = zip(np.split(minutes, period_starts), np.split(counts, period_starts), strict=True)
    rates = np.array([_estimate_period_rate(*period, total_count=counts.sum()) for period in periods])
    rate = _compute_weighted_quantile(rates, period_counts, 0.5)
    return Traffic(None if np.isnan(rate) else rate, day_count=int(is_occupied.sum()))


def _estimate_period_rate(minutes: Ints, counts: Floats, total_count: float) -> float:
    """Return the decisions per day in one period, or NaN if it is too short."""
    start = int(_compute_weighted_quantile(minutes, counts, _TRIMMED_FRACTION))
    end = int(_compute_weighted_quantile(minutes, counts, 1 - _TRIMMED_FRACTION)) + 1
    span_days = (end - start) / _MINUTES_PER_DAY
    if span_days >= 1:
        return _average_daily_windows(minutes, counts, start, end)
    # One of several short periods, such as one day's business hours, is that day's whole traffic.
    if span_days >= _MIN_WHOLE_DAY_SPAN or counts.sum() < _MIN_EXTRAPOLATED_FRACTION * total_count:
        return float(counts.sum())
    if end - start < _MIN_EXTRAPOLATED_MINUTES * (1 - 2 * _TRIMMED_FRACTION):
        return np.nan
    return float(counts[(minutes >= start) & (minutes < end)].sum()) / span_days


def _average_daily_windows(minutes: Ints, counts: Floats, start: int, end: int) -> float:
    """Return the mean count of the 24-hour windows that cover the minutes from `start` to before `end`.

    Each window has one whole daily cycle, so a partial first or last calendar day causes no bias. The last window ends
    at `end`, and is weighted by the part that doesn't overlap the previous one.
    """
    offsets = np.arange(start, end, _MINUTES_PER_DAY)
    window_weights = np.minimum(end - offsets, _MINUTES_PER_DAY)
    window_starts = np.minimum(offsets, end - _MINUTES_PER_DAY)
    cumulative_counts = np.append(0, counts.cumsum())
    window_counts = (
        cumulative_counts[np.searchsorted(minutes, window_starts + _MINUTES_PER_DAY)]
        - cumulative_counts[np.searchsorted(minutes, window_starts)]
    )
    is_typical = window_counts <= _MAX_WINDOW_RATIO * np.median(window_counts)
    return float(np.average(window_counts[is_typical], weights=window_weights[is_typical]))


def _compute_weighted_quantile(values: Floats | Ints, weights: Floats, level: float) -> float:
    order = np.argsort(values)
    cumulative_weights = weights[order].cumsum()
    return float(values[order][np.searchsorted(cumulative_weights, level * cumulative_weights[-1])])
