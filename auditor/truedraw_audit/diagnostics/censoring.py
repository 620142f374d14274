"""The fraction of the reward that had not arrived when the log ended."""

import math
from typing import Any, NamedTuple

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.reward_delays import EVENT_COUNT, DelayHistogram
from truedraw_audit.aggregates.reward_rates import get_hours_of_week
from truedraw_audit.aggregates.time_histogram import TimeHistogram
from truedraw_audit.aggregates.timeline import ABSOLUTE_REWARD, ROW_COUNT, SQUARED_REWARD, WEIGHT, TimelineAggregator
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_rates import build_reward_rate_aggregator, find_open_hours

_END_QUANTILE = 0.999
_LAST_EVENT_COUNT = 15
# A decision is recent if less than this fraction of its reward is expected to have arrived.
_RECENT_ARRIVED_FRACTION = 0.25
# A batch job that delays 5% of the reward runs at most ten times in a log, and fills few of this many time bins.
_ARRIVAL_BIN_COUNT = 256
# Real delays only spread events out, so their arrivals share a bin no more often than their decisions, up to noise.
_MAX_COINCIDENCE_RATIO = 1.5
# Rewards that outlast the decisions by more than this fraction of the log may be from a job that ran after them.
_MAX_OVERHANG = 0.01


class Censoring(NamedTuple):
    # The time at which the reward stream ends, and the range of the decisions' times.
    end_time: int
    first_decision_time: int
    last_decision_time: int
    delays: DelayHistogram
    event_count: int
    # The fraction of the reward that had not arrived by `end_time`, and the same as a number of events.
    missing_fraction: float
    missing_event_count: float
    # The decisions after `end_time`: their number, and their fraction of the sample weight.
    later_decision_count: float
    later_fraction: float
    # The events that those decisions would have at the rate of the last events, which a promotion doesn't inflate.
    later_event_count: float
    # The z-score of the mean reward of the older half of the decisions minus that of the youngest tenth.
    deficit_z_score: float
    # Whether the rewards' timestamps are those of a batch job, and so don't measure delays.
    has_batch_timestamps: bool
    # Whether the arrivals are spread over time, and end with the decisions, as no batch job's do. The delays are then
    # real, even with no deficit.
    has_continuous_arrivals: bool


def list_censoring_aggregators(results: PassResults) -> list[Aggregator[Any]]:
    return [TimelineAggregator(results.metric_index), build_reward_rate_aggregator(results)]


def estimate_censoring(results: PassResults) -> Censoring | None:
    """Estimate the censoring from the delays of the oldest decisions, or return None without timestamps."""
    arrivals = results.metric_profile.arrivals
    timeline = results[TimelineAggregator(results.metric_index)]
    end_time = results.metric_scope.end_time
    if not arrivals or not arrivals.delays or not arrivals.by_time or not timeline or end_time is None:
        return None
    if results.options.as_of:
        # --as-of states when the log was exported, not that the reward stream ran until then.
        end_time = min(end_time, arrivals.by_time.get_quantile(_END_QUANTILE))
    delays = arrivals.old_delays or arrivals.delays
    arrived_fractions = delays.evaluate_cdf(end_time - timeline.bin_centers)
    window = results.metric_scope.attribution_rules.window
    if window and (window_fraction := delays.evaluate_cdf(np.array([window]))[0]):
        arrived_fractions = np.minimum(arrived_fractions / window_fraction, 1)
    # Decisions in hours that never have rewards lack none.
    open_mask = find_open_hours(results)[get_hours_of_week(timeline.bin_centers)]
    weights = timeline.sums[:, WEIGHT] * open_mask
    if not weights.any():
        return None
    missing_fraction = max(0.0, 1 - float(np.average(arrived_fractions, weights=weights)))
    later_mask = timeline.bin_starts > end_time
    last_events_start = arrivals.by_time.get_quantile(max(_END_QUANTILE - _LAST_EVENT_COUNT / arrivals.event_count, 0))
    last_events_weight = weights[~later_mask & (timeline.bin_starts >= last_events_start)].sum()
    first_time, last_time = timeline.trimmed_range
    return Censoring(
        end_time=end_time,
        first_decision_time=first_time,
        last_decision_time=last_time,
        delays=delays,
        event_count=arrivals.event_count,
        missing_fraction=missing_fraction,
        missing_event_count=arrivals.event_count * missing_fraction / max(1 - missing_fraction, 1e-12),
        later_decision_count=timeline.sums[later_mask, ROW_COUNT].sum(),
        later_fraction=weights[later_mask].sum() / weights.sum(),
        later_event_count=_LAST_EVENT_COUNT * weights[later_mask].sum() / max(last_events_weight, 1e-9),
        deficit_z_score=_compute_deficit_z_score(timeline.sums[open_mask]),
        has_batch_timestamps=_has_batch_timestamps(delays, timeline, arrivals.by_decision_time, end_time),
        has_continuous_arrivals=_has_continuous_arrivals(
            timeline, arrivals.by_time, arrivals.by_decision_time, end_time
        ),
    )


def compute_dropped_fraction(results: PassResults) -> float:
    """Return the fraction of the selected decisions' absolute reward that arrived after the metric's window."""
    flag_counts = results.metric_profile.flag_counts
    dropped_reward = flag_counts.get_total("reward-censoring", "outside-window").absolute_reward
    total_reward = dropped_reward + flag_counts.get_total("reward-join", "joined").absolute_reward
    return dropped_reward / total_reward if total_reward else 0.0


def _compute_deficit_z_score(sums: Floats) -> float:
    """`sums` has the timeline's columns, shape (time bins, columns)."""
    cumulative_fractions = np.cumsum(sums[:, ROW_COUNT]) / sums[:, ROW_COUNT].sum()
    older = sums[cumulative_fractions <= 0.5].sum(axis=0)
    youngest = sums[cumulative_fractions > 0.9].sum(axis=0)
    if not older[WEIGHT]:
        return 0.0
    # The variance is pooled, because a few old decisions with equal rewards would make any difference significant.
    pooled = older + youngest
    variance = pooled[SQUARED_REWARD] / pooled[WEIGHT] - (pooled[ABSOLUTE_REWARD] / pooled[WEIGHT]) ** 2
    standard_error = math.sqrt(max(variance, 0) * (1 / older[WEIGHT] + 1 / youngest[WEIGHT]))
    difference = older[ABSOLUTE_REWARD] / older[WEIGHT] - youngest[ABSOLUTE_REWARD] / youngest[WEIGHT]
    return float(difference / standard_error) if standard_error else 0.0


def _has_continuous_arrivals(
    timeline: TimeHistogram, by_time: TimeHistogram, by_decision_time: TimeHistogram | None, end_time: int
) -> bool:
    """Compare how often two events share a time bin by their own times, and by their decisions'."""
    first_time, last_time = timeline.trimmed_range
    if end_time - last_time > _MAX_OVERHANG * (last_time - first_time):
        return False
    if by_decision_time is None or end_time - first_time < _ARRIVAL_BIN_COUNT << by_time.shift:
        return False
    arrival_counts, decision_counts = (
        np.histogram(
            events.bin_starts, _ARRIVAL_BIN_COUNT, (first_time, end_time), weights=events.sums[:, EVENT_COUNT]
        )[0]
        for events in (by_time, by_decision_time)
    )
    arrival_pairs, decision_pairs = (counts @ (counts - 1) / 2 for counts in (arrival_counts, decision_counts))
    expected_pairs = decision_pairs * (arrival_counts.sum() / max(decision_counts.sum(), 1)) ** 2
    return bool(arrival_pairs + 3 * math.sqrt(arrival_pairs) + 3 < _MAX_COINCIDENCE_RATIO * expected_pairs)


def _has_batch_timestamps(
    delays: DelayHistogram, timeline: TimeHistogram, events: TimeHistogram | None, end_time: int
) -> bool:
    """Whether recent decisions have far more rewards than `delays` predicts. `events` is by decision time."""
    if events is None:
        return False
    arrived_fractions = delays.evaluate_cdf(end_time - timeline.bin_starts)
    row_counts = timeline.sums[:, ROW_COUNT]
    events_per_row = events.sums.sum() / max(float(arrived_fractions @ row_counts), 1.0)
    recent_mask = arrived_fractions < _RECENT_ARRIVED_FRACTION
    # The bin on the boundary may fall on either side of it.
    boundary_count = row_counts[~recent_mask][-1:].sum() * _RECENT_ARRIVED_FRACTION
    expected_count = events_per_row * (arrived_fractions[recent_mask] @ row_counts[recent_mask] + boundary_count)
    observed_count = events.sums[delays.evaluate_cdf(end_time - events.bin_starts) < _RECENT_ARRIVED_FRACTION].sum()
    return bool(observed_count > 10 + 2 * expected_count)
